"""`register` on files, for one patient or many."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmjump.applications.anatomy.pictures import write_overview
from pmjump.applications.anatomy.register import checked_pairs, register
from pmjump.applications.anatomy.registration import Registration
from pmjump.applications.running.batch import Job, Summary
from pmjump.applications.running.progress import Progress
from pmjump.applications.running.workers import Workers
from pmjump.io.digests import digest_of_arrays
from pmjump.io.folders import output_names
from pmjump.io.landmarks import Landmarks, read_landmarks
from pmjump.io.netcdf import write_tree
from pmjump.io.results import Placer, Record, ResultFolder
from pmjump.io.scans import Scan, read_scan, require_one_world
from pmjump.io.tables import write_table
from pmjump.steppers import Backend

_VOLUMES = "volumes.csv"
_RESULTS = (
    *("displacement.nii.gz", "inverse_displacement.nii.gz", "probabilities.nii.gz", "posterior.nc", "overview.png"),
    *("warped.*", "labels.*", "uncertainty.*", "jacobian.*", "abnormality.*", "landmarks.csv", "route.csv", _VOLUMES),
)
# Above this many voxels, digits that mean nothing are dropped, so that the files compress.
_LARGE = 2**22


class Stratum(NamedTuple):
    template: Path
    labels: Path | None = None


class Channel(NamedTuple):
    """One more file for each image."""

    template: Path
    patient: Path


class _Arrays(TypedDict):
    """Arguments of `register`."""

    template: list[NDArray]
    patient: NDArray
    labels: list[NDArray | None]
    landmarks: list[NDArray | None]
    patient_landmarks: NDArray | None
    mask: NDArray | None
    template_affine: list[NDArray]
    patient_affine: NDArray


def _digest(arrays: _Arrays) -> str:
    images = (*arrays["template"], arrays["patient"], *arrays["labels"])
    data = (*arrays["landmarks"], arrays["patient_landmarks"], arrays["mask"])
    return digest_of_arrays([*images, *data, *arrays["template_affine"], arrays["patient_affine"]])


def _on_grid_of(scan: Scan, path: Path, is_labels: bool = False) -> NDArray:
    """The pixels of a file that must lie on the grid of `scan`."""
    other = read_scan(path, is_labels)
    shape = other.pixels.shape[1:]
    if shape != scan.pixels.shape[1:]:
        raise ValueError(
            f"{path} has shape {shape}, but its image {scan.pixels.shape[1:]}. Resample it onto that grid."
        )
    if not other.shares_grid(scan):
        raise ValueError(f"{path} is not on the grid of its image: their affines differ. Resample it onto that grid.")
    if is_labels and len(other.pixels) > 1:
        raise ValueError(f"{path} has {len(other.pixels)} channels. Save it as one channel of whole numbers.")
    return other.pixels[0] if is_labels else other.pixels


def _with_channels(scan: Scan, paths: Sequence[Path]) -> NDArray:
    return np.concatenate([scan.pixels, *(_on_grid_of(scan, path) for path in paths)])


@dataclass(frozen=True)
class RegisterFiles:
    """The command `register`. With several patients, each gets a folder of its own."""

    strata: Sequence[Stratum]
    patients: Sequence[Path]
    out: Path
    landmarks: Path | None = None
    patient_landmarks: Path | None = None
    mask: Path | None = None
    channels: Sequence[Channel] = ()
    ignore_origin: bool = False
    draws: int | None = None
    seed: int = 0
    backend: Backend = "numba"
    overwrite: bool = False

    def __post_init__(self) -> None:
        if len(self.patients) > 1 and (self.patient_landmarks or self.mask or self.channels):
            raise ValueError("--patient-landmarks, --mask and --with-channel belong to one patient. Give only one.")
        if len(self.strata) > 1 and (self.landmarks or self.channels):
            raise ValueError("--landmarks and --with-channel belong to one template. Leave out --stratum.")

    @property
    def named_patients(self) -> dict[str, Path]:
        paths = list({path.absolute(): path for path in self.patients}.values())
        return dict(zip(output_names(paths), paths, strict=True))

    @property
    def tables(self) -> Mapping[str, Sequence[str]]:
        return {_VOLUMES: ("patient", "label", "volume")} if len(self.patients) > 1 else {}

    @cached_property
    def _templates(self) -> list[Scan]:
        return [read_scan(stratum.template) for stratum in self.strata]

    @cached_property
    def _landmarks(self) -> Landmarks | None:
        return read_landmarks(self.landmarks, self._templates[0].ndim) if self.landmarks else None

    def _arrays(self, patient: Scan) -> _Arrays:
        templates = self._templates
        matches = read_landmarks(self.patient_landmarks, patient.ndim) if self.patient_landmarks else None
        if matches and self._landmarks:
            matches = matches.in_order_of(self._landmarks)
        return {
            "template": [_with_channels(scan, [channel.template for channel in self.channels]) for scan in templates],
            "patient": _with_channels(patient, [channel.patient for channel in self.channels]),
            "labels": [
                _on_grid_of(scan, stratum.labels, is_labels=True) if stratum.labels else None
                for scan, stratum in zip(templates, self.strata, strict=True)
            ],
            "landmarks": [self._landmarks.points if self._landmarks else None] * len(templates),
            "patient_landmarks": matches.points if matches else None,
            "mask": _on_grid_of(patient, self.mask, is_labels=True) if self.mask else None,
            "template_affine": [scan.affine for scan in templates],
            "patient_affine": patient.affine,
        }

    def job(self, name: str, path: Path) -> Job:
        patient = read_scan(path)
        arrays = self._arrays(patient)
        try:
            for template in self._templates:
                require_one_world(template, patient)
            checked_pairs(**arrays, channel_axis=0, ignore_origin=self.ignore_origin)
        except ValueError as error:
            raise ValueError(f"{self.strata[0].template} onto {path}: {error}") from error
        settings: dict[str, object] = {"draws": self.draws, "seed": self.seed, "backend": self.backend}
        names = self._landmarks.names if self._landmarks else None
        if names:
            settings["landmark_names"] = names
        extras = (self.landmarks, self.patient_landmarks, self.mask)
        results = ResultFolder(
            (self.out / name if len(self.patients) > 1 else self.out).absolute(),
            _RESULTS,
            _digest(arrays),
            settings,
            sources=[file for group in (*self.strata, self.patients, extras, *self.channels) for file in group if file],
            overwrite=self.overwrite,
        )
        return Job(results, partial(self._register, name, patient, arrays))

    def _register(
        self, name: str, patient: Scan, arrays: _Arrays, results: ResultFolder, progress: Progress, _: Workers | None
    ) -> None:
        result = register(
            **arrays,
            channel_axis=0,
            ignore_origin=self.ignore_origin,
            draws=self.draws,
            seed=self.seed,
            backend=self.backend,
            checkpoint=results.checkpoint.folder,
            progress=progress,
        )
        progress("writing", 1.0)
        template = self._templates[result.template]
        unit = "pixels" if template.unit == "pixel" else template.unit
        headline = f"matched by {self.strata[result.template].template.name}"
        if result.draws:
            typical = np.median(result.uncertainty[result.fit.original.patient.foreground])
            headline += f", to within about {typical:.2g} {unit} at a typical point of the anatomy"
        with results.writing([headline, *result.notes]) as place:
            _write_images(place, result, patient, template)
            write_overview(place("overview.png"), result, name, unit)
            write_table(place("route.csv"), result.route)
            if result.volumes is not None:
                table = result.volumes.assign(patient=name, unit=patient.unit)
                write_table(place(_VOLUMES), table[["patient", *result.volumes.columns, "unit"]])
            if self._landmarks and result.landmarks is not None:
                Landmarks(result.landmarks, self._landmarks.names).write(place("landmarks.csv"))
            if result.draws:
                write_tree(place("posterior.nc"), result.posterior, results.settings)

    def summary(self, results: ResultFolder, record: Record) -> Summary:
        if not self.tables or _VOLUMES not in record.files:
            return Summary(record.notes)
        return Summary(record.notes, {_VOLUMES: pd.read_csv(results.file(_VOLUMES)).drop(columns="patient")})


def _rounded(values: NDArray, step: float) -> NDArray:
    """To the power of two below `step`, if the image is large."""
    power = np.float32(2.0 ** np.floor(np.log2(step)))
    return np.rint(values / power) * power if values[0].size > _LARGE else values


def _write_images(place: Placer, result: Registration, patient: Scan, template: Scan) -> None:
    def write(stem: str, values: NDArray) -> None:
        patient.write_like(place(stem + patient.suffix_for(values.dtype, len(values))), values)

    voxel = result.fit.original.patient.spacing.min()
    patient.write_displacement(
        place("displacement.nii.gz"), _rounded(result.world_displacement(), voxel / 512), template
    )
    template.write_displacement(
        place("inverse_displacement.nii.gz"), _rounded(result.world_displacement(inverse=True), voxel / 64), patient
    )
    kind = template.pixels.dtype
    is_png = patient.suffix_for(kind, len(result.warped)) == ".png"
    is_whole = is_png or (kind.kind in "iu" and result.warped[0].size > _LARGE)
    write("warped", np.rint(result.warped).astype(kind) if is_whole else result.warped)
    write("jacobian", _rounded(result.jacobian[None], 1 / 512))
    write("abnormality", _rounded(result.abnormality[None], 1 / 512))
    if result.labels is not None:
        write("labels", result.labels[None])
    if result.draws:
        write("uncertainty", _rounded(result.uncertainty[None], voxel / 256))
    if result.draws and result.volumes is not None:
        labels = result.volumes["label"]
        patient.write_shares(place("probabilities.nii.gz"), len(labels), map(result.probability, labels))
