"""The coordinates in which outlines diffuse: a global similarity, and standard normal weights of deformations."""

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable

from pmjump.distributions.curves.kernels.harmonics import Analyse, Synthesise, harmonic_table, unit_roots
from pmjump.distributions.curves.template import Shapes
from pmjump.ops.graphs import as_data, over_leading_axes

# The first coordinates. Only a template that turns has the angle; the weights of the modes follow.
CENTRE_ROW, CENTRE_COLUMN, LOG_RADIUS, ANGLE = range(4)
_CENTRE = slice(CENTRE_ROW, LOG_RADIUS)
_AFTER_ANGLE = ANGLE + 1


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
            is_centre, is_radius, is_mode = (
                part.astype(float) for part in (position < LOG_RADIUS, position == LOG_RADIUS, position > LOG_RADIUS)
            )
            weights = is_centre * coordinates + pt.exp(coordinates[LOG_RADIUS]) * (is_radius + is_mode * coordinates)
            return Synthesise()(weights, self.basis, self.roots)

        return over_leading_axes(place, value, 1)

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        def locate(outline: Variable) -> Variable:
            weights = Analyse()(outline, self.duals, self.roots)
            radius = weights[LOG_RADIUS]
            located = pt.concatenate([weights[_CENTRE], [pt.log(radius)], weights[LOG_RADIUS + 1 :] / radius])
            return pt.specify_shape(located, (2 * self.size,))

        return over_leading_axes(locate, value, 2)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return (2 * self.size - 2) * value[..., LOG_RADIUS] + as_data(self.log_volume)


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
            shape = self.mean + (coordinates[_AFTER_ANGLE:, None] * self.modes).sum(axis=0).reshape((self.size, 2))
            return coordinates[_CENTRE] + pt.exp(coordinates[LOG_RADIUS]) * self._turned(shape, coordinates[ANGLE])

        return over_leading_axes(place, value, 1)

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        def locate(outline: Variable) -> Variable:
            row, column, along, across = (self.duals[:_AFTER_ANGLE] * outline.reshape((2 * self.size,))).sum(axis=1)
            centre = pt.stack([row, column])
            radius = pt.sqrt(along**2 + across**2)
            angle = pt.arctan2(across, along)
            upright = self._turned(outline - centre, -angle).reshape((2 * self.size,))
            weights = (self.duals[_AFTER_ANGLE:] * upright).sum(axis=1) / radius
            return pt.specify_shape(pt.concatenate([centre, [pt.log(radius), angle], weights]), (2 * self.size,))

        return over_leading_axes(locate, value, 2)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return (2 * self.size - 2) * value[..., LOG_RADIUS] + as_data(self.log_volume)
