"""A random variable whose draws come from a Python object."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Apply
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.variable import TensorVariable


class PythonRV(RandomVariable):
    """Its `distribution` has a `shape`, and a method ``draw(rng, size, *parameters)``."""

    __props__ = (*RandomVariable.__props__, "distribution")

    def __init__(self, distribution: Any, **kwargs: Any) -> None:
        self.distribution = distribution
        super().__init__(**kwargs)

    # By identity, since a user's distribution need not be hashable.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, PythonRV) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[object, ...]:
        return type(self), id(self.distribution), self.signature, self.inplace

    @classmethod
    def create(cls, distribution: Any, parameters: Sequence[TensorVariable]) -> TensorVariable:
        def axes(prefix: str, ndim: int) -> str:
            return "(" + ",".join(f"{prefix}{axis}" for axis in range(ndim)) + ")"

        inputs = ",".join(axes(f"p{position}_", p.type.ndim) for position, p in enumerate(parameters))
        op = cls(distribution, signature=f"{inputs}->{axes('out', len(distribution.shape))}", dtype="float64")
        _, variable = op(*parameters, rng=pt.random.shared_rng(seed=None), return_next_rng=True)
        return variable

    def _supp_shape_from_params(self, dist_params: Sequence[TensorVariable], param_shapes: object = None) -> Sequence:
        return self.distribution.shape

    def rng_fn(self, rng: np.random.Generator, *parameters_and_size: Any) -> NDArray:
        *parameters, size = parameters_and_size
        cores = [p.shape[p.ndim - ndim :] for p, ndim in zip(parameters, self.ndims_params, strict=True)]
        with_cores = list(zip(parameters, cores, strict=True))
        if size is None:
            size = np.broadcast_shapes(*(p.shape[: p.ndim - len(core)] for p, core in with_cores))
        if all(p.size == prod(core) for p, core in with_cores):
            draws = self.distribution.draw(rng, prod(size), *(p.reshape(core) for p, core in with_cores))
        else:
            rows = [np.broadcast_to(p, (*size, *core)).reshape(prod(size), *core) for p, core in with_cores]
            draws = self.draw_each(rng, rows)
        return draws.reshape((*size, *draws.shape[1:]))

    def draw_each(self, rng: np.random.Generator, parameters: Sequence[NDArray]) -> NDArray:
        return draw_one_by_one(self.distribution.draw, rng, parameters)

    def __str__(self) -> str:
        return f"{self.name}_rv"


def draw_one_by_one(draw: Callable[..., NDArray], rng: np.random.Generator, parameters: Sequence[NDArray]) -> NDArray:
    """A draw for each row of the parameters."""
    return np.concatenate([draw(rng, 1, *(p[row, ...] for p in parameters)) for row in range(len(parameters[0]))])


@numba_core_rv_funcify.register(PythonRV)
def _lower(op: PythonRV, node: Apply) -> tuple[Callable[..., NDArray], None]:
    # PyTensor's own fallback does the same, with a warning that users can do nothing about.
    result_type = numba.types.Array(numba.float64, op.ndim_supp, "A")

    def call(rng: np.random.Generator, parameters: tuple[NDArray, ...]) -> NDArray:
        return np.asarray(op.distribution.draw(rng, 1, *map(np.asarray, parameters))[0], dtype=float)

    @numba.njit
    def draw(rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        with numba.objmode(result=result_type):
            result = call(rng, parameters)
        return result

    return draw, None
