"""Numba kernels as PyTensor Ops, cached in PyTensor's compile directory."""

import re
from collections.abc import Callable
from typing import Any, ClassVar

import numba
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor import TensorLike, TensorType, TensorVariable

from pmjump.ops._numba.cache import FAST_MATH, cached_jit
from pmjump.ops._numba.keys import code_key, digest_of_file

type Kernel = Callable[..., Any]
type Tensors = list[TensorVariable]
type Shapes = list[tuple[TensorVariable | int | None, ...]]

# For functions that only kernels call.
helper = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, fastmath=FAST_MATH, error_model="numpy")


def kernel(function: Callable[..., object]) -> Kernel:
    """Compile `function` on first use, and keep it on disk until it, or anything that it names, changes."""
    return cached_jit(function, digest_of_file(__file__))


class KernelOp(Op):
    """An Op whose one implementation, for Python and Numba alike, is `run`.

    Kernels index without checks, so `run` must refuse any shapes with which it would leave its arrays.
    """

    __props__: tuple[str, ...] = ()
    run: ClassVar[Kernel]
    input_dtypes: tuple[str, ...]

    def output_types(self, *inputs: TensorVariable) -> list[TensorType]:
        raise NotImplementedError

    @classmethod
    def cache_key(cls) -> str | None:
        return code_key(cls, cls.run)

    def padded_input(self, position: int, array: NDArray) -> NDArray:
        """An input with the same meaning in a rounder shape, if there is one, since JAX compiles for each shape."""
        return array

    def make_node(self, *inputs: TensorLike) -> Apply:
        tensors = [pt.as_tensor(x).astype(dtype) for x, dtype in zip(inputs, self.input_dtypes, strict=True)]
        return Apply(self, tensors, [output_type() for output_type in self.output_types(*tensors)])

    def perform(self, node: Apply, inputs: list[NDArray], outputs: list[list[NDArray]]) -> None:
        results = type(self).run(*inputs)
        for storage, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            storage[0] = result


class GeneralisedOp(KernelOp):
    """A kernel on floats whose shapes follow from a signature, so that PyTensor can batch it."""

    gufunc_signature: str

    @property
    def input_dtypes(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("float64",) * self.gufunc_signature.split("->")[0].count("(")

    def _output_shapes(self, shapes: Shapes) -> Shapes:
        inputs, outputs = (
            [re.findall(r"\w+", axes) for axes in re.findall(r"\((.*?)\)", side)]
            for side in self.gufunc_signature.split("->")
        )
        lengths = {
            axis: length
            for axes, shape in zip(inputs, shapes, strict=True)
            for axis, length in zip(axes, shape, strict=True)
            if length is not None
        }
        return [tuple(lengths.get(axis) for axis in axes) for axes in outputs]

    def output_types(self, *inputs: TensorVariable) -> list[TensorType]:
        return [TensorType("float64", shape) for shape in self._output_shapes([x.type.shape for x in inputs])]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return self._output_shapes(shapes)


class IndexOp(KernelOp):
    """A kernel whose outputs are positions, and so have no derivative."""

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] * len(node.outputs) for _ in node.inputs]

    def pullback(self, inputs: Tensors, outputs: Tensors, cotangents: Tensors) -> Tensors:
        return [disconnected_type() for _ in inputs]


@register_funcify_and_cache_key(KernelOp)
def _lower_kernel(op: KernelOp, node: Apply, **kwargs: object) -> tuple[Kernel, str | None]:
    op.prepare_node(node, None, None, "py")
    return type(op).run, op.cache_key()
