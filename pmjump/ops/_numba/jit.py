"""Compiling the loop as one unit.

`numba.njit` optimises and emits every function again inside each of its callers, and once more for each literal
argument. Here that is done once, at the top.
"""

import inspect
from collections.abc import Callable
from functools import cache, wraps

from llvmlite import binding, ir
from numba.core import codegen, compiler, types
from numba.core.base import BaseContext
from numba.core.cpu_options import FastMathOptions
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global, signature
from numba.extending import lower_builtin, register_jitable

from pmjump.ops._numba import shortcuts, struct
from pmjump.ops._numba.cache import FAST_MATH, cached_jit
from pmjump.ops._numba.errors import RaisedInCompiledCode
from pmjump.ops._numba.keys import digest_of_file

_COMPILER_PARAMETERS = ["typingctx", "targetctx", "func", "args", "return_type", "flags", "locals", "library"]
_FLAGS = ("no_compile", "no_rewrites", "no_cpython_wrapper", "no_cfunc_wrapper", "nrt", "error_model", "fastmath")
_OVERRIDDEN = ("add_linking_library", "_optimize_functions", "_optimize_final_module", "_finalize_final_module")
# In the name that PyTensor gives to a run of elementwise operations.
_FUSED_FORMULA = "numba_composite"
_MANGLED = "_ZN"


class _UnfinishedLibrary(codegen.JITCodeLibrary):
    """Code that is only ever linked into other code. So are its `callees`, each after all that call it."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self.callees: dict[_UnfinishedLibrary, None] = {}

    def add_linking_library(self, library: codegen.CodeLibrary) -> None:
        if type(self) is type(library) is _UnfinishedLibrary:
            self.callees.pop(library, None)
            self.callees[library] = None
        else:
            super().add_linking_library(library)

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _GraphLibrary(_UnfinishedLibrary):
    """A graph's code, which holds functions that PyTensor has already compiled one by one."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage != binding.Linkage.linkonce_odr or not function.name.startswith(_MANGLED):
                continue
            # Or the process would go on calling those earlier versions, which are several times slower. Internal
            # linkage will not do: LLVM may then drop arguments, while later code still finds the function by its name.
            function.linkage = binding.Linkage.private
            # LLVM leaves a long formula as a call at each point, and then cannot vectorise the loop over points.
            if _FUSED_FORMULA in function.name:
                function.add_function_attribute("alwaysinline")


def _assumptions_hold() -> bool:
    parameters = list(inspect.signature(compiler.compile_extra).parameters)
    return (
        parameters[: len(_COMPILER_PARAMETERS)] == _COMPILER_PARAMETERS
        and all(hasattr(compiler.Flags, name) for name in _FLAGS)
        and all(hasattr(codegen.JITCodeLibrary, name) for name in _OVERRIDDEN)
        and hasattr(cpu_target.target_context.codegen(), "_data_layout")
    )


def is_single_unit() -> bool:
    return shortcuts.is_taken("single_unit", _assumptions_hold)


def _counts_references(is_graph: bool) -> bool:
    return is_graph or not struct.IS_BORROWED


@cache
def _compile(
    function: Callable[..., object], argument_types: tuple[types.Type, ...], is_graph: bool
) -> compiler.CompileResult:
    flags = compiler.Flags()
    flags.no_compile = True
    flags.no_cpython_wrapper = True
    flags.no_cfunc_wrapper = True
    flags.no_rewrites = not is_graph
    flags.nrt = _counts_references(is_graph)
    flags.error_model = "numpy"
    flags.fastmath = FastMathOptions(FAST_MATH)
    typing = cpu_target.typing_context
    target = cpu_target.target_context
    library = (_GraphLibrary if is_graph else _UnfinishedLibrary)(target.codegen(), function.__qualname__)
    return compiler.compile_extra(typing, target, function, argument_types, None, flags, {}, library)


def _register_unfinished(function: Callable[..., object], is_graph: bool) -> None:
    class Call(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[types.Type, ...], keywords: dict[str, types.Type]) -> Signature:
            plain = tuple(types.unliteral(argument) for argument in arguments)
            return signature(_compile(function, plain, is_graph).signature.return_type, *plain)

    infer_global(function, types.Function(Call))

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: BaseContext, builder: ir.IRBuilder, call: Signature, arguments: list[ir.Value]) -> ir.Value:
        result = _compile(function, call.args, is_graph)
        context.add_linking_libs([result.library, *result.library.callees])
        return context.call_internal(builder, result.fndesc, call, arguments)


def compiled[F: Callable[..., object]](function: F, is_graph: bool = False) -> F:
    """Let compiled functions call `function`. Only a graph's may allocate."""
    if is_single_unit():
        _register_unfinished(function, is_graph)
    else:
        register_jitable(fastmath=FAST_MATH, error_model="numpy", _nrt=_counts_references(is_graph))(function)
    return function


def entry[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function for Python to call, and keep it on disk. It raises what a C function that it calls raises."""
    how_compiled = (digest_of_file(__file__), is_single_unit(), struct.digest_of_implementation())
    dispatcher = cached_jit(function, how_compiled, no_cfunc_wrapper=True)

    @wraps(function)
    def run(*arguments: P.args, **keywords: P.kwargs) -> R:
        with RaisedInCompiledCode():
            return dispatcher(*map(struct.as_argument, arguments), **keywords)

    return run
