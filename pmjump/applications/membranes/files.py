"""`train_membranes` and `trace` on files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pmjump.applications.membranes.trace import MembraneModel, trace, train_membranes
from pmjump.applications.micrographs.files import labelled_images, unfinished_model
from pmjump.applications.micrographs.intensity import checked
from pmjump.applications.micrographs.pictures import write_membrane_overlay
from pmjump.applications.running.jobs import Job, run_jobs
from pmjump.applications.running.progress import Progress, silent
from pmjump.applications.running.workers import Workers
from pmjump.io.annotations import labels_for
from pmjump.io.folders import named_images
from pmjump.io.images import Choice, Image, read_image, write_tiff
from pmjump.io.record import RunFolder, digest_of_arrays


def train_membrane_folder(
    folder: Path, out: Path, *, choice: Choice, overwrite: bool, **options: Any
) -> tuple[list[Path], list[Path]]:
    """Returns the images used, and those passed over for having no mask."""
    labelled, unlabelled = labelled_images(folder, "membranes", out, overwrite)
    opened = {path: read_image(path, choice) for path in labelled}
    images = [image.pixels for image in opened.values()]
    masks = [labels_for(image, labelled[path], choice.plane) for path, image in opened.items()]
    checkpoint = unfinished_model(out)
    train_membranes(images, masks, names=list(map(str, labelled)), checkpoint=checkpoint.folder, **options).save(out)
    checkpoint.clear()
    return list(labelled), unlabelled


def _trace_file(
    folder: RunFolder, name: str, image: Image, digest: str, model: MembraneModel, settings: Any, **how: Any
) -> None:
    result = trace(image.pixels, model, seed=settings["seed"], checkpoint=folder.checkpoint().folder, **how)
    length = result.lengths.mean()
    note = f"{length * image.pixel_size:.4g} um" if image.pixel_size else f"{length:.0f} pixels"
    with folder.writing(digest, settings, notes=[f"{note} of membrane"]) as file:
        write_tiff(file("lines.tif"), result.centre_lines * np.uint8(255), image.pixel_size)
        write_tiff(file("probability.tif"), result.probability.astype(np.float32), image.pixel_size)
        write_membrane_overlay(file("overlay.png"), image.pixels, result, name, image.pixel_size)


@dataclass(frozen=True)
class MembraneBatch:
    """Images, or folders of them, to trace with one model."""

    inputs: Sequence[Path]
    out: Path
    model: MembraneModel
    choice: Choice
    seed: int = 0
    overwrite: bool = False

    def _folder(self, name: str) -> RunFolder:
        place = (self.out / name).absolute()
        return RunFolder(place.parent, ("lines", "probability", "overlay"), self.overwrite, f"{place.name}_centre_")

    def _job(self, name: str, path: Path) -> Job | None:
        """None if the results are there already."""
        image = read_image(path, self.choice)
        folder = self._folder(name)
        digest = digest_of_arrays([checked(image.pixels, self.model.network.channels, str(path))])
        settings = {"model": self.model.digest, "seed": self.seed, "pixel_size": image.pixel_size}
        if folder.is_finished(digest, settings):
            return None
        folder.require_room(digest, [path])
        return Job(partial(_trace_file, folder, name, image, digest, self.model, settings))

    def run(self, workers: Workers, progress: Progress = silent) -> Iterator[tuple[str, str | Exception]]:
        """Yield each image's name, and the length of its membranes or what went wrong with it."""
        for name, outcome in run_jobs(named_images(self.inputs), self._job, workers, progress):
            yield name, outcome if isinstance(outcome, Exception) else self._folder(name).record()["notes"][0] + outcome
