"""A template and a patient, in the model's terms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pmjump.applications.anatomy.maps import transformed
from pmjump.applications.anatomy.subject import Subject
from pmjump.distributions.deformations import Lattice

# Chosen by hand: far more than the search can scale an image by, and far less than a wrong unit does.
_MOST_WIDTH_RATIO = 20


@dataclass(frozen=True)
class Pair:
    """The model measures lengths in units in which a patient's voxel has volume 1."""

    template: Subject
    patient: Subject

    def __post_init__(self) -> None:
        template = self.template
        patient = self.patient
        if len(template.shape) != len(patient.shape):
            raise ValueError(
                f"The template is {len(template.shape)}-D, with shape {template.shape}, but the patient is "
                f"{len(patient.shape)}-D, with shape {patient.shape}. Their dimensions must match."
            )
        if len(template.image) != len(patient.image):
            raise ValueError(
                f"The template has {len(template.image)} channels, but the patient has {len(patient.image)}. "
                "Give both the same channels."
            )
        if patient.landmarks is not None and getattr(template.landmarks, "shape", None) != patient.landmarks.shape:
            raise ValueError("The patient's landmarks need as many of the template's, in the same order, to match.")
        if max(template.width, patient.width) > _MOST_WIDTH_RATIO * min(template.width, patient.width):
            raise ValueError(
                f"The template is {template.width:.4g} wide, but the patient {patient.width:.4g}. "
                "Check that both state their pixels' size, and in the right unit."
            )

    def require_overlap(self) -> None:
        low, high = self.template.bounds(np.linalg.inv(self.patient.affine) @ self.template.affine)
        if (high <= -0.5).any() or (low >= np.array(self.patient.shape) - 0.5).any():
            places = [subject.bounds(subject.affine).round(1).tolist() for subject in (self.template, self.patient)]
            raise ValueError(
                f"The images do not overlap in space: the template spans {places[0]} and the patient {places[1]}. "
                "Check their origins and units, or pass --ignore-origin (ignore_origin=True)."
            )

    @property
    def unit(self) -> float:
        """The model's, in the world."""
        return float(np.exp(np.log(self.patient.spacing).mean()))

    @property
    def lattice(self) -> Lattice:
        return Lattice.of(self.patient.shape, self.patient.spacing / self.unit)

    @cached_property
    def placement(self) -> NDArray:
        """From the model's coordinates to the template's indices."""
        to_indices = np.diag([*(1 / np.array(self.lattice.spacing)), 1])
        return np.linalg.inv(self.template.affine) @ self.patient.affine @ to_indices

    def in_model(self, template_indices: NDArray) -> NDArray:
        return transformed(np.linalg.inv(self.placement), template_indices)
