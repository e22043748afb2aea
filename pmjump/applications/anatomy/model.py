"""The PyMC model behind `register`. Everything about a pair is data, so one compiled model serves all."""

from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray

from pmjump.applications.anatomy.pair import Pair
from pmjump.applications.anatomy.variation import Variation
from pmjump.distributions.deformations.deformation import Deformation
from pmjump.distributions.deformations.fields import LaplacianField
from pmjump.distributions.deformations.grid import Grid
from pmjump.distributions.deformations.groups import Calibration, Rotation, Scaling, Shear, Translation
from pmjump.distributions.deformations.sensors import ContrastSensor
from pmjump.steppers.backends import Backend, compile_kwargs
from pmjump.steppers.cascade.step import Cascade
from pmjump.steppers.cascade.target import Point, at_any_scale, resized

_ALIKE = {"gain_contrast": 0.04, "offset_weight": 0.2, "temperature": 1.0}
# Narrow, since the images are normalised already, and a freer gain shrinks to hide a poor match.
_GAIN = 0.01
_OFFSET = 0.015
# In pixels.
_LANDMARK_ERROR = 0.5


class AnatomyModel:
    def __init__(self, ndim: int, backend: Backend) -> None:
        self.ndim = ndim
        self.grid = Grid((8,) * ndim, resizable=True)
        grid = self.grid
        image = np.zeros((1, *(8,) * ndim), np.float32)
        points = np.zeros((0, ndim))
        with pm.Model() as self.model:
            sigma = {name: pm.Data(f"prior_{name}", 1.0) for name in vars(Variation())}
            template, patient = (pm.Data(name, image) for name in ("template", "patient"))
            deformation = Deformation(
                Calibration("calibration", grid, _GAIN, _OFFSET, patient.shape[0]),
                Translation("translation", grid, sigma["translation"], pm.Data("centring", np.zeros(ndim))),
                Rotation("rotation", grid, sigma["rotation"]),
                Scaling("scaling", grid, sigma["scaling"]),
                Shear("shear", grid, sigma["shear"]),
                LaplacianField("local", grid, sigma["local"], sigma["reach"], smoothing=sigma["smoothing"]),
            )
            expected = deformation.warp(template, pm.Data("placement", np.eye(ndim, ndim + 1)))
            sensor = {name: pm.Data(name, value) for name, value in _ALIKE.items()}
            mask = pm.Data("mask", image[0].astype("int32"))
            ContrastSensor("image", grid, expected, **sensor, mask=mask, observed=patient)
            # A matched landmark cannot be met more closely than the nodes of a coarse scale are spaced.
            matched = deformation(pm.Data("patient_landmarks", points))
            pm.Normal("landmarks", matched, _LANDMARK_ERROR * grid.scale, observed=pm.Data("matches", points))
            self.step = Cascade(search=False, leaps=32, compile_kwargs=compile_kwargs(backend))
        targets = pt.fmatrix()
        nodes, inverse = self.model.replace_rvs_by_values([deformation.nodes, deformation.inverse(targets)])
        self._nodes = at_any_scale(self.model.value_vars, [nodes])
        self._inverse = at_any_scale([*self.model.value_vars, targets], [inverse])

    def set(self, **data: Any) -> None:
        for name, value in data.items():
            self.model[name].set_value(np.asarray(value, self.model[name].dtype), borrow=True)

    def use_grid(self, pair: Pair) -> None:
        self.grid.resize(pair.lattice.shape, pair.lattice.spacing)

    def load(self, pair: Pair, variation: Variation, **changes: Any) -> Point:
        """Put a pair into the model, and return the point at which to start."""
        template = pair.template
        patient = pair.patient
        lattice = pair.lattice
        self.use_grid(pair)
        centring = pair.in_model(template.centroid) - patient.centroid * lattice.spacing
        matches = points = np.zeros((0, self.ndim))
        if patient.landmarks is not None and template.landmarks is not None:
            points = patient.landmarks * lattice.spacing
            matches = pair.in_model(template.landmarks.T).T
        priors = asdict(variation.resolved(self.ndim))
        priors["translation"] *= lattice.extent.max()
        self.set(**{f"prior_{name}": value for name, value in priors.items()}, centring=centring)
        self.set(patient=patient.normalised, mask=np.ones((1,) * self.ndim) if patient.mask is None else patient.mask)
        self.set(placement=pair.placement[:-1], patient_landmarks=points, matches=matches)
        self.set(**{"template": template.normalised} | _ALIKE | changes)
        zeros = {value.name: np.zeros([n or 1 for n in value.type.shape]) for value in self.model.value_vars}
        return zeros | {"translation": centring}

    def nodes(self, point: Point, scale: float = 1.0) -> NDArray:
        point = point | {"local": resized(point["local"], (self.ndim, *self.grid.level(scale).nodes.shape))}
        return self._nodes(scale, *(point[value.name] for value in self.model.value_vars))[0]

    def inverse(self, point: Point, points: NDArray) -> NDArray:
        """`points` and the result are (axes, points), in the model's coordinates."""
        return self._inverse(1.0, *(point[value.name] for value in self.model.value_vars), points.T)[0].T


anatomy_model = cache(AnatomyModel)
