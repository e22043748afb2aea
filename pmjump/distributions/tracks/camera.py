"""A camera that follows targets, and its images as a distribution (Grenander and Miller, section 6.2.2)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pytensor.tensor import TensorLike, TensorVariable

from pmjump.distributions.tracks.kernels.projection import Projection
from pmjump.distributions.tracks.mesh import AIRCRAFT, Mesh
from pmjump.distributions.tracks.motions import body_axes
from pmjump.ops.graphs import evaluate

_POINTS_PER_PIXEL = 2
_FEWEST_POINTS = 64
_MOST_POINTS = 4096


@dataclass(frozen=True, eq=False)
class Camera:
    """A camera at the array that keeps a target in the middle of its frame, and sees it in parallel projection.

    When it looks straight up, its rows run north and its columns east; it swings to any other direction by the shortest
    turn. A pixel's value is 1 - exp(-A), for the area A of surface on it in pixels, blurred over three.

    Attributes
    ----------
    templates
        One `Mesh` for each type.
    shape, pixel
        Of a frame, and the width of a pixel at the target in metres.
    aim, field
        Optionally, the direction cosines at which it points at each step, as (steps, 2). It then shows only targets
        within `field` of those, and otherwise all that are present.
    """

    templates: Sequence[Mesh] = AIRCRAFT
    shape: tuple[int, ...] = (20, 20)
    pixel: float = 1.5
    aim: NDArray | None = None
    field: float = 0.05

    def __post_init__(self) -> None:
        if not (self.templates and 0 < self.pixel < np.inf and self.field > 0):
            raise ValueError("A camera needs one or more templates, and a positive pixel width and field.")
        if len(names := [mesh.name for mesh in self.templates]) > len(set(names)):
            raise ValueError(f"The types {names} need different names. Rename one.")
        if self.aim is not None:
            aim = np.asarray(self.aim)
            if aim.dtype.kind not in "iuf" or aim.shape[1:] != (2,) or (np.square(aim).sum(axis=1) > 1 + 1e-6).any():
                raise ValueError("aim must be direction cosines, as (steps, 2), with u² + v² at most 1.")

    def checked(self, images: ArrayLike) -> NDArray:
        """Its frames, as floats of shape (steps, rows, columns)."""
        frames = np.asarray(images)
        if frames.dtype.kind not in "iuf" or frames.ndim != 3 or frames.shape[1:] != tuple(self.shape):
            raise ValueError(
                f"The images must be real, of shape (steps, rows, columns) with frames of {self.shape}, "
                f"not {frames.shape}."
            )
        if not np.isfinite(frames).all():
            raise ValueError("The images hold NaN or infinity.")
        return frames.astype(float)

    @cached_property
    def clouds(self) -> NDArray:
        """(types, points, 4): places on each surface and the area that each stands for, in pixels."""
        largest = max(mesh.area for mesh in self.templates) / self.pixel**2
        points = int(np.clip(_POINTS_PER_PIXEL * largest, _FEWEST_POINTS, _MOST_POINTS))
        return np.array([mesh.cloud(points) for mesh in self.templates]) / self.pixel ** np.array([1, 1, 1, 2])

    def images(self, states: TensorLike, present: TensorLike, types: TensorLike) -> TensorVariable:
        """The graph of the frames, as (steps, rows, columns), for rigid states of shape (targets, steps, 6)."""
        states = pt.as_tensor(states)
        present = pt.as_tensor(present)
        distance = pt.sqrt((states[..., :3] ** 2).sum(axis=-1))
        u, v, w = (states[..., axis] / distance for axis in range(3))
        down_rows = [-u * v / (1 + w), 1 - v * v / (1 + w), -v]
        along_columns = [1 - u * u / (1 + w), -u * v / (1 + w), -u]
        axes = body_axes(states[..., 3:])
        views = [
            sum(a * b for a, b in zip(side, axis, strict=True)) for side in (down_rows, along_columns) for axis in axes
        ]
        if self.aim is not None:
            aim = pytensor.shared(np.asarray(self.aim, float))
            aim_u = aim[:, 0]
            aim_v = aim[:, 1]
            present = pt.where((u - aim_u) ** 2 + (v - aim_v) ** 2 < self.field**2, present, 0)
        shape = pt.concatenate([states.shape[1:2], pytensor.shared(np.array(self.shape))])
        areas = Projection()(pytensor.shared(self.clouds), types, pt.stack(views, axis=-1), present, shape)
        return 1 - pt.exp(-areas)

    def simulate(
        self,
        states: NDArray,
        present: NDArray,
        types: NDArray,
        noise: float,
        seed: int | np.random.Generator | None = None,
    ) -> NDArray:
        """Noisy frames. The arguments are those of `OpticalImages`."""
        [clean] = evaluate([self.images(states, present, types)])
        return clean + np.random.default_rng(seed).normal(0, noise, clean.shape)


class OpticalImages:
    """A `Camera`'s frames, of shape (steps, rows, columns), in independent normal noise.

    Parameters
    ----------
    states, present, types
        From `Track.states`, `Track.present` and the mark `type`.
    noise
        Its standard deviation, where a pixel that the target fills is nearly 1 and the sky is 0.
    """

    def __new__(
        cls,
        name: str,
        camera: Camera,
        states: TensorLike,
        present: TensorLike,
        types: TensorLike,
        noise: TensorLike,
        observed: ArrayLike | None = None,
    ) -> TensorVariable:
        if observed is not None:
            observed = pytensor.shared(camera.checked(observed))
        return pm.Normal(name, camera.images(states, present, types), noise, observed=observed)

    @staticmethod
    def dist(
        camera: Camera, states: TensorLike, present: TensorLike, types: TensorLike, noise: TensorLike
    ) -> TensorVariable:
        return pm.Normal.dist(camera.images(states, present, types), noise)
