"""A template of balls in a volume, written on pmjump's public names alone."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

import pmjump as pj

CENTRE = slice(0, 3)
RADIUS = 3


class LogRadius(Transform):
    name = "log_radius"
    ndim_supp = 1

    def forward(self, value, *inputs):
        return value[..., RADIUS].set(pt.log(value[..., RADIUS]))

    def backward(self, value, *inputs):
        return value[..., RADIUS].set(pt.exp(value[..., RADIUS]))

    def log_jac_det(self, value, *inputs):
        return value[..., RADIUS]


@dataclass(frozen=True)
class Sphere(pj.MarkDistribution):
    """A centre that is uniform in the frame, which is the parameter, and a log-uniform radius."""

    smallest: float
    largest: float
    shape = (4,)

    def draw(self, rng, size, frame):
        radii = np.exp(rng.uniform(np.log(self.smallest), np.log(self.largest), size))
        return np.column_stack([rng.uniform(-0.5, frame - 0.5, (size, 3)), radii])

    def logp(self, value, frame):
        centre, radius = value[CENTRE], value[RADIUS]
        in_frame = pt.all((centre >= -0.5) & (centre <= frame - 0.5))
        in_range = (radius >= self.smallest) & (radius <= self.largest)
        density = 1 / (frame.prod() * radius * np.log(self.largest / self.smallest))
        return pt.switch(in_frame & in_range, pt.log(density), -np.inf)

    def transform(self):
        return LogRadius()

    def region(self, name, priors):
        return Ball(name, self.largest)

    def proposals(self, name, priors):
        """The children share the parent's volume, and lie opposite each other in the direction of the cut."""

        def divide(parent, cut):
            centre, radius = parent[name][CENTRE], parent[name][RADIUS]
            return [{name: pt.join(0, centre + side * radius * cut / 2, [radius / 2 ** (1 / 3)])} for side in (1, -1)]

        def unite(one, other):
            radius = (one[name][RADIUS] ** 3 + other[name][RADIUS] ** 3) ** (1 / 3)
            return {name: pt.join(0, (one[name][CENTRE] + other[name][CENTRE]) / 2, [radius])}

        def cut_between(parent, one, other):
            return (one[name][CENTRE] - other[name][CENTRE]) / parent[name][RADIUS]

        return [pj.SplitMerge(divide, unite, cut_between, cut_size=3)]


@dataclass(frozen=True)
class Ball(pj.Region):
    name: str
    largest: float
    ndim = 3

    def bounds(self, marks):
        ball = marks[self.name]
        return [(ball[axis] - ball[RADIUS] - 1, ball[axis] + ball[RADIUS] + 1) for axis in range(3)]

    def integrate(self, marks, image):
        """A voxel counts by how deep its centre lies, so that the integral has a gradient."""
        ball, reach = marks[self.name], int(self.largest + 1)
        steps = np.indices([2 * reach + 1] * 3).reshape(3, -1) - reach
        voxels = (
            pt.round(ball[CENTRE]).astype("int64")[:, None]
            + steps[:, np.linalg.norm(steps, axis=0) < self.largest + 1.4]
        )
        nearest = pt.clip(voxels, 0, image.shape[:, None] - 1)
        distance = pt.sqrt(((voxels - ball[CENTRE, None]) ** 2).sum(axis=0) + 1e-9)
        covered = pt.where(pt.eq(voxels, nearest).all(axis=0), pt.clip(ball[RADIUS] + 0.5 - distance, 0, 1), 0)
        return (covered * image[nearest[0], nearest[1], nearest[2]]).sum()

    def overlap(self, one, other):
        """The volume of the lens, or of the smaller ball if it lies inside the other."""
        a, b = one[self.name], other[self.name]
        total, gap = a[RADIUS] + b[RADIUS], abs(a[RADIUS] - b[RADIUS])
        apart = pt.clip(pt.sqrt(((a[CENTRE] - b[CENTRE]) ** 2).sum()), gap + 1e-9, total)
        return np.pi * (total - apart) ** 2 * (apart**2 + 2 * apart * total - 3 * gap**2) / (12 * apart)

    def rasterise(self, marks, shape):
        ball = marks[self.name]
        return np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1) - ball[CENTRE], axis=-1) < ball[RADIUS]
