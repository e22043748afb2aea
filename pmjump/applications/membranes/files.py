"""`train_membranes` and `trace` on files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from pmjump.applications.membranes.pictures import write_membrane_overlay
from pmjump.applications.membranes.trace import trace
from pmjump.applications.membranes.train import train_membranes
from pmjump.applications.membranes.trained import MembraneModel
from pmjump.applications.micrographs.intensity import checked
from pmjump.applications.micrographs.training.files import TrainingFolder, TrainOptions, writing_model
from pmjump.applications.running.batch import Job, Summary
from pmjump.applications.running.progress import Progress
from pmjump.applications.running.workers import Workers
from pmjump.io.annotations import labels_for
from pmjump.io.digests import digest_of_arrays
from pmjump.io.images import Choice, Image, read_image, write_tiff
from pmjump.io.results import Record, ResultFolder


def train_membranes_on_files(
    folder: TrainingFolder, out: Path, choice: Choice, options: TrainOptions, *, overwrite: bool = False
) -> None:
    with writing_model(out, overwrite) as work:
        images = {path: read_image(path, choice) for path in folder.labelled}
        model = train_membranes(
            [image.pixels for image in images.values()],
            [labels_for(images[path], folder.labelled[path], choice.plane) for path in images],
            names=[str(path) for path in images],
            checkpoint=work,
            **options,
        )
        model.save(out)


@dataclass(frozen=True)
class TraceFiles:
    """The command `trace`."""

    out: Path
    model: MembraneModel
    choice: Choice
    seed: int = 0
    overwrite: bool = False
    tables: ClassVar[Mapping[str, Sequence[str]]] = {}

    def job(self, name: str, path: Path) -> Job:
        image = read_image(path, self.choice)
        place = (self.out / name).absolute()
        results = ResultFolder(
            place.parent,
            ("lines.tif", "probability.tif", "overlay.png"),
            digest_of_arrays([checked(image.pixels, self.model.network.channels, str(path))]),
            {"model": self.model.digest, "seed": self.seed, "pixel_size": image.pixel_size},
            prefix=f"{place.name}_centre_",
            sources=[path],
            overwrite=self.overwrite,
        )
        return Job(results, partial(self._trace, name, image))

    def _trace(self, name: str, image: Image, results: ResultFolder, progress: Progress, _: Workers | None) -> None:
        result = trace(
            image.pixels, self.model, seed=self.seed, checkpoint=results.checkpoint.folder, progress=progress
        )
        length = result.lengths.mean()
        amount = f"{length * image.pixel_size:.4g} um" if image.pixel_size else f"{length:.0f} pixels"
        with results.writing([f"{amount} of membrane"]) as place:
            write_tiff(place("lines.tif"), np.where(result.centre_lines, np.uint8(255), 0), image.pixel_size)
            write_tiff(place("probability.tif"), result.probability.astype(np.float32), image.pixel_size)
            write_membrane_overlay(place("overlay.png"), image.pixels, result, name, image.pixel_size)

    def summary(self, results: ResultFolder, record: Record) -> Summary:
        return Summary(record.notes)
