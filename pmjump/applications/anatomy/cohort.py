"""`register` on files, for one patient or many."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmjump.applications.anatomy.overview import write_overview
from pmjump.applications.anatomy.register import checked_pairs, register
from pmjump.applications.anatomy.registration import Registration
from pmjump.applications.running.jobs import Job, run_jobs
from pmjump.applications.running.progress import Progress, silent
from pmjump.applications.running.workers import Workers
from pmjump.io.folders import output_names
from pmjump.io.landmarks import AXES, read_landmarks
from pmjump.io.netcdf import write_tree
from pmjump.io.record import RunFolder, digest_of_arrays
from pmjump.io.scans import Scan, read_scan
from pmjump.io.shared_table import SharedTable
from pmjump.io.tables import require_columns, write_table

_STEMS = (
    *("displacement", "inverse_displacement", "warped", "labels", "landmarks", "probabilities", "uncertainty"),
    *("jacobian", "abnormality", "overview", "posterior", "route", "volumes"),
)
# Above this many voxels, digits that mean nothing are dropped, so that the files compress.
_LARGE = 2**22


def _rounded(values: NDArray, step: float) -> NDArray:
    step = 2.0 ** np.floor(np.log2(step))
    return np.rint(values / np.float32(step)) * np.float32(step) if values[0].size > _LARGE else values


def _alike(path: Path, scan: Scan, is_labels: bool = False) -> NDArray:
    """The pixels of a file that must lie on the grid of `scan`."""
    other = read_scan(path, is_labels)
    shapes = other.pixels.shape[1:], scan.pixels.shape[1:]
    if shapes[0] != shapes[1]:
        raise ValueError(f"{path} has shape {shapes[0]}, but its image {shapes[1]}. Resample it onto that grid.")
    if other.is_nifti and scan.is_nifti and not np.allclose(other.world, scan.world, atol=1e-3):
        raise ValueError(f"{path} is not on the grid of its image: their affines differ. Resample it onto that grid.")
    if is_labels and len(other.pixels) > 1:
        raise ValueError(f"{path} has {len(other.pixels)} channels. Save it as one channel of whole numbers.")
    return other.pixels[0] if is_labels else other.pixels


def _require_one_world(template: Scan, patient: Scan) -> None:
    """Where only one file says how it lies, a guess could swap left and right, or be a thousand times too large."""
    if template.is_nifti == patient.is_nifti and template.is_placed != patient.is_placed:
        lacking = "patient" if template.is_placed else "template"
        what = "orientation" if patient.is_nifti else "pixel size"
        raise ValueError(f"The {lacking}'s file states no {what}, but the other does. Save both with one, or neither.")


@dataclass(frozen=True)
class Cohort:
    """`strata` are (template, labels) files. Each of `channels` is one more file for the template and the patient."""

    strata: Sequence[tuple[Path, Path | None]]
    patients: Sequence[Path]
    out: Path
    landmarks: Path | None = None
    patient_landmarks: Path | None = None
    mask: Path | None = None
    channels: Sequence[Sequence[Path]] = ()
    ignore_origin: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        if len(self.patients) > 1 and (self.patient_landmarks or self.mask or self.channels):
            raise ValueError("--patient-landmarks, --mask and --with-channel belong to one patient. Give only one.")
        if len(self.strata) > 1 and (self.landmarks or self.channels):
            raise ValueError("--landmarks and --with-channel belong to one template. Leave out --stratum.")

    @cached_property
    def _templates(self) -> list[Scan]:
        return [read_scan(template) for template, _ in self.strata]

    @cached_property
    def _volumes(self) -> SharedTable:
        return SharedTable(self.out / "volumes.csv", "patient", self.overwrite)

    def _arguments(self, patient: Scan) -> dict[str, Any]:
        def stacked(scan: Scan, side: int) -> NDArray:
            return np.concatenate([scan.pixels, *(_alike(files[side], scan) for files in self.channels)])

        templates = self._templates
        ndim = patient.pixels.ndim - 1
        labels = [file and _alike(file, scan, True) for scan, (_, file) in zip(templates, self.strata, strict=True)]
        return {
            "template": [stacked(scan, 0) for scan in templates],
            "patient": stacked(patient, 1),
            "labels": labels,
            "landmarks": [self.landmarks and read_landmarks(self.landmarks, ndim)] * len(templates),
            "patient_landmarks": self.patient_landmarks and read_landmarks(self.patient_landmarks, ndim),
            "mask": self.mask and _alike(self.mask, patient, True),
            "template_affine": [scan.affine for scan in templates],
            "patient_affine": patient.affine,
        }

    def _job(self, name: str, path: Path, settings: dict[str, Any]) -> Job | None:
        """None if the results are there already."""
        patient = read_scan(path)
        arguments = self._arguments(patient)
        digest = digest_of_arrays(
            x for given in arguments.values() for x in (given if isinstance(given, list) else [given])
        )
        arguments |= {"channel_axis": 0, "ignore_origin": self.ignore_origin}
        try:
            for template in self._templates:
                _require_one_world(template, patient)
            checked_pairs(**arguments)
        except ValueError as error:
            raise ValueError(f"{self.strata[0][0]} onto {path}: {error}") from error
        folder = self._folder(name)
        extras = (self.landmarks, self.patient_landmarks, self.mask)
        files = [file for group in (*self.strata, self.patients, extras, *self.channels) for file in group if file]
        if folder.is_finished(digest, settings):
            return None
        folder.require_room(digest, files)
        if len(self.patients) > 1:
            self._volumes.require_room(name)
        templates = [(file.name, scan) for (file, _), scan in zip(self.strata, self._templates, strict=True)]
        return Job(partial(_register_file, folder, name, digest, arguments, settings, patient, templates))

    def _folder(self, name: str) -> RunFolder:
        return RunFolder((self.out / name if len(self.patients) > 1 else self.out).absolute(), _STEMS, self.overwrite)

    def run(
        self, workers: Workers, progress: Progress = silent, **settings: Any
    ) -> Iterator[tuple[str, str | Exception]]:
        """Yield each patient's name, and lines about the result or what went wrong."""
        paths = list({path.absolute(): path for path in self.patients}.values())
        names = output_names(paths)
        if len(self.patients) > 1:
            require_columns(self.out / "volumes.csv", ("patient", "label", "volume"))
        named = dict(zip(names, paths, strict=True))
        prepare = partial(self._job, settings=settings)
        with self._volumes as table:
            for name, outcome in run_jobs(named, prepare, workers, progress):
                if isinstance(outcome, Exception):
                    yield name, outcome
                    continue
                folder = self._folder(name)
                if len(self.patients) > 1 and folder.file("volumes.csv").exists():
                    table.put(name, pd.read_csv(folder.file("volumes.csv")).drop(columns="patient"))
                headline, *notes = folder.record()["notes"]
                yield from ((name, line) for line in (headline + outcome, *notes))


