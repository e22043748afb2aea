"""Calls out of the loop, and the few vector operations that it needs."""

import math
from typing import Any

from pmjump.steppers._numba.jit import compiled, entry
from pmjump.steppers._numba.lanes import lane_dot
from pmjump.steppers._numba.struct import Matrix, at, call_address
from pmjump.steppers.jump_diffusion.loop.state import FAILED, FINISHED, REFILL, Chain

type Pointer = Any


@compiled
def call(chain: Chain, piece: int, first: Pointer, second: Pointer, shape: Any, out: Pointer, room: int) -> int:
    """Run a piece. Returns the length of its result, which it writes only if `room` suffices."""
    environment = (at(chain.static, 0), at(chain.dynamic, 0))
    length = call_address(piece, (first, second, shape[0], shape[1], environment[0], environment[1], out, room))
    if length == 0:
        chain.status = FAILED
    return length


@compiled
def call_for_output(chain: Chain, piece: int, first: Pointer, second: Pointer) -> Pointer:
    output = at(chain.output, 0)
    call(chain, piece, first, second, (0, 0), output, len(chain.output))
    return output


@entry
def call_on_rows(chain: Chain, piece: int, firsts: Matrix, seconds: Matrix, results: Matrix) -> None:
    for row in range(len(results)):
        call(chain, piece, at(firsts, row), at(seconds, row), (0, 0), at(results, row), results.shape[1])


@compiled
def request(chain: Chain, what: int, amount: int) -> bool:
    if call_address(chain.service, (what, amount)) == 0:
        chain.status = FAILED
    return chain.status == FINISHED


@compiled
def take_from_pool(chain: Chain, pool: int) -> Pointer:
    entry = at(chain.pools, pool)
    if entry[3] == entry[2]:
        request(chain, REFILL, pool)
        entry[3] = 0
    entry[3] += 1
    return at(chain.pool, entry[0] + entry[1] * (entry[3] - 1))


@compiled
def pick(chain: Chain, size: int) -> int:
    return int(chain.rng.random() * size)


@compiled
def copy(target: Pointer, source: Pointer, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@compiled
def clear(target: Pointer, size: int) -> None:
    for i in range(size):
        target[i] = 0.0


@compiled
def add_scaled(target: Pointer, factor: float, source: Pointer, size: int) -> None:
    for i in range(size):
        target[i] += factor * source[i]


@compiled
def dot(one: Pointer, other: Pointer, size: int) -> float:
    return lane_dot(one, other, size)


@compiled
def log_product(factors: Pointer, size: int) -> float:
    """The sum of logarithms, at the cost of about one."""
    total = 0.0
    product = 1.0
    for i in range(size):
        product *= factors[i]
        if not 1e-100 < product < 1e100:
            total = total + math.log(product)
            product = 1.0
    return total + math.log(product)
