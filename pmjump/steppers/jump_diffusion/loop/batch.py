"""In a batch, the terms of the prior that depend on each scene's own count."""

import math

from pmjump.ops._numba.jit import compiled
from pmjump.steppers.jump_diffusion.loop.codes import COUNT_TABLES, FULL, IMPOSSIBLE
from pmjump.steppers.jump_diffusion.loop.state import Chain
from pmjump.steppers.jump_diffusion.loop.transfer import marks_of
from pmjump.steppers.jump_diffusion.loop.vectors import Ids


@compiled
def _log_weight(chain: Chain, scene: int) -> float:
    """Its table follows those of the total count."""
    batch = chain.batch
    if batch.counts[scene] > batch.capacity + 1:
        return IMPOSSIBLE
    start = chain.target.constants_at + COUNT_TABLES + 2 * (chain.storage.capacity + 2) + scene * batch.table_stride
    weight = chain.target.dynamic[start + batch.counts[scene]]
    return weight if math.isfinite(weight) else IMPOSSIBLE


@compiled
def score_counts(chain: Chain, removed: Ids, members: Ids, size: int) -> float:
    """What the log prior gains if `members` replace the removed objects."""
    batch = chain.batch
    touched = chain.proposal.removed_size + size
    gain = 0.0
    # Each scene is weighed once before and once after, since a count on the way may be impossible.
    for position in range(touched):
        member = members[position] if position < size else removed[position - size]
        batch.changes[int(marks_of(chain, member)[0])] += 1 if position < size else -1
    for position in range(touched):
        scene = int(marks_of(chain, members[position] if position < size else removed[position - size])[0])
        if batch.changes[scene]:
            before = _log_weight(chain, scene)
            batch.counts[scene] += batch.changes[scene]
            gain += _log_weight(chain, scene) - before
            batch.counts[scene] -= batch.changes[scene]
            batch.changes[scene] = 0
    return gain


@compiled
def count_in(chain: Chain, members: Ids, size: int, change: int) -> None:
    batch = chain.batch
    for position in range(size):
        scene = int(marks_of(chain, members[position])[0])
        batch.counts[scene] += change
        is_watched = chain.adaptation.stops_when_full and not chain.adaptation.is_heated_copy
        if batch.counts[scene] > batch.capacity and is_watched:
            chain.status = FULL


@compiled
def log_scene_weights(chain: Chain) -> float:
    total = 0.0
    for scene in range(len(chain.batch.counts)):
        total += _log_weight(chain, scene)
    return total
