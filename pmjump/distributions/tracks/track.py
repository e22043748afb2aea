"""`Track`: a target that appears, moves and disappears (Grenander and Miller, section 6.2)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Variable

from pmjump.distributions.scene.python_rv import PythonRV
from pmjump.distributions.tracks.kernels.splines import bends_outside, extended, spline_basis
from pmjump.distributions.tracks.motions import Motion, SmoothMotion, log_normal
from pmjump.ops.graphs import as_data

MOST_KNOTS = 256
OWN_MARKS = ("first", "last", "path")


@dataclass(frozen=True, eq=False)
class Track:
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

    steps: int
    motion: Motion = SmoothMotion()  # noqa: RUF009
    dt: float = 1.0
    life: float | None = None
    types: int | Sequence[float] = 1

    def __post_init__(self) -> None:
        if self.steps < 1 or not 0 < self.dt < np.inf or not (self.life is None or self.life > 1):
            raise ValueError(f"A track needs 1 or more steps, a positive dt and a life above 1 step, not {self}.")
        if self.shape[0] > MOST_KNOTS:
            raise ValueError(
                f"{self.steps} steps are past the limit of {(MOST_KNOTS - 2) * self.spacing} for knots every "
                f"{self.spacing} steps. Cut the recording into parts."
            )

    @property
    def spacing(self) -> int:
        """Steps between knots."""
        return max(1, round(self.motion.knot_seconds / self.dt))

    @property
    def shape(self) -> tuple[int, int]:
        """Of the path. The knots are rounded up to a power of two, so that few models are ever compiled."""
        return max(8, 1 << ((self.steps - 1) // self.spacing + 2).bit_length()), self.motion.channels

    @cached_property
    def basis(self) -> NDArray:
        """(steps, knots): a path times this is the state at each step."""
        return spline_basis(self.steps, self.spacing, self.shape[0])

    @cached_property
    def bend(self) -> NDArray:
        """The standard deviations of the spare knots about a straight line."""
        return self.motion.bends(self.spacing * self.dt)

    @cached_property
    def data(self) -> dict[str, Variable]:
        leaving = 1 / (self.life or max(2, self.steps / 2))
        steps = np.arange(self.steps)
        arrivals = np.where(steps == 0, 1, leaving)
        named = {"bend": self.bend, "basis": self.basis, "steps": steps}
        named |= {"arrivals": arrivals / arrivals.sum(), "log_staying": np.log1p(-leaving)}
        named |= {"leaving": np.where(steps == self.steps - 1, 1, leaving)}
        return {name: as_data(x) for name, x in named.items()} | {"spacing": pytensor.shared(np.array(self.spacing))}

    def used(self, first: Any, last: Any, spacing: Any = None) -> tuple[Any, Any]:
        """The first and last knots that a life depends on."""
        spacing = self.spacing if spacing is None else spacing
        return first // spacing, last // spacing + 2

    def marks(self, **others: Any) -> dict[str, Any]:
        """The `marks` of a `Scene`, with any `others`, such as a signal level, that a target keeps for life."""
        if taken := others.keys() & {*OWN_MARKS, "type"}:
            raise ValueError(f"{sorted(taken)} are a track's own marks. Give the others different names.")
        data = self.data
        types = np.ones(self.types) if isinstance(self.types, int) else np.asarray(self.types, float)
        numbers = [as_data(number) for number in self.motion.numbers(self.spacing * self.dt)]

        def last(first: Any) -> Any:
            # A proposal may put it outside the recording, where its own prior refuses it.
            first = pt.clip(first, 0, data["steps"][-1])
            stays = pt.exp(data["log_staying"] * pt.maximum(data["steps"] - first, 0))
            return pm.Categorical.dist(pt.where(data["steps"] >= first, stays * data["leaving"], 0))

        def path(first: Any, last: Any) -> Any:
            return TrackRV.create(self, [*self.used(first, last, data["spacing"]), data["bend"], *numbers])

        kind = {"type": pm.Categorical.dist(types / types.sum())} if len(types) > 1 else {}
        return others | kind | {"first": pm.Categorical.dist(data["arrivals"]), "last": last, "path": path}

    def states(self, marks: Any) -> Any:
        """(targets, steps, channels), from a scene's `marks` or arrays of them. Outside a life they are idle."""
        path = marks["path"]
        if isinstance(path, np.ndarray):
            return self.basis @ path
        rows = path.dimshuffle(0, 2, 1).reshape((path.shape[0] * self.shape[1], self.shape[0]))
        states = pt.dot(rows, self.data["basis"].T)
        return states.reshape((path.shape[0], self.shape[1], states.shape[1])).dimshuffle(0, 2, 1)

    def directions(self, marks: Any) -> Any:
        """(targets, steps, axes): the coordinates that an array sees."""
        return self.motion.directions(self.states(marks))

    def present(self, marks: Any) -> Any:
        """(targets, steps): whether each target is there."""
        steps = np.arange(self.steps) if isinstance(marks["path"], np.ndarray) else self.data["steps"]
        return (marks["first"][..., None] <= steps) & (steps <= marks["last"][..., None])

    def through(self, first: int, states: NDArray) -> NDArray:
        """The path that runs closest to `states`, one for each step from `first`."""
        low, high = self.used(first, first + len(states) - 1)
        basis = self.basis[first : first + len(states), low : high + 1]
        unit = np.eye(high + 1 - low)
        # The penalties settle the knots that a life hardly touches.
        design = np.vstack([basis, 0.05 * np.diff(unit, 2, axis=0), 1e-4 * np.diff(unit, axis=0)])
        knots = np.zeros(self.shape)
        knots[low : high + 1] = np.linalg.pinv(design)[:, : len(states)] @ states
        return extended(knots, np.array([low, high], float), np.zeros(self.shape))

    def draw_paths(self, rng: np.random.Generator, low: NDArray, high: NDArray) -> NDArray:
        paths = self.motion.draw(rng, self.shape[0], low, high, self.spacing * self.dt)
        ends = np.column_stack([low, high]).astype(float)
        bends = self.bend * rng.normal(size=paths.shape)
        return np.reshape([extended(*row) for row in zip(paths, ends, bends, strict=True)], paths.shape)

    def draw(self, rng: np.random.Generator, size: int, *parameters: NDArray) -> NDArray:
        return self.draw_paths(rng, *(np.broadcast_to(end, size) for end in parameters[:2]))