def _register_file(
    folder: RunFolder,
    name: str,
    digest: str,
    arguments: Any,
    settings: Any,
    patient: Scan,
    templates: Any,
    progress: Progress = silent,
) -> None:
    result = register(**arguments, **settings, checkpoint=folder.checkpoint().folder, progress=progress)
    progress("writing", 1.0)
    chosen, template = templates[result.template]
    error = ""
    if result.spread:
        typical = np.median(result.uncertainty[result.fit.original.patient.foreground])
        error = f", to within about {typical:.2g} {_unit(patient)} at a typical point of the anatomy"
    with folder.writing(digest, settings, notes=[f"matched by {chosen}{error}", *result.notes]) as file:
        _write(file, result, name, patient, template)
        if result.spread:
            write_tree(file("posterior.nc"), result.posterior, settings)


def _unit(scan: Scan) -> str:
    return "mm" if scan.pixel_size or scan.is_nifti else "pixels"


def _write(file: Any, result: Registration, name: str, patient: Scan, template: Scan) -> None:
    def image(stem: str, values: NDArray) -> None:
        patient.write_like(file(stem + patient.suffix_for(values.dtype, len(values))), values)

    voxel = result.fit.original.patient.spacing.min()
    patient.write_displacement(file("displacement.nii.gz"), _rounded(result.world_displacement(), voxel / 512))
    template.write_displacement(
        file("inverse_displacement.nii.gz"), _rounded(result.world_displacement(True), voxel / 64)
    )
    kind = template.pixels.dtype
    if patient.suffix_for(kind, len(result.warped)) == ".png" or (kind.kind in "iu" and result.warped[0].size > _LARGE):
        image("warped", np.rint(result.warped).astype(kind))
    else:
        image("warped", result.warped)
    image("jacobian", _rounded(result.jacobian[None], 1 / 512))
    image("abnormality", _rounded(result.abnormality[None], 1 / 512))
    write_table(file("route.csv"), result.route)
    if result.labels is not None and result.volumes is not None:
        image("labels", result.labels[None])
        table = result.volumes.assign(patient=name, unit=_unit(patient).removesuffix("s"))
        write_table(file("volumes.csv"), table[["patient", *result.volumes.columns, "unit"]])
    if result.landmarks is not None:
        write_table(file("landmarks.csv"), pd.DataFrame(result.landmarks, columns=AXES[len(result.positions)]))
    if result.spread:
        image("uncertainty", _rounded(result.uncertainty[None], voxel / 256))
        if result.volumes is not None:
            labels = result.volumes["label"]
            patient.write_shares(file("probabilities.nii.gz"), len(labels), map(result.probability, labels))
    write_overview(file("overview.png"), result, name, _unit(patient))
