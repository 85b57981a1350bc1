"""Fill an array of Python objects from a table of them. NumPy's own loop waits on memory for every object."""

from typing import Any

from llvmlite import ir
from numba import types

from tfr_arrow.kernels.intrinsics import I8, I32, I64, call_external, operation
from tfr_arrow.kernels.jit import Int32s, Ints, MutableInts, kernel


@operation(types.int64)
def _take_gil(context: Any, builder: Any) -> Any:
    return builder.sext(call_external(builder, "PyGILState_Ensure", I32), I64)


@operation(types.void)
def _release_gil(context: Any, builder: Any, state: Any) -> None:
    call_external(builder, "PyGILState_Release", ir.VoidType(), builder.trunc(state, I32))


@operation(types.void)
def _move_reference(context: Any, builder: Any, old: Any, new: Any) -> None:
    call_external(builder, "Py_IncRef", ir.VoidType(), builder.inttoptr(new, I8.as_pointer()))
    call_external(builder, "Py_DecRef", ir.VoidType(), builder.inttoptr(old, I8.as_pointer()))


@operation(types.void)
def _prefetch_object(context: Any, builder: Any, address: Any) -> None:
    call_external(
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
