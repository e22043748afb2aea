"""Trying many objects against what the scene leaves unexplained, as a periodogram or a matched filter would.

Tuning learns proposals from what is found here. Only a climb in the search for the mode may change the scene.
"""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.codes import GAIN_OF_ADDING, GAIN_OF_REPLACING, NOBODY, REPLACED
from pmjump.steppers.jump_diffusion.loop.counts import may_have
from pmjump.steppers.jump_diffusion.loop.density import (
    build,
    build_displaced,
    commit,
    coordinates_of,
    remove_nothing,
    remove_only,
    spare,
)
from pmjump.steppers.jump_diffusion.loop.gaussian import draw_displacement
from pmjump.steppers.jump_diffusion.loop.moves.proposing import REJECTED, add_only, score_added
from pmjump.steppers.jump_diffusion.loop.moves.refit import HELD, fit_beside
from pmjump.steppers.jump_diffusion.loop.partners import most_alike
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.terms.kinds import measure_extent
from pmjump.steppers.jump_diffusion.loop.vectors import add_scaled, copy

_FITS = 3
# Draws from a peak are wider than it, since other objects and variables move it.
_WIDENED_VARIANCE = 2.0
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@compiled
def _build_candidate(chain: Chain, row: int) -> int:
    """Return its id, or NOBODY if it has no density."""
    candidate = spare(chain, HELD)
    copy(coordinates_of(chain, candidate), at(chain.survey.candidates, row), chain.space.dimension)
    return candidate if build(chain, candidate) else NOBODY


@compiled
def _most_alike(chain: Chain, candidate: int) -> int:
    remove_nothing(chain)
    return chain.scratch.partners[0] if most_alike(chain, candidate, at(chain.proposal.removed, 0), 0, 1) else NOBODY


@compiled
def _gain_of(chain: Chain, candidate: int, replaced: int) -> float:
    if replaced != NOBODY:
        remove_only(chain, replaced)
    elif chain.scene.count < chain.storage.capacity and may_have(chain, chain.scene.count + 1):
        remove_nothing(chain)
    else:
        return REJECTED
    add_only(chain, candidate)
    return score_added(chain)


@compiled
def survey(chain: Chain) -> None:
    """What each candidate gains beside the scene's objects, and in place of the one that it is most like."""
    for row in range(len(chain.survey.candidates)):
        found = at(chain.survey.findings, row)
        found[GAIN_OF_ADDING] = REJECTED
        found[GAIN_OF_REPLACING] = REJECTED
        found[REPLACED] = NOBODY
        candidate = _build_candidate(chain, row)
        if candidate == NOBODY:
            continue
        found[GAIN_OF_ADDING] = _gain_of(chain, candidate, NOBODY)
        replaced = _most_alike(chain, candidate)
        if replaced != NOBODY:
            found[GAIN_OF_REPLACING] = _gain_of(chain, candidate, replaced)
            found[REPLACED] = chain.scene.place[replaced]


@compiled
def climb(chain: Chain, adopts: bool) -> None:
    """Take the first candidate to its peak, and describe that. With `adopts`, the scene takes it if that pays."""
    peak = chain.survey
    gaussian = chain.proposal.forward
    candidate = _build_candidate(chain, 0)
    peak.gain = REJECTED
    if candidate == NOBODY:
        return
    replaced = _most_alike(chain, candidate) if peak.replaces else NOBODY
    if (peak.replaces and replaced == NOBODY) or _gain_of(chain, candidate, replaced) == REJECTED:
        return
    if peak.replaces:
        copy(at(peak.candidates, 1), coordinates_of(chain, replaced), chain.space.dimension)
    alone = at(chain.scratch.candidate, 0)
    alone[0] = candidate
    for _ in range(_FITS):
        fit_beside(chain, alone, 1, NOBODY, gaussian)
        if not build_displaced(chain, candidate, candidate, at(gaussian.mean, 0)):
            return
    copy(at(peak.candidates, 0), coordinates_of(chain, candidate), chain.space.dimension)
    copy(at(peak.extents, 0), measure_extent(chain, candidate), chain.space.continuous)
    peak.log_volume = gaussian.size * _LOG_ROOT_TWO_PI - gaussian.log_determinant
    for row in range(len(peak.draws)):
        draw_displacement(chain, gaussian, at(gaussian.mean, 0), 0.0, _WIDENED_VARIANCE)
        copy(at(peak.draws, row), coordinates_of(chain, candidate), chain.space.dimension)
        add_scaled(at(peak.draws, row), 1.0, at(chain.proposal.displacement, 0), gaussian.size)
    peak.gain = _gain_of(chain, candidate, replaced)
    if adopts and peak.gain + (peak.log_volume if replaced == NOBODY else 0.0) > 0:
        commit(chain)
