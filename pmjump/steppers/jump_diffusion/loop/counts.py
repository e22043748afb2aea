"""The terms of the log density that depend on the count alone."""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.steppers.jump_diffusion.loop.codes import COUNT_TABLES, DATA_POWER, PRIOR_POWER
from pmjump.steppers.jump_diffusion.loop.state import Chain


@compiled
def log_count_prior(chain: Chain, count: int) -> float:
    return chain.target.dynamic[chain.target.constants_at + COUNT_TABLES + count]


@compiled
def log_count_likelihood(chain: Chain, count: int) -> float:
    """Its table follows the prior's, which runs from 0 to one more than the capacity."""
    return log_count_prior(chain, chain.storage.capacity + 2 + count)


@compiled
def log_count_weight(chain: Chain, count: int) -> float:
    """Both, under the target's powers."""
    powers = chain.target.powers
    return powers[PRIOR_POWER] * log_count_prior(chain, count) + powers[DATA_POWER] * log_count_likelihood(chain, count)


@compiled
def may_have(chain: Chain, count: int) -> bool:
    """One more than the capacity is allowed, so that a chain that needs it is stopped and not silently held back."""
    return 0 <= count <= chain.storage.capacity + 1 and log_count_weight(chain, count) > -math.inf
