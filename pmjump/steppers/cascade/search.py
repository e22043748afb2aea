"""Matejic's inference engine (section V.A): the template's route through the groups, from coarse scales to fine."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.cascade.lbfgs import descend
from pmjump.steppers.cascade.target import Point, Stage, Subspace, Target

# A group is left when four steps gain less than this share of its gain so far.
_TOLERANCE = 0.002
# Evaluations that each start gets in the heats, and that the best few get in the final.
_HEAT = 5
_FINAL = 12
_FINALISTS = 3
_ENTRY = 8
# In nats. A group that promises less waits for a finer scale.
_LEAST_PROMISE = 0.05
# The data stiffen only some places, so a field takes longer steps than their mean stiffness suggests: this share
# of it, by the field's number of axes.
_FIELD_STIFFNESS = {2: 0.008, 3: 0.03}


class Search:
    """One search. `values` holds the best so far, and `route` a row for each module passed."""

    def __init__(self, target: Target, point: Mapping[str, NDArray], steps: int) -> None:
        self.target = target
        self.point = dict(point)
        self.steps = steps
        self.values: Point = {name: point[name] for name in target.names}
        # A group's variance has no mode worth finding: it would shrink to nothing along with the group.
        searched = [name for name in target.names if name not in target.hyperparameters]
        self.entered = [name for name in searched if name not in target.actions]
        self.waiting = [name for name in searched if name in target.actions]
        self.stiffness: dict[str, float] = {}
        self.route: list[dict[str, Any]] = []
        self.stage: Stage
        self.scale = 1.0
        self.energy = np.inf
        self.spent = 0
        self.began = time.process_time()

    def run(self, scales: Iterable[float], order: Sequence[str] | None = None, starts: Sequence[Point] = ()) -> None:
        """Pass through `scales`; it can be called again with finer ones, after the model's data have changed.

        `starts` are further values of rigid groups to look ahead from.
        """
        for scale in scales:
            self.move_to(scale)
            if order is not None:
                self._follow(order if not self.route else ())
            else:
                if not self.route:
                    self._race(starts)
                self._look_ahead()
            self._descend("all", self.entered, self.steps)

    def polish(self, scale: float) -> None:
        """Go to the nearest mode at `scale`, with all groups at once."""
        self.move_to(scale)
        self._descend("all", self.entered + self.waiting, self.steps)

    def _evaluate(self, values: Point) -> tuple[float, Point]:
        self.spent += 1
        energy, gradients = self.stage.evaluate(values)
        return energy, {name: np.array(gradient) for name, gradient in gradients.items()}

    def move_to(self, scale: float) -> None:
        self.scale, self.stage = scale, self.target.stage(scale, self.point | self._hyperparameters())
        self.values = self.stage.values(self.values)
        self.energy, gradients = self._evaluate(self.values)
        if not np.isfinite(self.energy):
            raise ValueError("The model's log density is not finite where the search stands. Look for NaN in the data.")
        if self.stiffness:
            # All groups feel the same images, so one probe tells how much stiffer they have become.
            largest = max(self.stiffness, key=lambda name: self.values[name].size)
            growth = self._probe(largest, gradients) / self.stiffness[largest]
            self.stiffness = {name: growth * value for name, value in self.stiffness.items()}
        else:
            self.stiffness = {name: self._probe(name, gradients) for name in self.values}

    def _hyperparameters(self) -> Point:
        return {name: self.values[name] for name in self.target.hyperparameters}

    def _probe(self, name: str, gradients: Point) -> float:
        """The curvature that the data add to each coordinate of a variable, from one small step."""
        spread = self.stage.spreads[name]
        signs = np.random.default_rng(0).integers(0, 2, spread.shape) - 0.5
        step = signs * (self.unit(name) if name in self.stiffness else 0.05 * spread)
        change = gradients[name] - self._evaluate(self.values | {name: np.asarray(self.values[name] + step)})[1][name]
        return float(np.nan_to_num(np.linalg.norm(change - step / spread**2) / np.linalg.norm(step))) + 1e-12

    def unit(self, name: str, share: float = 1.0) -> NDArray:
        """About the posterior standard deviation of each coordinate, given the others."""
        return np.asarray((self.stage.spreads[name] ** -2 + share * self.stiffness[name]) ** -0.5)

    def _minimum(self, values: Point, names: Sequence[str], most: int) -> tuple[float, Point]:
        units = {name: self.unit(name, _FIELD_STIFFNESS.get(values[name].ndim - 1, 1.0)) for name in names}
        space = Subspace(self.stage, values, units)
        steps, energy, spent = descend(space, space.zeros(), most, _TOLERANCE)
        self.spent += spent
        return energy, space.on_host(steps)

    def _record(self, module: str, energy: float, values: Point) -> None:
        row = {"scale": self.scale, "module": module, "evaluations": self.spent, "gain": self.energy - energy}
        self.route.append(row | {"logp": -energy, "seconds": time.process_time() - self.began})
        self.energy = energy
        self.values = values
        self.spent = 0

    def _descend(self, module: str, names: Sequence[str], most: int) -> None:
        self._record(module, *(self._minimum(self.values, names, most) if names else (self.energy, self.values)))

    def _enter(self, name: str, most: int) -> None:
        if name in self.waiting:
            self.waiting.remove(name)
            self.entered.append(name)
        self._descend(name, self.entered, most)

    def _follow(self, order: Sequence[str]) -> None:
        for name in order:
            self._enter(name, self.steps)

    def _race(self, offered: Sequence[Point]) -> None:
        """Look ahead from the starts that the rigid groups offer, and keep the one that gets furthest."""
        starts = [self.values | start for start in ({}, *offered)]
        rigid = []
        for name in self.waiting:
            if restarts := (action := self.target.actions[name]).restarts:
                rigid.append(name)
                changes = [c for c in restarts(action.grid.level()) if (abs(c) <= 3 * self.stage.spreads[name]).all()]
                starts += [self.values | {name: self.values[name] + change} for change in changes]
        if rigid:
            heats = sorted((self._minimum(start, rigid, _HEAT) for start in starts), key=lambda result: result[0])
            finals = [self._minimum(values, rigid, _FINAL) for _, values in heats[:_FINALISTS]]
            self.waiting = [name for name in self.waiting if name not in rigid]
            self.entered = self.entered + rigid
            self._record(" + ".join(rigid), *min(finals, key=lambda result: result[0]))

    def _look_ahead(self) -> None:
        """Enter next the group whose Newton step promises most for each of its coordinates."""
        while self.waiting:
            gradients = self._evaluate(self.values)[1]
            promises = {name: (gradients[name] * self.unit(name)) ** 2 / 2 for name in self.waiting}
            worthy = [name for name in self.waiting if promises[name].sum() > _LEAST_PROMISE or self.scale == 1]
            if not worthy:
                return
            rigid_first = [name for name in worthy if not self.target.actions[name].velocity] or worthy
            self._enter(max(rigid_first, key=lambda name: promises[name].mean()), _ENTRY)
