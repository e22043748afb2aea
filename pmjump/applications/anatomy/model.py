"""The PyMC model behind `register`, and its priors."""

from dataclasses import asdict, dataclass, replace

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

import pmjump as pj
from pmjump.applications.anatomy.pair import Pair
from pmjump.applications.anatomy.subject import Subject

# Fitted on the OASIS brains, as are the default `reach` and `smoothing`.
_DEFAULT_LOCAL = {2: 2.4, 3: 0.9}
# Chosen by hand: the sensor's settings for images of like contrast.
_LIKE_CONTRAST = {"gain_contrast": 0.04, "offset_weight": 0.2, "temperature": 1.0}
# Chosen by hand. Narrow, since the images are normalised already, and a freer gain shrinks to hide a poor match.
_GAIN = 0.01
_OFFSET = 0.015
# In pixels.
_LANDMARK_ERROR = 0.5


@dataclass(frozen=True)
class Variation:
    """The prior standard deviations of `register`'s groups. Lengths are in the patient's voxels.

    Attributes
    ----------
    translation
        As a share of the image's size, about the shift that brings the centroids together.
    rotation, scaling, shear
        In radians, log factors and slopes.
    local, reach, smoothing
        The `sigma`, `reach` and `smoothing` of the `LaplacianField`. Without `local`, the default for 2-D or 3-D.
    """

    translation: float = 0.125
    rotation: float = 0.4
    scaling: float = 0.3
    shear: float = 0.1
    local: float | None = None
    reach: float = 19.0
    smoothing: float = 0.55

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < value < float("inf"):
                raise ValueError(f"The variation's {name} must be a positive number, not {value}.")

    def resolved(self, ndim: int) -> "Variation":
        """With the default `local` for this many axes filled in."""
        return replace(self, local=self.local or _DEFAULT_LOCAL[ndim])


def model_data(pair: Pair, variation: Variation) -> dict[str, ArrayLike]:
    """The value of each of the model's data variables."""
    template = pair.template
    patient = pair.patient
    ndim = len(patient.shape)
    points = np.zeros((0, ndim))
    matches = np.zeros((0, ndim))
    if patient.landmarks is not None and template.landmarks is not None:
        points = patient.landmarks * pair.lattice.spacing
        matches = pair.in_model(template.landmarks.T).T
    priors = asdict(variation.resolved(ndim))
    priors["translation"] *= pair.lattice.extent.max()
    return {
        **{f"prior_{name}": float(value) for name, value in priors.items()},
        **_LIKE_CONTRAST,
        "template": template.normalised,
        "patient": patient.normalised,
        "mask": np.ones((1,) * ndim, np.int32) if patient.visible is None else patient.visible.astype(np.int32),
        "centring": pair.in_model(template.centroid) - patient.centroid * pair.lattice.spacing,
        "placement": pair.placement[:-1],
        "patient_landmarks": points,
        "matches": matches,
    }


def registration_model(
    template: ArrayLike,
    patient: ArrayLike,
    *,
    landmarks: ArrayLike | None = None,
    patient_landmarks: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    spacing: ArrayLike = 1.0,
    template_affine: ArrayLike | None = None,
    patient_affine: ArrayLike | None = None,
    channel_axis: int | None = None,
    variation: Variation | None = None,
) -> pm.Model:
    """The model that `register` searches and samples, for one template. The arguments are those of `register`.

    Its free variables are the groups `calibration`, `translation`, `rotation`, `scaling`, `shear` and `local`. Lengths
    are in the patient's voxels, and intensities run from about 0 to 1. Images, priors and the sensor's `temperature`
    are all `pm.Data`. It is the model for images of like contrast; `register` changes those data for unlike ones.

    Examples
    --------
    >>> with pj.registration_model(atlas, scan):
    ...     idata = pm.sample()
    """
    pair = Pair(
        Subject.checked("template", template, channel_axis, template_affine, spacing, landmarks),
        Subject.checked("patient", patient, channel_axis, patient_affine, spacing, patient_landmarks, mask=mask),
    )
    grid = pj.Grid(pair.lattice.shape, pair.lattice.spacing, resizable=True)
    with pm.Model(model=None) as model:
        data = {name: pm.Data(name, value) for name, value in model_data(pair, variation or Variation()).items()}
        deformation = pj.Deformation(
            pj.Calibration("calibration", grid, _GAIN, _OFFSET, data["patient"].shape[0]),
            pj.Translation("translation", grid, data["prior_translation"], data["centring"]),
            pj.Rotation("rotation", grid, data["prior_rotation"]),
            pj.Scaling("scaling", grid, data["prior_scaling"]),
            pj.Shear("shear", grid, data["prior_shear"]),
            pj.LaplacianField(
                "local", grid, data["prior_local"], data["prior_reach"], smoothing=data["prior_smoothing"]
            ),
        )
        expected = deformation.warp(data["template"], data["placement"])
        sensor = {name: data[name] for name in (*_LIKE_CONTRAST, "mask")}
        pj.ContrastSensor("image", grid, expected, **sensor, observed=data["patient"])
        # A matched landmark cannot be met more closely than the nodes of a coarse scale are spaced.
        matched = deformation(data["patient_landmarks"])
        pm.Normal("landmarks", matched, _LANDMARK_ERROR * grid.scale, observed=data["matches"])
    return model
