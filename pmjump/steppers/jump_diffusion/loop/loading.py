"""Evaluating a scene afresh from PyMC's point, and giving it back."""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.batch import count_in, log_scene_weights
from pmjump.steppers.jump_diffusion.loop.boxes import rebuild
from pmjump.steppers.jump_diffusion.loop.codes import (
    DATA_POWER,
    FINISHED,
    IMPOSSIBLE,
    JACOBIAN,
    JACOBIAN_POWER,
    OUTSIDE_PRIOR,
    PRIOR,
    PRIOR_POWER,
    WEIGHTED,
)
from pmjump.steppers.jump_diffusion.loop.counts import log_count_likelihood, log_count_prior, log_count_weight
from pmjump.steppers.jump_diffusion.loop.density import (
    coordinates_of,
    fill_cache,
    remove_nothing,
    remove_only,
    score_pairs,
    score_whole,
    set_marks,
)
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.terms.kinds import draw_integrated, make_term, rebuild_terms
from pmjump.steppers.jump_diffusion.loop.transfer import follow_other_variables, is_empty, slot_of, store
from pmjump.steppers.jump_diffusion.loop.vectors import Floats

# A mark that rounds to the end of its interval has an infinite coordinate.
_EDGE_COORDINATE = 36.0
# A density below this holds an impossible term, whatever its power.
_NEARLY_IMPOSSIBLE = 1e-20 * IMPOSSIBLE


@compiled
def _read_object(chain: Chain, marks: Floats) -> None:
    member = chain.scene.count
    set_marks(chain, member, marks)
    coordinates = coordinates_of(chain, member)
    for coordinate in range(chain.space.continuous):
        if math.isinf(coordinates[coordinate]):
            coordinates[coordinate] = math.copysign(_EDGE_COORDINATE, coordinates[coordinate])
    fill_cache(chain, member)
    has_prior = math.isfinite(chain.scene.cache[member, PRIOR])
    if not (has_prior and (chain.functions.term == 0 or make_term(chain, member))) and chain.status == FINISHED:
        chain.status = OUTSIDE_PRIOR
    chain.scene.count += 1


@compiled
def _joint_terms(chain: Chain) -> float:
    """Evaluate all that is not a term of one object."""
    scene = chain.scene
    removed = at(chain.proposal.removed, 0)
    total = 0.0
    if chain.functions.pair:
        rebuild(chain, scene.windows)
        for position in range(scene.count):
            remove_only(chain, scene.order[position])
            total += 0.5 * score_pairs(chain, removed, 1)
    remove_nothing(chain)
    if chain.functions.term:
        rebuild(chain, chain.signal.spans)
        total += rebuild_terms(chain)
    if chain.functions.whole:
        scene.whole = score_whole(chain, removed, 0, 0)
    return total + scene.whole


@compiled
def add_up(chain: Chain) -> None:
    """Work out the running density from the objects, which are built."""
    scene = chain.scene
    total = chain.target.powers[DATA_POWER] * _joint_terms(chain) + log_count_weight(chain, scene.count)
    total += chain.target.powers[PRIOR_POWER] * log_scene_weights(chain)
    for position in range(scene.count):
        total += scene.cache[scene.order[position], WEIGHTED]
    scene.weighted_density = total
    scene.is_impossible = not total > _NEARLY_IMPOSSIBLE


@compiled
def load(chain: Chain) -> None:
    """Evaluate the whole scene afresh, since other variables may have changed."""
    scene = chain.scene
    follow_other_variables(chain)
    for member in range(len(scene.order)):
        scene.order[member] = member
        scene.place[member] = member
    scene.count = 0
    chain.signal.wants_derivatives = False
    for slot in range(chain.storage.capacity):
        marks = slot_of(chain, slot)
        if chain.status == FINISHED and not is_empty(marks):
            _read_object(chain, marks)
    for number in range(len(chain.batch.counts)):
        chain.batch.counts[number] = 0
    if len(chain.batch.counts) and chain.status == FINISHED:
        count_in(chain, at(scene.order, 0), scene.count, 1)
    of_count = log_count_prior(chain, scene.count) + log_count_likelihood(chain, scene.count)
    if chain.status == FINISHED and not math.isfinite(of_count):
        chain.status = OUTSIDE_PRIOR
    if chain.status == FINISHED:
        add_up(chain)


@compiled
def unload(chain: Chain) -> None:
    """Store the scene, with the model's own log density recovered from the running, weighted one."""
    scene = chain.scene
    powers = chain.target.powers
    prior = log_count_prior(chain, scene.count) + log_scene_weights(chain)
    jacobian = 0.0
    for position in range(scene.count):
        cache = at(scene.cache, scene.order[position])
        prior += cache[PRIOR] - cache[JACOBIAN]
        jacobian += cache[JACOBIAN]
    weighted_likelihood = scene.weighted_density - powers[PRIOR_POWER] * prior - powers[JACOBIAN_POWER] * jacobian
    log_likelihood = weighted_likelihood / powers[DATA_POWER]
    prior_of_drawn, likelihood_of_drawn = draw_integrated(chain)
    prior += prior_of_drawn
    log_likelihood += likelihood_of_drawn
    # PyMC stores ordinary variables in unconstrained space, and a scene as its marks.
    store(chain, prior if chain.storage.is_scene else prior + jacobian, log_likelihood)
