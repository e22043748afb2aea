"""A track's path as the knots of a spline, and what they mean at each step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Variable

from pmjump.distributions.tracks.kernels.splines import extended, spline_basis
from pmjump.distributions.tracks.motions import Motion, SmoothMotion
from pmjump.ops.graphs import as_data

MOST_KNOTS = 256
OWN_MARKS = ("first", "last", "path")


@dataclass(frozen=True, eq=False)
class TrackKnots:
    """The fields are those of `Track`."""

    steps: int
    motion: Motion = SmoothMotion()  # noqa: RUF009
    dt: float = 1.0
    life: float | None = None
    types: int | Sequence[float] = 1

    def __post_init__(self) -> None:
        if self.steps < 1 or not 0 < self.dt < np.inf or not (self.life is None or self.life > 1):
            raise ValueError(f"A track needs 1 or more steps, a positive dt and a life above 1 step, not {self}.")
        if self.knots > MOST_KNOTS:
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
        """Of the path."""
        return self.knots, self.motion.channels

    @property
    def knots(self) -> int:
        """Rounded up to a power of two, so that few models are ever compiled."""
        return max(8, 1 << ((self.steps - 1) // self.spacing + 2).bit_length())

    @cached_property
    def basis(self) -> NDArray:
        """(steps, knots): a path times this is the state at each step."""
        return spline_basis(self.steps, self.spacing, self.knots)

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

    def used[T: (int, NDArray, Variable)](self, first: T, last: T, spacing: Variable | None = None) -> tuple[T, T]:
        """The first and last knots that a life depends on."""
        steps = self.spacing if spacing is None else spacing
        return first // steps, last // steps + 2

    def states[T: (NDArray, Variable)](self, marks: Mapping[str, T]) -> T:
        """(targets, steps, channels), from a scene's `marks` or arrays of them. Outside a life they are idle."""
        path = marks["path"]
        if isinstance(path, np.ndarray):
            return self.basis @ path
        rows = path.dimshuffle(0, 2, 1).reshape((path.shape[0] * self.motion.channels, self.knots))
        states = pt.dot(rows, self.data["basis"].T)
        return states.reshape((path.shape[0], self.motion.channels, states.shape[1])).dimshuffle(0, 2, 1)

    def directions[T: (NDArray, Variable)](self, marks: Mapping[str, T]) -> T:
        """(targets, steps, axes): the coordinates that an array sees."""
        return self.motion.directions(self.states(marks))

    def present[T: (NDArray, Variable)](self, marks: Mapping[str, T]) -> T:
        """(targets, steps): whether each target is there."""
        steps = np.arange(self.steps) if isinstance(marks["path"], np.ndarray) else self.data["steps"]
        return (marks["first"][..., None] <= steps) & (steps <= marks["last"][..., None])

    def through(self, first: int, states: NDArray) -> NDArray:
        """The path that runs closest to `states`, one for each step from `first`."""
        low, high = self.used(first, first + len(states) - 1)
        basis = self.basis[first : first + len(states), low : high + 1]
        unit = np.eye(high + 1 - low)
        # The penalties determine the knots that a life hardly touches.
        design = np.vstack([basis, 0.05 * np.diff(unit, 2, axis=0), 1e-4 * np.diff(unit, axis=0)])
        knots = np.zeros(self.shape)
        knots[low : high + 1] = np.linalg.pinv(design)[:, : len(states)] @ states
        return extended(knots, np.array([low, high], float), np.zeros(self.shape))

    def draw_paths(self, rng: np.random.Generator, low: NDArray, high: NDArray) -> NDArray:
        paths = self.motion.draw(rng, self.knots, low, high, self.spacing * self.dt)
        ends = np.column_stack([low, high]).astype(float)
        bends = self.bend * rng.normal(size=paths.shape)
        return np.reshape([extended(*row) for row in zip(paths, ends, bends, strict=True)], paths.shape)
