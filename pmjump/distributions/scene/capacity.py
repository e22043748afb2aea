"""How many slots a scene needs."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph

from pmjump.distributions.scene.interpreted import InterpretedFunction
from pmjump.ops.graphs import Formula

LARGEST_CAPACITY = 100_000
_TAIL = 1e-12
_HYPERPRIOR_DRAWS = 500
# Spare slots hold so many numbers, which is 8 kB a draw. Wide objects get as many slots again, up to a limit.
_SPARE_NUMBERS = 512
_SPARE_SLOTS_OF_WIDE_MARKS = 256


class SceneFullError(RuntimeError):
    """A scene needed more objects than it has slots for. Give `Scene` a larger `max_count`."""


def count_log_probabilities(count: Formula, counts: Variable, outside: Sequence[Variable]) -> Variable:
    """log p(k) for k in `counts`."""
    value = pt.lscalar("count")
    density = pm.logp(count.outputs[0], value)
    return vectorize_graph(density, {value: counts, **dict(zip(count.captured, outside, strict=True))})


def choose_capacity(count: Formula, outside: Sequence[Variable], max_count: int | None, width: int) -> int:
    """`max_count`, or else all that the prior expects and room to spare, since data can overrule a prior's tail."""
    if max_count is not None:
        if not 1 <= max_count <= LARGEST_CAPACITY:
            raise ValueError(f"max_count must be between 1 and {LARGEST_CAPACITY:,}, not {max_count}.")
        return int(max_count)
    expected, possible = count_range(count, outside)
    spare = max(_SPARE_NUMBERS // width, min(expected, _SPARE_SLOTS_OF_WIDE_MARKS))
    return min(expected + spare, possible, LARGEST_CAPACITY)


def count_range(count: Formula, outside: Sequence[Variable]) -> tuple[int, int]:
    """The count beyond which the prior has next to no mass, and the greatest that it allows near there."""
    parameters = _most_generous_parameters(count, outside) if outside else []
    counts = pt.lvector("counts")
    table = InterpretedFunction([counts, *count.captured], [count_log_probabilities(count, counts, count.captured)])
    for limit in (1000, LARGEST_CAPACITY):
        # A column for each scene of a batch.
        log_probabilities = table(np.random.default_rng(0), np.arange(2 * limit), *parameters)[0].reshape(2 * limit, -1)
        probabilities = np.exp(log_probabilities[: limit + 1])
        if (mass := probabilities.sum(axis=0).min()) > 1 - 1e-7:
            expected = np.flatnonzero(np.cumsum(probabilities[::-1], axis=0).max(axis=1)[::-1] > _TAIL)[-1]
            return max(1, int(expected)), max(1, int(np.flatnonzero(log_probabilities.max(axis=1) > -np.inf)[-1]))
    raise ValueError(
        f"The count prior puts only {mass:.3g} of its mass on 0 to {LARGEST_CAPACITY:,} objects. "
        "Check that it cannot be negative, and give max_count if its tail is long."
    )


def _most_generous_parameters(count: Formula, outside: Sequence[Variable]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    sampler = InterpretedFunction([], [*count([], outside), *outside])
    try:
        draws = [sampler(rng) for _ in range(_HYPERPRIOR_DRAWS)]
    except NotImplementedError:
        raise ValueError("The count prior depends on a variable that cannot be drawn. Give max_count.") from None
    return max(draws, key=lambda draw: draw[0].max())[1:]
