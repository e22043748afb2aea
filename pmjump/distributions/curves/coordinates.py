"""The coordinates in which outlines diffuse: a global similarity, and standard normal weights of deformations."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph

from pmjump.distributions.curves.kernels.harmonics import Analyse, Synthesise, harmonic_table, unit_roots
from pmjump.distributions.curves.template import Shapes
from pmjump.ops.graphs import as_data


def each(function: Any, value: Variable, ndim: int) -> Variable:
    """Apply a function of one outline, or of its coordinates, over any leading axes."""
    if value.ndim == ndim:
        return function(value)
    one = pt.tensor(dtype="float64", shape=value.type.shape[-ndim:])
    return vectorize_graph(function(one), {one: value})


class OutlineCoordinates(Transform):
    """Vertices from the centre's row and column, the log radius, and the standard normal weights of the modes."""

    name = "template"
    ndim_supp = 2

    def __init__(self, template: Shapes) -> None:
        self.size = template.vertices
        shifts = np.broadcast_to(np.eye(2)[:, None], (2, self.size, 2))
        basis = np.concatenate([shifts, template.mean[None], template.modes])
        matrix = basis.reshape(len(basis), -1)
        self.roots = unit_roots(self.size)
        self.log_volume = np.linalg.slogdet(matrix)[1]
        self.basis = harmonic_table(basis)
        self.duals = harmonic_table(np.linalg.inv(matrix).T.reshape(basis.shape))

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        def place(coordinates: Variable) -> Variable:
            position = np.arange(2 * self.size)
            is_centre, is_radius, is_mode = (part.astype(float) for part in (position < 2, position == 2, position > 2))
            weights = is_centre * coordinates + pt.exp(coordinates[2]) * (is_radius + is_mode * coordinates)
            return Synthesise()(weights, self.basis, self.roots)

        return each(place, value, 1)

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        def locate(outline: Variable) -> Variable:
            weights = Analyse()(outline, self.duals, self.roots)
            located = pt.concatenate([weights[:2], pt.log(weights[2:3]), weights[3:] / weights[2]])
            return pt.specify_shape(located, (2 * self.size,))

        return each(locate, value, 2)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return (2 * self.size - 2) * value[..., 2] + as_data(self.log_volume)


class TurningCoordinates(Transform):
    """The same with an angle after the log radius, for a template that is not a circle."""

    name = "traced"
    ndim_supp = 2

    def __init__(self, template: Shapes) -> None:
        self.size = template.vertices
        self.mean = template.mean
        self.modes = template.modes.reshape(len(template.modes), -1)
        shifts = np.broadcast_to(np.eye(2)[:, None], (2, self.size, 2))
        matrix = np.concatenate([shifts, [self.mean, self.mean[:, ::-1] * [1, -1]], template.modes]).reshape(
            2 * self.size, -1
        )
        self.duals = np.linalg.inv(matrix).T
        self.log_volume = np.linalg.slogdet(matrix)[1]

    @staticmethod
    def _turned(points: Variable, angle: Variable) -> Variable:
        return pt.cos(angle) * points + pt.sin(angle) * points[:, ::-1] * np.array([1.0, -1.0])

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        def place(coordinates: Variable) -> Variable:
            shape = self.mean + (coordinates[4:, None] * self.modes).sum(axis=0).reshape((self.size, 2))
            return coordinates[:2] + pt.exp(coordinates[2]) * self._turned(shape, coordinates[3])

        return each(place, value, 1)

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        def locate(outline: Variable) -> Variable:
            pose = (self.duals[:4] * outline.reshape((2 * self.size,))).sum(axis=1)
            radius = pt.sqrt(pose[2] ** 2 + pose[3] ** 2)
            angle = pt.arctan2(pose[3], pose[2])
            weights = (self.duals[4:] * self._turned(outline - pose[:2], -angle).reshape((2 * self.size,))).sum(
                axis=1
            ) / radius
            return pt.specify_shape(pt.concatenate([pose[:2], [pt.log(radius), angle], weights]), (2 * self.size,))

        return each(locate, value, 2)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return (2 * self.size - 2) * value[..., 2] + as_data(self.log_volume)
