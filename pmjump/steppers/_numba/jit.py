"""Compiling the loop as one unit.

`numba.njit` optimises and emits every function again inside each of its callers, and once more for each
literal argument, which for the loop takes four times as long as doing it once at the top.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from numba.core import compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.cpu_options import FastMathOptions
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin

from pmjump.ops._numba.cache import FAST_MATH, cached_jit
from pmjump.ops._numba.errors import RaisedInCompiledCode
from pmjump.ops._numba.keys import digest_of_file


class _UnfinishedLibrary(JITCodeLibrary):
    """Code that is only ever linked into other code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
def _compile(function: Callable[..., Any], argument_types: tuple[Any, ...], allocates: bool) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt = allocates
    flags.error_model = "numpy"
    flags.fastmath = FastMathOptions(FAST_MATH)
    typing = cpu_target.typing_context
    target = cpu_target.target_context
    library = _UnfinishedLibrary(target.codegen(), function.__qualname__)
    return compiler.compile_extra(typing, target, function, argument_types, None, flags, {}, library)


def compiled[F: Callable[..., Any]](function: F, allocates: bool = False) -> F:
    """Let compiled functions call `function`."""

    class Call(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            plain = tuple(types.unliteral(argument) for argument in arguments)
            return signature(_compile(function, plain, allocates).signature.return_type, *plain)

    infer_global(function, types.Function(Call))

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        result = _compile(function, call.args, allocates)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, call, arguments)

    return function


def entry[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function for Python to call, and keep it on disk. It raises what a C function that it calls raises."""
    dispatcher = cached_jit(function, digest_of_file(__file__), no_cfunc_wrapper=True)

    @wraps(function)
    def run(*arguments: P.args, **keywords: P.kwargs) -> R:
        with RaisedInCompiledCode():
            return dispatcher(*arguments, **keywords)

    return run
