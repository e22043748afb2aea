"""Choosing a move, and accepting or rejecting it. Every move of every loop passes through here."""

from pmjump.ops._numba.jit import compiled
from pmjump.steppers.jump_diffusion.loop.codes import FULL, GROUP_LANGEVIN, IMPOSSIBLE, LANGEVIN
from pmjump.steppers.jump_diffusion.loop.state import Chain

# Unadjusted Langevin accepts any log ratio above this, and so every proposal that has any density.
_LEAST_UNADJUSTED = 1e-80 * IMPOSSIBLE


@compiled
def is_learning(chain: Chain) -> bool:
    return chain.adaptation.is_tuning != 0 and chain.adaptation.is_heated_copy == 0


@compiled
def choose_move(chain: Chain, first: int, stop: int) -> int:
    """One of the moves from `first` to before `stop`, by their odds; or `stop` if none has any."""
    odds = chain.moves.cumulative_odds
    choice = odds[first] + (odds[stop] - odds[first]) * chain.rng.random()
    move = first
    for later in range(first + 1, stop + 1):
        # Without a branch, which would be mispredicted at every move.
        move += 1 if odds[later] <= choice else 0
    return move


@compiled
def is_accepted(chain: Chain, move: int, log_ratio: float, new_count: int) -> bool:
    """Metropolis and Hastings's rule, which also keeps the tally."""
    adaptation = chain.adaptation
    log_ratio += chain.moves.ratio_errors[move]
    accepted = log_ratio >= 0 or -chain.rng.standard_exponential() < log_ratio
    if not chain.moves.is_adjusted and move in (LANGEVIN, GROUP_LANGEVIN):
        accepted = log_ratio > _LEAST_UNADJUSTED
    if accepted and new_count > chain.storage.capacity:
        accepted = False
        if adaptation.stops_when_full and not adaptation.is_heated_copy:
            chain.status = FULL
    if not adaptation.is_heated_copy:
        chain.tally.proposed[move] += 1
        if accepted:
            chain.tally.accepted[move] += 1
            chain.tally.imbalance[move] += log_ratio / (1 + abs(log_ratio))
    return accepted
