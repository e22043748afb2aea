"""The graph changes of Remark 4: births and deaths of arcs, and opening and closing a curve."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Variable

from pmjump.distributions.curves.closed import ClosedCurveRV, CurveLaw
from pmjump.distributions.curves.kernels.cutting import Resample
from pmjump.distributions.curves.kernels.ribbons import active_part, lengths, points_around
from pmjump.distributions.curves.open import OpenCurveRV, PathLaw
from pmjump.distributions.curves.region import Footprint
from pmjump.distributions.scene.jumps import Jump
from pmjump.distributions.scene.sequences import redrawn

# How far an opened curve's vertices stray from the closed one, as a share of an arc.
_STRAY = 0.1
_SLIP = 2


def curve_jumps(scene: Any, fixed: Any) -> list[Jump]:
    parts = Footprint.of(scene)
    assert parts.path is not None
    law, limits = scene.law_of(parts.path)
    jumps = [_growth(parts.path, law), _reversal(parts.path, law)]
    if parts.outline is not None:
        outline_law, placement = scene.law_of(parts.outline)
        if not outline_law.template.turns:
            jumps.append(_Opening(parts.outline, outline_law, parts.path, law).jump(fixed(placement), fixed(limits)))
    return jumps


def _growth(name: str, law: PathLaw) -> Jump:
    """An arc is born or dies at the end, and all that lies beyond the shorter curve is drawn afresh."""

    def change(curve: Any, longer: Variable, fresh: Variable) -> Any:
        arcs = curve.arcs + 2 * longer - 1
        old = law.innovations(curve[name])
        kept = pt.minimum(arcs, curve.arcs)
        is_new = np.arange(law.shape[0]) > pt.maximum(kept, 1)
        restoring, log_jacobian = redrawn(is_new, old, fresh, law.log_volumes(old), law.log_volumes(fresh))
        # A turn of more than half a circle would not be read back as it was drawn.
        readable = pt.all(abs(fresh[:, 1]) * law.turning < np.pi)
        undo = {"longer": 1 - longer, "fresh": restoring}
        made = curve | {name: law.continued(curve[name], kept, fresh), "arcs": arcs}
        return [made], undo, pt.switch(readable, log_jacobian, -np.inf)

    return Jump(change, auxiliary={"longer": pm.Bernoulli.dist(0.5), "fresh": pm.Normal.dist(shape=law.shape)})


def _reversal(name: str, law: PathLaw) -> Jump:
    """The same membrane from its other end, which can then grow."""

    def reverse(curve: Any) -> Any:
        backwards = curve[name][pt.clip(curve.arcs - np.arange(law.shape[0]), 0, law.most_arcs)]
        path = law.continued(pt.specify_shape(backwards, law.shape), curve.arcs, law.innovations(curve[name]))
        return [curve | {name: path}], {}, pt.zeros(())

    return Jump(reverse)


@dataclass(frozen=True)
class _Opening:
    """A closed curve opens at a vertex into a path along it, with a gap of one arc. The idle marks are redrawn."""

    outline: str
    outline_law: CurveLaw
    path: str
    law: PathLaw

    def jump(self, placement: list[Variable], limits: list[Variable]) -> Jump:
        size = self.outline_law.shape[0]
        to_open = {
            "vertex": pm.DiscreteUniform.dist(0, size - 1),
            "extra": pm.DiscreteUniform.dist(-1, 1),
            "noise": pm.Normal.dist(shape=self.law.shape),
            "idle_outline": ClosedCurveRV.create(self.outline_law, placement),
        }
        to_close = {
            "slip": pm.DiscreteUniform.dist(-_SLIP, _SLIP),
            "weights": pm.Normal.dist(shape=2 * size),
            "idle_path": OpenCurveRV.create(self.law, limits),
            "idle_arcs": pm.DiscreteUniform.dist(1, self.law.most_arcs),
        }
        return Jump(self.open, auxiliary=to_open, backward=self.close, backward_auxiliary=to_close)

    def open(self, curve: Any, vertex: Variable, extra: Variable, noise: Variable, idle_outline: Variable) -> Any:
        outline = curve[self.outline]
        size = self.outline_law.shape[0]
        arcs = self._arcs(outline) + extra
        path = self.law.continued(self._along(outline, vertex, arcs) + self._stray * noise, arcs, noise)
        undo = {
            "slip": (vertex - self._nearest(outline, path) + size // 2) % size - size // 2,
            "weights": (self.outline_law.coordinates.forward(outline) - self._around(path, arcs)) / self._deviations,
            "idle_path": curve[self.path],
            "idle_arcs": curve.arcs,
        }
        made = curve | {"closed": 0, self.outline: idle_outline, self.path: path, "arcs": arcs}
        possible = pt.eq(curve.closed, 1) & pt.all(abs(noise[:, 1]) * self.law.turning < np.pi)
        return [made], undo, pt.switch(possible, self._log_jacobian(outline, arcs, noise), -np.inf)

    def close(self, curve: Any, slip: Variable, weights: Variable, idle_path: Variable, idle_arcs: Variable) -> Any:
        path = curve[self.path]
        arcs = curve.arcs
        outline = self.outline_law.coordinates.backward(self._around(path, arcs) + self._deviations * weights)
        outline = pt.specify_shape(outline, self.outline_law.shape)
        vertex = (self._nearest(outline, path) + slip) % self.outline_law.shape[0]
        strayed = (path - self._along(outline, vertex, arcs)) / self._stray
        noise = pt.where(np.arange(self.law.shape[0])[:, None] > arcs, self.law.innovations(path), strayed)
        undo = {
            "vertex": vertex,
            "extra": arcs - self._arcs(outline),
            "noise": noise,
            "idle_outline": curve[self.outline],
        }
        made = curve | {"closed": 1, self.outline: outline, self.path: idle_path, "arcs": idle_arcs}
        possible = pt.eq(curve.closed, 0) & pt.all(abs(noise[:, 1]) * self.law.turning < np.pi)
        return [made], undo, pt.switch(possible, -self._log_jacobian(outline, arcs, noise), -np.inf)

    @property
    def _stray(self) -> float:
        return _STRAY * self.law.arc_length

    @cached_property
    def _errors(self) -> NDArray:
        """How well the vertices of a path around a typical outline fix each of its coordinates."""
        template = self.outline_law.template
        error = 1.3 * self._stray / np.sqrt(2 * np.pi * template.radius / self.law.arc_length)
        sizes = template.radius * np.sqrt((template.modes**2).sum(axis=2).mean(axis=1))
        # The first mode slides the vertices, which no path can tell.
        return error / np.concatenate([[1, 1, template.radius, 1e-9], sizes[1:]])

    @cached_property
    def _trust(self) -> NDArray:
        return np.concatenate([np.ones(3), 1 / (1 + self._errors[3:] ** 2)])

    @cached_property
    def _deviations(self) -> NDArray:
        return self._errors * np.sqrt(self._trust)

    def _around(self, path: Variable, arcs: Variable) -> Variable:
        """The coordinates of the outline that the path suggests, drawn towards the template."""
        polygon = Resample()(active_part(path, arcs), np.zeros(self.outline_law.shape))
        coordinates = self.outline_law.coordinates.forward(polygon)
        angle = 2 * np.pi / pt.maximum(arcs + 1, 3)
        # The path's chords cut inside the outline.
        return self._trust * coordinates[2].inc(0.5 * pt.log(angle / pt.sin(angle)))

    def _along(self, outline: Variable, vertex: Variable, arcs: Variable) -> Variable:
        points = points_around(outline, vertex, np.arange(self.law.shape[0]) / (arcs + 1))
        return pt.specify_shape(points, self.law.shape)

    def _arcs(self, outline: Variable) -> Variable:
        perimeter = lengths(outline - pt.roll(outline, 1, axis=0)).sum()
        return pt.round(perimeter / self.law.arc_length).astype("int64") - 1

    @staticmethod
    def _nearest(outline: Variable, path: Variable) -> Variable:
        return pt.argmin(lengths(outline - path[0]))

    def _log_jacobian(self, outline: Variable, arcs: Variable, noise: Variable) -> Variable:
        """Of opening: from the noise to the path, and from the outline to its weights."""
        coordinates = self.outline_law.coordinates
        to_path = pt.where(np.arange(self.law.shape[0]) > arcs, self.law.log_volumes(noise), 2 * np.log(self._stray))
        return to_path.sum() - coordinates.log_jac_det(coordinates.forward(outline)) - np.log(self._deviations).sum()
