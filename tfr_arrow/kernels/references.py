"""Fill an array of Python objects from a table of them. NumPy's own loop waits on memory for every object."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tfr_arrow.kernels.intrinsics import I8, I32, I64, operation
from tfr_arrow.kernels.jit import Ints, MutableInts, kernel
from tfr_arrow.kernels.repeats import Int32s


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """A function of Python's stable C interface."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@operation(types.int64)
def _take_gil(context: Any, builder: Any) -> Any:
    return builder.sext(_call(builder, "PyGILState_Ensure", I32), I64)


@operation(types.void)
def _release_gil(context: Any, builder: Any, state: Any) -> None:
    _call(builder, "PyGILState_Release", ir.VoidType(), builder.trunc(state, I32))


@operation(types.void)
def _move_reference(context: Any, builder: Any, old: Any, new: Any) -> None:
    _call(builder, "Py_IncRef", ir.VoidType(), builder.inttoptr(new, I8.as_pointer()))
    _call(builder, "Py_DecRef", ir.VoidType(), builder.inttoptr(old, I8.as_pointer()))


@operation(types.void)
def _prefetch_object(context: Any, builder: Any, address: Any) -> None:
    _call(
        builder, "llvm.prefetch.p0", ir.VoidType(), builder.inttoptr(address, I8.as_pointer()), I32(1), I32(2), I32(1)
    )


@kernel
def take_objects(out: MutableInts, table: Ints, codes: Int32s) -> None:
    """`out[:] = table[codes]`, for object arrays that are given as the addresses in them. `out` is new."""
    for index in range(len(out)):
        _prefetch_object(table[codes[index]])
    state = _take_gil()
    for index in range(len(out)):
        _move_reference(out[index], table[codes[index]])
        out[index] = table[codes[index]]
    _release_gil(state)
