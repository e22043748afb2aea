"""Matejic's inference engine (section V.A): the template's route through the groups, from coarse scales to fine."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.cascade.lbfgs import minimise
from pmjump.steppers.cascade.target import Point, Stage, Subspace, Target

# All chosen by hand. A group is left when four steps gain less than this share of its gain so far.
_TOLERANCE = 0.002
# Every start of the rigid groups gets a few evaluations, and the best few get more.
_EVALUATIONS_FOR_EACH_START = 5
_EVALUATIONS_FOR_BEST_STARTS = 12
_BEST_STARTS = 3
# In prior standard deviations.
_FURTHEST_START = 3
_EVALUATIONS_ON_ENTERING = 8
# In log density. A group whose Newton step predicts less waits for a finer scale.
_LEAST_PREDICTED_GAIN = 0.05
# The data stiffen only some places, so a field takes longer steps than their mean curvature suggests: this share
# of it counts, by the field's number of axes.
_SHARE_OF_FIELD_CURVATURE = {2: 0.008, 3: 0.03}
# In prior standard deviations: the step by which a curvature is first measured.
_FIRST_PROBE = 0.05


class RouteRow(TypedDict):
    scale: float
    module: str
    evaluations: int
    gain: float
    logp: float
    seconds: float


class _Candidate(NamedTuple):
    energy: float
    values: Point


def _by_energy(candidates: Iterable[_Candidate]) -> list[_Candidate]:
    return sorted(candidates, key=lambda candidate: candidate.energy)


class Search:
    """One search. `values` holds the best so far, and `route` a row for each module passed.

    `steps` is the most evaluations in one module at one scale.
    """

    def __init__(self, target: Target, point: Mapping[str, NDArray], steps: int) -> None:
        self.target = target
        self.point = dict(point)
        self.steps = steps
        self.values: Point = {name: point[name] for name in target.names}
        # A group's variance has no mode worth finding: it would shrink to nothing along with the group.
        searched = [name for name in target.names if name not in target.hyperparameters]
        self.entered = [name for name in searched if name not in target.actions]
        self.waiting = [name for name in searched if name in target.actions]
        # What the data add to each coordinate of a variable.
        self.curvature: dict[str, float] = {}
        self.route: list[RouteRow] = []
        self.stage: Stage
        self.scale = 1.0
        self.energy = np.inf
        self.evaluations = 0
        self.began = time.process_time()

    def run(self, scales: Iterable[float], order: Sequence[str] | None = None, starts: Sequence[Point] = ()) -> None:
        """Pass through `scales`; it can be called again with finer ones, after the model's data have changed.

        `starts` are further values of rigid groups to look ahead from.
        """
        for scale in scales:
            self.move_to(scale)
            is_first_scale = not self.route
            if order is None:
                if is_first_scale:
                    self._choose_start(starts)
                self._look_ahead()
            elif is_first_scale:
                for name in order:
                    self._enter(name, self.steps)
            self._descend("all", self.entered, self.steps)

    def polish(self, scale: float) -> None:
        """Go to the nearest mode at `scale`, with all groups at once."""
        self.move_to(scale)
        self._descend("all", self.entered + self.waiting, self.steps)

    def move_to(self, scale: float) -> None:
        hyperparameters = {name: self.values[name] for name in self.target.hyperparameters}
        self.scale = scale
        self.stage = self.target.stage(scale, self.point | hyperparameters)
        self.values = self.stage.values(self.values)
        self.energy, gradients = self._evaluate(self.values)
        if not np.isfinite(self.energy):
            raise ValueError("The model's log density is not finite where the search stands. Look for NaN in the data.")
        if self.curvature:
            # All groups feel the same images, so one probe tells how much stiffer they have become.
            largest = max(self.curvature, key=lambda name: self.values[name].size)
            growth = self._probe_curvature(largest, gradients) / self.curvature[largest]
            self.curvature = {name: growth * value for name, value in self.curvature.items()}
        else:
            self.curvature = {name: self._probe_curvature(name, gradients) for name in self.values}

    def unit(self, name: str, share_of_curvature: float = 1.0) -> NDArray:
        """About the posterior standard deviation of each coordinate, given the others."""
        return np.asarray((self.stage.spreads[name] ** -2 + share_of_curvature * self.curvature[name]) ** -0.5)

    def _evaluate(self, values: Point) -> tuple[float, Point]:
        self.evaluations += 1
        energy, gradients = self.stage.evaluate(values)
        return energy, {name: np.array(gradient) for name, gradient in gradients.items()}

    def _probe_curvature(self, name: str, gradients: Point) -> float:
        """From the change of gradient over one small step, less the prior's part."""
        spread = self.stage.spreads[name]
        signed_halves = np.random.default_rng(0).integers(0, 2, spread.shape) - 0.5
        step = signed_halves * (self.unit(name) if name in self.curvature else _FIRST_PROBE * spread)
        _, moved_gradients = self._evaluate(self.values | {name: np.asarray(self.values[name] + step)})
        change = gradients[name] - moved_gradients[name] - step / spread**2
        return float(np.nan_to_num(np.linalg.norm(change) / np.linalg.norm(step))) + 1e-12

    def _minimum(self, values: Point, names: Sequence[str], max_evaluations: int) -> _Candidate:
        units = {name: self.unit(name, _SHARE_OF_FIELD_CURVATURE.get(values[name].ndim - 1, 1.0)) for name in names}
        with self.target.device.precision():
            space = Subspace(self.stage, values, units)
            minimum = minimise(space, space.zeros(), max_evaluations, _TOLERANCE)
            self.evaluations += minimum.evaluations
            return _Candidate(minimum.energy, space.on_host(minimum.position))

    def _record(self, module: str, reached: _Candidate) -> None:
        row = RouteRow(
            scale=self.scale,
            module=module,
            evaluations=self.evaluations,
            gain=self.energy - reached.energy,
            logp=-reached.energy,
            seconds=time.process_time() - self.began,
        )
        self.route.append(row)
        self.energy = reached.energy
        self.values = reached.values
        self.evaluations = 0

    def _descend(self, module: str, names: Sequence[str], max_evaluations: int) -> None:
        here = _Candidate(self.energy, self.values)
        self._record(module, self._minimum(self.values, names, max_evaluations) if names else here)

    def _enter(self, name: str, max_evaluations: int) -> None:
        if name in self.waiting:
            self.waiting.remove(name)
            self.entered.append(name)
        self._descend(name, self.entered, max_evaluations)

    def _choose_start(self, offered: Sequence[Point]) -> None:
        """Look ahead from the starts that the rigid groups offer, and keep the one that gets furthest."""
        starts = [self.values | start for start in ({}, *offered)]
        rigid = []
        for name in self.waiting:
            action = self.target.actions[name]
            if action.restarts:
                rigid.append(name)
                for change in action.restarts(action.grid.level()):
                    if (abs(change) <= _FURTHEST_START * self.stage.spreads[name]).all():
                        starts.append(self.values | {name: self.values[name] + change})
        if not rigid:
            return
        tried = _by_energy(self._minimum(start, rigid, _EVALUATIONS_FOR_EACH_START) for start in starts)
        pursued = (self._minimum(start.values, rigid, _EVALUATIONS_FOR_BEST_STARTS) for start in tried[:_BEST_STARTS])
        self.waiting = [name for name in self.waiting if name not in rigid]
        self.entered = self.entered + rigid
        self._record(" + ".join(rigid), _by_energy(pursued)[0])

    def _look_ahead(self) -> None:
        """Enter next the group whose Newton step predicts the most gain for each of its coordinates."""
        while self.waiting:
            _, gradients = self._evaluate(self.values)
            gains = {name: (gradients[name] * self.unit(name)) ** 2 / 2 for name in self.waiting}
            ready = [name for name in self.waiting if gains[name].sum() > _LEAST_PREDICTED_GAIN or self.scale == 1]
            if not ready:
                return
            rigid_first = [name for name in ready if not self.target.actions[name].velocity] or ready
            self._enter(max(rigid_first, key=lambda name: gains[name].mean()), _EVALUATIONS_ON_ENTERING)
