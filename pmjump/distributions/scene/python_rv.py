"""A random variable whose draws come from a Python object."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Apply
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor.random.op import RandomVariable


class PythonRV(RandomVariable):
    """Its `law` has a `shape`, and a method ``draw(rng, size, *parameters)``."""

    __props__ = (*RandomVariable.__props__, "law")

    def __init__(self, law: Any, **kwargs: Any) -> None:
        self.law = law
        super().__init__(**kwargs)

    @classmethod
    def create(cls, law: Any, parameters: Sequence[Any]) -> Any:
        def axes(prefix: str, ndim: int) -> str:
            return "(" + ",".join(f"{prefix}{axis}" for axis in range(ndim)) + ")"

        inputs = ",".join(axes(f"p{position}_", p.type.ndim) for position, p in enumerate(parameters))
        op = cls(law, signature=f"{inputs}->{axes('out', len(law.shape))}", dtype="float64")
        return op(*parameters, rng=pt.random.shared_rng(seed=None), return_next_rng=True)[1]

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> Sequence[int]:
        return self.law.shape

    def rng_fn(self, rng: np.random.Generator, *parameters_and_size: Any) -> NDArray:
        *parameters, size = parameters_and_size
        cores = [p.shape[p.ndim - ndim :] for p, ndim in zip(parameters, self.ndims_params, strict=True)]
        if size is None:
            size = np.broadcast_shapes(*(p.shape[: p.ndim - len(c)] for p, c in zip(parameters, cores, strict=True)))
        if all(p.size == prod(core) for p, core in zip(parameters, cores, strict=True)):
            shared = [p.reshape(core) for p, core in zip(parameters, cores, strict=True)]
            together = self.law.draw(rng, prod(size), *shared)
            return together.reshape(*size, *together.shape[1:])
        parameters = [np.broadcast_to(p, (*size, *core)) for p, core in zip(parameters, cores, strict=True)]
        draws = [self.law.draw(rng, 1, *(p[(*index, ...)] for p in parameters)) for index in np.ndindex(*size)]
        return np.reshape(draws, (*size, *draws[0].shape[1:]))

    def __str__(self) -> str:
        return f"{self.name}_rv"


@numba_core_rv_funcify.register(PythonRV)
def _lower(op: PythonRV, node: Apply) -> tuple[Any, None]:
    # PyTensor's own fallback does the same, with a warning that users can do nothing about.
    result_type = numba.types.Array(numba.float64, op.ndim_supp, "A")

    def call(rng: np.random.Generator, parameters: tuple[Any, ...]) -> NDArray:
        return op.law.draw(rng, 1, *map(np.asarray, parameters))[0]

    @numba.njit
    def draw(rng: np.random.Generator, *parameters: Any) -> NDArray:
        with numba.objmode(result=result_type):
            result = call(rng, parameters)
        return result

    return draw, None
