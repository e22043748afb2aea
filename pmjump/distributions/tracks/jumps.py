"""The graph changes of TRACKS: segments are born and die at a track's ends, and tracks join, break and swap tails."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Variable

from pmjump.distributions.scene import Jump, Jumped, Marked, MarkPriors, redrawn
from pmjump.distributions.tracks.kernels.splines import Extended, bends_outside
from pmjump.distributions.tracks.knots import OWN_MARKS, TrackKnots

_LONGEST_SEGMENT = 24
# How far the knots that two parts share lie apart, as a share of a spare knot's spread.
_SEAM = 0.4


def track_jumps(track: TrackKnots, priors: MarkPriors) -> list[Jump]:
    moves = _Moves(track)
    others = {name: prior for name, prior in priors.items() if name not in OWN_MARKS}
    jumps = [moves.growth(), moves.swap()]
    # A broken-off part draws its other marks afresh, which needs priors that stand alone.
    if not any(prior.depends_on_marks for prior in others.values()):
        jumps.append(moves.breakage({name: prior.variable for name, prior in others.items()}))
    return jumps


def _ends(low: Variable, high: Variable) -> Variable:
    return pt.stack([low, high]).astype("float64")


@dataclass(frozen=True)
class _Moves:
    track: TrackKnots

    @property
    def _index(self) -> NDArray:
        return np.arange(self.track.knots)

    @property
    def _bend(self) -> Variable:
        return pt.specify_shape(self.track.data["bend"], self.track.motion.channels)

    def _used(self, first: Variable, last: Variable) -> tuple[Variable, Variable]:
        return self.track.used(first, last, self.track.data["spacing"])

    def _innovations(self, path: Variable, low: Variable | int, high: Variable | int) -> Variable:
        return bends_outside(path, low, high) / self._bend

    def _extended(self, path: Variable, low: Variable | int, high: Variable | int, innovations: Variable) -> Variable:
        return Extended()(path, _ends(low, high), innovations * self._bend)

    def _some_step(self) -> Variable:
        return pm.DiscreteUniform.dist(0, self.track.data["steps"].shape[0] - 1)

    def growth(self) -> Jump:
        """One end moves by a segment of any length, even none, and the knots beyond the shorter life are redrawn."""

        def change(target: Marked, at_end: Variable, segment: Variable, fresh: Variable) -> Jumped:
            steps = segment - _LONGEST_SEGMENT
            first = target.first + pt.where(at_end, 0, steps)
            last = target.last + pt.where(at_end, steps, 0)
            low, high = self._used(pt.maximum(first, target.first), pt.minimum(last, target.last))
            low = pt.where(at_end, 0, low)
            high = pt.where(at_end, high, self.track.knots)
            is_new = (self._index < low) | (self._index > high)
            old = self._innovations(target.path, low, high)
            restoring, log_jacobian = redrawn(is_new, old, fresh, 0.0, 0.0)
            made = target | {"first": first, "last": last, "path": self._extended(target.path, low, high, fresh)}
            undo = {"at_end": at_end, "segment": 2 * _LONGEST_SEGMENT - segment, "fresh": restoring}
            return [made], undo, pt.switch((first >= 0) & (first <= last), log_jacobian, -np.inf)

        odds = 1 / (1 + abs(np.arange(-_LONGEST_SEGMENT, _LONGEST_SEGMENT + 1))) ** 1.2
        draws = {"at_end": pm.Bernoulli.dist(0.5), "segment": pm.Categorical.dist(odds / odds.sum())}
        return Jump(change, auxiliary=draws | {"fresh": pm.Normal.dist(shape=self.track.shape)}, name="growth")

    def swap(self) -> Jump:
        """Two tracks that are both present at a step exchange all that follows it."""

        def exchange(one: Marked, other: Marked, step: Variable) -> Jumped:
            first_shared, _ = self._used(step, step)
            is_tail = (self._index > first_shared + 1)[:, None]
            made = [
                a | {"last": b.last, "path": pt.where(is_tail, b.path, a.path)} for a, b in ((one, other), (other, one))
            ]
            together = (pt.maximum(one.first, other.first) <= step) & (step <= pt.minimum(one.last, other.last))
            return made, {"step": step}, pt.switch(together, 0.0, -np.inf)

        return Jump(exchange, auxiliary={"step": self._some_step()}, name="swap")

    def breakage(self, others: dict[str, Variable]) -> Jump:
        """A track breaks after a step, and goes on as another after a gap so short that they share a knot."""
        count = self.track.knots
        index = self._index[:, None]

        def seam(step: Variable, resumes: Variable) -> tuple[Variable, Variable, Variable]:
            """The first and last shared knots, and the log Jacobian of breaking."""
            low, high = self._used(resumes, step)
            volume = count * pt.log(self._bend).sum() + (high - low + 1) * self.track.motion.channels * np.log(_SEAM)
            return low, high, volume

        def divide(whole: Marked, step: Variable, gap: Variable, fresh: Variable, **marks: Variable) -> Jumped:
            low, high, volume = seam(step, step + 1 + gap)
            apart = pt.where((low <= index) & (index <= high), _SEAM * self._bend * fresh / 2, 0)
            head = whole | {"last": step, "path": self._extended(whole.path + apart, 0, high, fresh)}
            tail = whole | {name: marks[name] for name in others} | {"first": step + 1 + gap}
            tail["path"] = self._extended(whole.path - apart, low, count, fresh)
            return [head, tail], {}, pt.switch((whole.first <= step) & (step + gap < whole.last), volume, -np.inf)

        def unite(head: Marked, tail: Marked) -> Jumped:
            low, high, volume = seam(head.last, tail.first)
            path = pt.where(index < low, head.path, pt.where(index > high, tail.path, (head.path + tail.path) / 2))
            spare = self._innovations(head.path, 0, high) + self._innovations(tail.path, low, count)
            fresh = pt.where((low <= index) & (index <= high), (head.path - tail.path) / (_SEAM * self._bend), spare)
            undo = {"step": head.last, "gap": tail.first - head.last - 1, "fresh": fresh}
            return [head | {"last": tail.last, "path": path}], undo | {name: tail[name] for name in others}, -volume

        draws = {"step": self._some_step(), "gap": pm.DiscreteUniform.dist(0, self.track.data["spacing"] * 2 - 1)}
        return Jump(
            divide,
            auxiliary=draws | {"fresh": pm.Normal.dist(shape=self.track.shape)} | others,
            backward=unite,
            name="breakage",
        )
