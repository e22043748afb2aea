"""The few operations on short vectors that the loop needs. It passes them as pointers."""

import math
from typing import Protocol

from pmjump.ops._numba.jit import compiled

# For each entry of an inner product, in the units of `Effort`.
WORK_OF_A_PRODUCT = 0.06


class Pointer[T](Protocol):
    def __getitem__(self, index: int) -> T: ...
    def __setitem__(self, index: int, value: T) -> None: ...


type Floats = Pointer[float]
type Ids = Pointer[int]


@compiled
def copy[T](target: Pointer[T], source: Pointer[T], size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@compiled
def clear(target: Floats, size: int) -> None:
    for i in range(size):
        target[i] = 0.0


@compiled
def add_scaled(target: Floats, factor: float, source: Floats, size: int) -> None:
    for i in range(size):
        target[i] += factor * source[i]


@compiled
def dot(one: Floats, other: Floats, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += one[i] * other[i]
    return total


@compiled
def two_dots(one: Floats, other: Floats, shared: Floats, size: int) -> tuple[float, float]:
    """Of each with `shared`, which is read from memory once."""
    first = 0.0
    second = 0.0
    for i in range(size):
        first += one[i] * shared[i]
        second += other[i] * shared[i]
    return first, second


@compiled
def holds(members: Ids, size: int, member: int) -> bool:
    for position in range(size):  # noqa: SIM110
        if members[position] == member:
            return True
    return False


@compiled
def log_product(factors: Floats, size: int) -> float:
    """The sum of logarithms, at the cost of about one."""
    total = 0.0
    product = 1.0
    for i in range(size):
        product *= factors[i]
        if not 1e-100 < product < 1e100:
            total += math.log(product)
            product = 1.0
    return total + math.log(product)


@compiled
def log_add(one: float, other: float) -> float:
    larger = max(one, other)
    smaller = min(one, other)
    return larger + math.log1p(math.exp(smaller - larger)) if smaller > -math.inf else larger
