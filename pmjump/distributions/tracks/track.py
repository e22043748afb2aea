"""`Track`: a target that appears, moves and disappears (Grenander and Miller, section 6.2)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Variable

from pmjump.distributions.scene import Jump, MarkDistribution, MarkPriors
from pmjump.distributions.tracks.jumps import track_jumps
from pmjump.distributions.tracks.kernels.splines import bends_outside
from pmjump.distributions.tracks.knots import OWN_MARKS, TrackKnots
from pmjump.distributions.tracks.motions import log_normal
from pmjump.ops.graphs import as_data


@dataclass(frozen=True, eq=False)
class _TrackPath(MarkDistribution):
    """Its parameters are the first and last knots in use, the spare knots' spread, and the motion's numbers."""

    track: TrackKnots
    name = "Track"

    @property
    def shape(self) -> tuple[int, int]:
        return self.track.shape

    def draw(self, rng: np.random.Generator, size: int, *parameters: NDArray) -> NDArray:
        low, high, *_ = parameters
        return self.track.draw_paths(rng, np.broadcast_to(low, size), np.broadcast_to(high, size))

    def draw_each(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        low, high, *_ = parameters
        return self.track.draw_paths(rng, low, high)

    def logp(self, value: Variable, *parameters: Variable) -> Variable:
        low, high, bend, *numbers = parameters
        index = np.arange(self.track.knots)[:, None]
        spare = pt.where((index < low) | (index > high), log_normal(bends_outside(value, low, high), bend), 0).sum()
        return spare + self.track.motion.log_density(value, low, high, *numbers)

    def support_point(self, *parameters: Variable) -> Variable:
        [path] = self.draw(np.random.default_rng(0), 1, np.array(0), np.array(self.track.knots - 1))
        return pt.as_tensor(path)

    def proposals(self, name: str, priors: MarkPriors) -> list[Jump]:
        return track_jumps(self.track, priors)


@dataclass(frozen=True, eq=False)
class Track(TrackKnots):
    """The marks of a target in a `Scene`, and what they mean at each step.

    The marks are the `first` and `last` steps at which it is present, its `path`, and its `type` if there are
    several. The path is the knots of a quadratic spline over the whole recording. Those that the target's life uses
    follow `motion`; the others are spare, and continue them at random. Every prior is normalised. `JumpDiffusion`
    grows, shrinks, joins and breaks tracks, swaps their tails, and changes their type.

    Parameters
    ----------
    steps, dt
        The length of the recording, and the seconds between its steps.
    motion
        A `SmoothMotion` or a `RigidBodyMotion`.
    life
        The mean number of steps for which a target stays; half the recording by default. Lives are geometric, and
        targets arrive at the steady rate that this implies, so some are there from the start.
    types
        Their number, or their prior probabilities.

    Examples
    --------
    >>> target = pj.Track(steps=100)
    >>> tracks = pj.Scene("tracks", pm.Poisson.dist(2), target.marks(snr_db=pm.Uniform.dist(-20, 20)))
    >>> directions, present = target.directions(tracks.marks), target.present(tracks.marks)
    """

    def marks(self, **others: Variable | Callable[..., Variable]) -> dict[str, Variable | Callable[..., Variable]]:
        """The `marks` of a `Scene`, with any `others`, such as a signal level, that a target keeps for life."""
        if taken := others.keys() & {*OWN_MARKS, "type"}:
            raise ValueError(f"{sorted(taken)} are a track's own marks. Give the others different names.")
        data = self.data
        types = np.ones(self.types) if isinstance(self.types, int) else np.asarray(self.types, float)
        numbers = [as_data(number) for number in self.motion.numbers(self.spacing * self.dt)]

        def last(first: Variable) -> Variable:
            # A proposal may put it outside the recording, where its own prior refuses it.
            first = pt.clip(first, 0, data["steps"][-1])
            stays = pt.exp(data["log_staying"] * pt.maximum(data["steps"] - first, 0))
            return pm.Categorical.dist(pt.where(data["steps"] >= first, stays * data["leaving"], 0))

        def path(first: Variable, last: Variable) -> Variable:
            return _TrackPath(self).dist(*self.used(first, last, data["spacing"]), data["bend"], *numbers)

        kind = {"type": pm.Categorical.dist(types / types.sum())} if len(types) > 1 else {}
        return others | kind | {"first": pm.Categorical.dist(data["arrivals"]), "last": last, "path": path}