class TrackRV(PythonRV):
    """Its parameters are the first and last knots in use, the spare knots' spread, and the motion's numbers."""

    name = "track"
    _print_name = ("Track", "\\operatorname{Track}")
    law: Track

    def rng_fn(self, rng: np.random.Generator, *parameters_and_size: Any) -> NDArray:
        low, high, *_, size = parameters_and_size
        low, high = (np.broadcast_to(end, np.shape(low + high) if size is None else size) for end in (low, high))
        return self.law.draw_paths(rng, low.ravel(), high.ravel()).reshape(*low.shape, *self.law.shape)

    def jumps(self, scene: Any, fixed: Any) -> list[Any]:
        from pmjump.distributions.tracks.jumps import track_jumps  # It imports this module.

        return track_jumps(self.law, scene, fixed)


@_logprob.register(TrackRV)
def _log_density(op: TrackRV, values: Sequence[Variable], rng: Any, size: Any, *parameters: Any, **_: Any) -> Any:
    (low, high, bend, *numbers) = parameters
    path = pt.specify_shape(values[0], op.law.shape)
    index = np.arange(op.law.shape[0])[:, None]
    spare = pt.where((index < low) | (index > high), log_normal(bends_outside(path, low, high), bend), 0).sum()
    return spare + op.law.motion.log_density(path, low, high, *numbers)


@_support_point.register(TrackRV)
def _typical(op: TrackRV, rv: Variable, rng: Any, size: Any, *parameters: Any) -> Variable:
    whole_life = np.array([0]), np.array([op.law.shape[0] - 1])
    return pt.broadcast_to(op.law.draw_paths(np.random.default_rng(0), *whole_life)[0], rv.shape)
