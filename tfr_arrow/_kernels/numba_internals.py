"""Every use of a name that Numba does not document. When a new Numba moves one, only this file has to follow."""

import gc
import operator
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from numba._dynfunc import make_function
from numba.core import cgutils as cgutils
from numba.core import types
from numba.core.caching import IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.postproc import PostProcessor, VariableLifetime
from numba.core.registry import cpu_target
from numba.core.transforms import canonicalize_cfg
from numba.misc.appdirs import user_cache_dir
from numba.np.arrayobj import populate_array

_UNUSED_PASSES = {
    # Kernels have no `with`, no closures and no arithmetic on whole arrays.
    *("with_lifting", "inline_closure_likes", "inline_overloads", "nopython_rewrites"),
    # The first marks where each reference is released, and kernels count none. The second is for debugging.
    *("ir_legalization", "annotate_types"),
}


def target_cpu() -> tuple[str, str, str]:
    """The platform, the CPU's name, and its features with commas between them, as Numba compiles for them."""
    return cpu_target.target_context.codegen().magic_tuple()


def user_cache_folder() -> str:
    return user_cache_dir("numba", appauthor=False)


def fix_signature(dispatcher: Any, signature_of: Callable[[], Any]) -> None:
    """Left alone, Numba compiles a function again for each literal and integer width that a kernel calls it with."""
    template_for = dispatcher.get_call_template
    dispatcher.get_call_template = lambda arguments, keywords: template_for(signature_of(), {})


@contextmanager
def shortcuts() -> Iterator[None]:
    """Within this block, Numba makes the same machine code in about two thirds of the time."""
    # The lock keeps other threads from compiling, so no code but ours meets the changes.
    with global_compiler_lock, ExitStack() as undo:
        for owner, name, wrap in (
            (types.BaseFunction, "get_call_type", _remembering_operators),
            (PostProcessor, "run", _without_liveness),
        ):
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, wrap(getattr(owner, name)))
        if gc.isenabled():  # Compiling makes millions of objects, and little garbage.
            gc.disable()
            undo.callback(gc.enable)
        yield


def _remembering_operators(search: Any) -> Any:
    """Left alone, Numba searches all of an operator's overloads at every use of it, and bool's at every branch."""
    found: dict[Any, Any] = {}

    def get_call_type(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        called = function.typing_key
        if called is not bool and getattr(called, "__module__", None) != operator.add.__module__:
            return search(function, context, arguments, keywords)
        # The type of arithmetic on numbers does not depend on the values of the literals among them.
        is_arithmetic = all(isinstance(kind, types.Number | types.Boolean) for kind in arguments)
        kinds = tuple(map(types.unliteral, arguments) if is_arithmetic else arguments)
        if (function, kinds) not in found:
            found[function, kinds] = search(function, context, kinds, keywords)
        return found[function, kinds]

    return get_call_type


def _without_liveness(run_in_full: Any) -> Any:
    """Numba finds the live variables four times a function. Only generators and releasing references need them."""

    def run(processor: Any, emit_dels: bool = False, **keywords: Any) -> None:
        code = processor.func_ir
        if emit_dels or code.is_generator:
            return run_in_full(processor, emit_dels, **keywords)
        code.blocks = canonicalize_cfg(code.blocks)
        code.variable_lifetime, code.generator_info = VariableLifetime(code.blocks), None

    return run


class KernelCompiler(Compiler):
    """Numba's compiler, less the passes that do nothing for kernels."""

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0].name() not in _UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]


class CalleeCompiler(KernelCompiler):
    """For functions that only kernels call. Left alone, Numba makes machine code for each, which never runs."""

    def define_pipelines(self) -> list[Any]:
        self.state.library = _LinkedOnly(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.targetctx = self.state.targetctx.subtarget(get_executable=_never_called)
        return super().define_pipelines()


def _never_called(library: Any, description: Any, environment: Any) -> Any:
    """Numba finds a function's code by its entry point from Python, so there must be one, though it has no address."""
    return make_function(description.lookup_module(), description.qualname, "", 0, environment, (library,))


class _LinkedOnly(JITCodeLibrary):
    """LLVM code that is optimised and compiled only as a part of the kernels that it is linked into."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def load_compiled(dispatcher: Any, folder: str, name: str) -> bool:
    """Give the dispatcher the code that `save_compiled` left, if it is there.

    `cache=True` would refuse a read-only folder, and would first load Numba's whole compiler, which takes longer than
    all the rest of a short command.
    """
    saved = IndexDataCacheFile(folder, name, None).load(name)
    if saved is not None:
        dispatcher.add_overload(CompileResult._rebuild(dispatcher.targetctx, *saved))
        dispatcher.disable_compile()
    return saved is not None


def save_compiled(dispatcher: Any, folder: str, name: str) -> None:
    """Each file is written under another name and then renamed, so processes may do this side by side."""
    (compiled,) = dispatcher.overloads.values()
    if compiled.library.has_dynamic_globals:
        raise TypeError(f"the kernel {name} holds an address, such as a large array's, that no other process can use")
    files = IndexDataCacheFile(folder, name, None)
    files.flush()  # The index may be a damaged one.
    files.save(name, compiled._reduce())


def byte_array(context: Any, builder: Any, kind: Any, pointer: Any, size: Any) -> Any:
    """An array of Numba's type `kind` over memory that it does not own."""
    array, one = context.make_array(kind)(context, builder), size.type(1)
    populate_array(array, pointer, [size], [one], one, None)
    return array._getvalue()
