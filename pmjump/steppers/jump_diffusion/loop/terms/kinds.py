"""What the rest of the loop asks of objects' terms, whichever way they make a likelihood."""

from pmjump.ops._numba.jit import compiled
from pmjump.ops._numba.pointers import at
from pmjump.steppers.jump_diffusion.loop.codes import COLLAPSED, LOOKUP, TILED
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.terms import collapsed, lookup, pointwise, tiles
from pmjump.steppers.jump_diffusion.loop.terms.patches import render
from pmjump.steppers.jump_diffusion.loop.vectors import Floats, Ids


@compiled
def make_term(chain: Chain, member: int) -> bool:
    """From an object's coordinates; return whether it is finite."""
    if chain.signal.kind == COLLAPSED:
        return collapsed.make_term(chain, member)
    if chain.signal.kind in (LOOKUP, TILED):
        return render(chain, chain.functions.term, at(chain.scene.coordinates, member), member)
    return pointwise.make_term(chain, member, chain.signal.wants_derivatives != 0)


@compiled
def try_terms(chain: Chain, members: Ids, size: int) -> float:
    """The change in log likelihood if `members` replaced the removed objects."""
    if chain.signal.kind == COLLAPSED:
        return collapsed.try_terms(chain, members, size)
    if chain.signal.kind == LOOKUP:
        return lookup.try_terms(chain, members, size)
    if chain.signal.kind == TILED:
        return tiles.try_terms(chain, members, size)
    return pointwise.try_terms(chain, members, size)


@compiled
def keep_trial(chain: Chain) -> None:
    if chain.signal.kind == COLLAPSED:
        collapsed.keep_trial(chain)
        return
    if chain.signal.kind == TILED:
        tiles.keep_trial(chain)
        return
    if chain.signal.kind == LOOKUP:
        lookup.keep_owners(chain)
    pointwise.keep_trial(chain.signal)


@compiled
def rebuild_terms(chain: Chain) -> float:
    """Combine the scene's terms afresh; return the log likelihood."""
    if chain.signal.kind == COLLAPSED:
        return collapsed.rebuild(chain)
    if chain.signal.kind == LOOKUP:
        return lookup.rebuild(chain)
    if chain.signal.kind == TILED:
        return tiles.rebuild(chain)
    return pointwise.rebuild(chain)


@compiled
def differentiate_trial(chain: Chain, members: Ids, size: int) -> None:
    """Leave in `Signal` the gradient of the trial's log likelihood by `members`, and its Gauss-Newton curvature."""
    if chain.signal.kind == COLLAPSED:
        collapsed.differentiate_trial(chain, members, size)
    else:
        pointwise.differentiate_trial(chain, members, size)


@compiled
def measure_extent(chain: Chain, member: int) -> Floats:
    """How far each coordinate must move to change the object's term by as much as the term itself."""
    if chain.signal.kind == COLLAPSED:
        return collapsed.measure_extent(chain, member)
    return pointwise.measure_extent(chain, member)


@compiled
def likeness_of(chain: Chain, one: int, other: int) -> float:
    """From 0 for terms that are orthogonal to 1 for terms that are the same."""
    if chain.signal.kind == COLLAPSED:
        return collapsed.likeness_of(chain, one, other)
    return pointwise.likeness_of(chain.signal, one, other)


@compiled
def draw_integrated(chain: Chain) -> tuple[float, float]:
    """Draw all that is integrated out; return its log prior, and what the running log likelihood lacks with it."""
    if chain.signal.kind == COLLAPSED:
        return collapsed.draw_linear_marks(chain)
    if chain.signal.kind == TILED:
        return tiles.draw_levels(chain)
    return 0.0, 0.0
