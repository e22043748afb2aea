"""Calls out of the loop: to the model's compiled functions, to Python, and to the generator."""

from pmjump.ops._numba.jit import compiled, entry
from pmjump.ops._numba.pointers import at, call_address
from pmjump.ops._numba.struct import Matrix
from pmjump.steppers.jump_diffusion.loop.codes import FAILED, FINISHED, REFILL, ROWS, START, USED, WIDTH
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.vectors import Floats

# For a function whose inputs all have fixed shapes.
FIXED_SHAPE = (0, 0)
# The work of a call, and of each number that it returns. Both were fitted to timings of the counting benchmarks.
_WORK_OF_A_CALL = 40.0
_WORK_OF_A_RESULT = 0.8


@compiled
def call(
    chain: Chain, function: int, first: Floats, second: Floats, shape: tuple[int, int], out: Floats, room: int
) -> int:
    """Returns the length of the function's result, which it writes only if `room` suffices."""
    rows, columns = shape
    static = at(chain.target.static, 0)
    dynamic = at(chain.target.dynamic, 0)
    length = call_address(function, (first, second, rows, columns, static, dynamic, out, room))
    if length == 0:
        chain.status = FAILED
    chain.effort.work += _WORK_OF_A_CALL + _WORK_OF_A_RESULT * length
    return length


@compiled
def result_of(chain: Chain, function: int, first: Floats, second: Floats) -> Floats:
    """It stands until the next call of this."""
    result = at(chain.scratch.result, 0)
    call(chain, function, first, second, FIXED_SHAPE, result, len(chain.scratch.result))
    return result


@entry
def call_on_rows(
    chain: Chain, function: int, firsts: Matrix, seconds: Matrix, shape: tuple[int, int], results: Matrix
) -> None:
    """For Python. `shape` is that of a row of `firsts`, if the function does not fix it."""
    _, room = results.shape
    for row in range(len(results)):
        call(chain, function, at(firsts, row), at(seconds, row), shape, at(results, row), room)


@compiled
def request(chain: Chain, what: int, amount: int) -> bool:
    if call_address(chain.service, (what, amount)) == 0:
        chain.status = FAILED
    return chain.status == FINISHED


@compiled
def take_from_pool(chain: Chain, index: int) -> Floats:
    pool = at(chain.pools.table, index)
    if pool[USED] == pool[ROWS]:
        request(chain, REFILL, index)
        pool[USED] = 0
    row = pool[USED]
    pool[USED] += 1
    return at(chain.pools.draws, pool[START] + row * pool[WIDTH])


@compiled
def pick(chain: Chain, size: int) -> int:
    """A uniform whole number below `size`."""
    return int(chain.rng.random() * size)


@compiled
def random_member(chain: Chain) -> int:
    return chain.scene.order[pick(chain, chain.scene.count)]
