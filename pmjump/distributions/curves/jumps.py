"""The graph changes of Remark 4: births and deaths of arcs, and opening and closing a curve."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Variable

from pmjump.distributions.curves.coordinates import LOG_RADIUS
from pmjump.distributions.curves.kernels.cutting import Resample
from pmjump.distributions.curves.kernels.ribbons import active_part, lengths, points_around
from pmjump.distributions.curves.outline import OutlinePrior
from pmjump.distributions.curves.path import PathPrior
from pmjump.distributions.curves.region import CurveRegion
from pmjump.distributions.scene import Jump, Jumped, Marked, MarkPriors, redrawn

# How far an opened curve's vertices stray from the closed one, as a share of an arc.
_STRAY = 0.1
_SLIP = 2


def curve_jumps(priors: MarkPriors) -> list[Jump]:
    """Of a scene that has an open curve."""
    names = CurveRegion.of(priors)
    assert names.path is not None
    path = priors[names.path]
    jumps = [_growth(names.path, path.distribution), _reversal(names.path, path.distribution)]
    if names.outline is not None and not (outline := priors[names.outline]).distribution.template.turns:
        opening = _Opening(names.outline, outline.distribution, names.path, path.distribution)
        jumps.append(opening.jump(outline.parameters, path.parameters))
    return jumps


def _growth(name: str, prior: PathPrior) -> Jump:
    """An arc is born or dies at the end, and all that lies beyond the shorter curve is drawn afresh."""

    def change(curve: Marked, longer: Variable, fresh: Variable) -> Jumped:
        arcs = curve.arcs + pt.where(longer, 1, -1)
        old = prior.innovations(curve[name])
        kept = pt.minimum(arcs, curve.arcs)
        is_new = np.arange(prior.vertices) > pt.maximum(kept, 1)
        restoring, log_jacobian = redrawn(is_new, old, fresh, prior.log_volumes(old), prior.log_volumes(fresh))
        undo = {"longer": 1 - longer, "fresh": restoring}
        made = curve | {name: prior.continued(curve[name], kept, fresh), "arcs": arcs}
        return [made], undo, pt.switch(prior.is_readable(fresh), log_jacobian, -np.inf)

    return Jump(
        change, auxiliary={"longer": pm.Bernoulli.dist(0.5), "fresh": pm.Normal.dist(shape=prior.shape)}, name="growth"
    )


def _reversal(name: str, prior: PathPrior) -> Jump:
    """The same membrane from its other end, which can then grow."""

    def reverse(curve: Marked) -> Jumped:
        backwards = curve[name][pt.clip(curve.arcs - np.arange(prior.vertices), 0, prior.most_arcs)]
        path = prior.continued(pt.specify_shape(backwards, prior.shape), curve.arcs, prior.innovations(curve[name]))
        return [curve | {name: path}], {}, pt.zeros(())

    return Jump(reverse, name="reversal")


@dataclass(frozen=True)
class _Opening:
    """A closed curve opens at a vertex into a path along it, with a gap of one arc. The idle marks are redrawn."""

    outline: str
    outline_prior: OutlinePrior
    path: str
    path_prior: PathPrior

    def jump(self, placement: list[Variable], limits: list[Variable]) -> Jump:
        size = self.outline_prior.template.vertices
        to_open = {
            "vertex": pm.DiscreteUniform.dist(0, size - 1),
            "extra": pm.DiscreteUniform.dist(-1, 1),
            "noise": pm.Normal.dist(shape=self.path_prior.shape),
            "idle_outline": self.outline_prior.dist(*placement),
        }
        to_close = {
            "slip": pm.DiscreteUniform.dist(-_SLIP, _SLIP),
            "weights": pm.Normal.dist(shape=2 * size),
            "idle_path": self.path_prior.dist(*limits),
            "idle_arcs": pm.DiscreteUniform.dist(1, self.path_prior.most_arcs),
        }
        return Jump(self.open, auxiliary=to_open, backward=self.close, backward_auxiliary=to_close, name="opening")

    def open(self, curve: Marked, vertex: Variable, extra: Variable, noise: Variable, idle_outline: Variable) -> Jumped:
        outline = curve[self.outline]
        size = self.outline_prior.template.vertices
        arcs = self._arcs(outline) + extra
        path = self.path_prior.continued(self._along(outline, vertex, arcs) + self._stray * noise, arcs, noise)
        undo = {
            "slip": (vertex - self._nearest(outline, path) + size // 2) % size - size // 2,
            "weights": (self.outline_prior.coordinates.forward(outline) - self._around(path, arcs)) / self._deviations,
            "idle_path": curve[self.path],
            "idle_arcs": curve.arcs,
        }
        made = curve | {"closed": 0, self.outline: idle_outline, self.path: path, "arcs": arcs}
        possible = pt.eq(curve.closed, 1) & self.path_prior.is_readable(noise)
        return [made], undo, pt.switch(possible, self._log_jacobian(outline, arcs, noise), -np.inf)

    def close(
        self, curve: Marked, slip: Variable, weights: Variable, idle_path: Variable, idle_arcs: Variable
    ) -> Jumped:
        path = curve[self.path]
        arcs = curve.arcs
        outline = self.outline_prior.coordinates.backward(self._around(path, arcs) + self._deviations * weights)
        outline = pt.specify_shape(outline, self.outline_prior.shape)
        vertex = (self._nearest(outline, path) + slip) % self.outline_prior.template.vertices
        strayed = (path - self._along(outline, vertex, arcs)) / self._stray
        noise = pt.where(
            np.arange(self.path_prior.vertices)[:, None] > arcs, self.path_prior.innovations(path), strayed
        )
        undo = {
            "vertex": vertex,
            "extra": arcs - self._arcs(outline),
            "noise": noise,
            "idle_outline": curve[self.outline],
        }
        made = curve | {"closed": 1, self.outline: outline, self.path: idle_path, "arcs": idle_arcs}
        possible = pt.eq(curve.closed, 0) & self.path_prior.is_readable(noise)
        return [made], undo, pt.switch(possible, -self._log_jacobian(outline, arcs, noise), -np.inf)

    @property
    def _stray(self) -> float:
        return _STRAY * self.path_prior.arc_length

    @cached_property
    def _errors(self) -> NDArray:
        """How well the vertices of a path around a typical outline fix each of its coordinates."""
        template = self.outline_prior.template
        error = 1.3 * self._stray / np.sqrt(2 * np.pi * template.radius / self.path_prior.arc_length)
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
        polygon = Resample()(active_part(path, arcs), np.zeros(self.outline_prior.shape))
        coordinates = self.outline_prior.coordinates.forward(polygon)
        angle = 2 * np.pi / pt.maximum(arcs + 1, 3)
        # The path's chords cut inside the outline.
        return self._trust * coordinates[LOG_RADIUS].inc(0.5 * pt.log(angle / pt.sin(angle)))

    def _along(self, outline: Variable, vertex: Variable, arcs: Variable) -> Variable:
        points = points_around(outline, vertex, np.arange(self.path_prior.vertices) / (arcs + 1))
        return pt.specify_shape(points, self.path_prior.shape)

    def _arcs(self, outline: Variable) -> Variable:
        perimeter = lengths(outline - pt.roll(outline, 1, axis=0)).sum()
        return pt.round(perimeter / self.path_prior.arc_length).astype("int64") - 1

    @staticmethod
    def _nearest(outline: Variable, path: Variable) -> Variable:
        return pt.argmin(lengths(outline - path[0]))

    def _log_jacobian(self, outline: Variable, arcs: Variable, noise: Variable) -> Variable:
        """Of opening: from the noise to the path, and from the outline to its weights."""
        coordinates = self.outline_prior.coordinates
        to_path = pt.where(
            np.arange(self.path_prior.vertices) > arcs, self.path_prior.log_volumes(noise), 2 * np.log(self._stray)
        )
        return to_path.sum() - coordinates.log_jac_det(coordinates.forward(outline)) - np.log(self._deviations).sum()
