"""`train` and `segment` on files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pmjump.applications.micrographs.results import ResultFolder, Tables
from pmjump.applications.micrographs.segment import checked_lazily, segment
from pmjump.applications.micrographs.survey import is_large
from pmjump.applications.micrographs.trained import MicrographModel
from pmjump.applications.micrographs.training.train import train
from pmjump.applications.running.jobs import Job, run_jobs
from pmjump.applications.running.progress import Progress, silent
from pmjump.applications.running.workers import Workers
from pmjump.io.annotations import classes_for, labels_for, probability_for
from pmjump.io.checkpoint import Checkpoint
from pmjump.io.folders import Companions, images_in, named_images, without_companions
from pmjump.io.formats.orientation import UPRIGHT
from pmjump.io.images import Choice, Image, read_image
from pmjump.io.record import UNFINISHED, digest_of_arrays


def labelled_images(folder: Path, role: str, out: Path, overwrite: bool) -> tuple[dict[Path, Path], list[Path]]:
    """The images that have a file NAME_role, and those that have none, once the model is known to have a place."""
    if out.is_dir() or (out.exists() and not overwrite):
        raise FileExistsError(f"{out} exists. Choose another file name for the model, or pass --overwrite.")
    companions = Companions()
    found = {path: companions.find(path, role) for path in without_companions(images_in(folder))}
    if not any(found.values()):
        raise FileNotFoundError(f"{folder} holds no image NAME.png or NAME.tif with a file NAME_{role}.* beside it.")
    out.parent.mkdir(parents=True, exist_ok=True)
    return {path: labels for path, labels in found.items() if labels}, [path for path in found if not found[path]]


def unfinished_model(out: Path) -> Checkpoint:
    return Checkpoint(out.with_name(f"{UNFINISHED}-{out.name}"))


def train_folder(
    folder: Path,
    out: Path,
    *,
    texture: Any,
    choice: Choice,
    pixel_size: float | None = None,
    overwrite: bool = False,
    **options: Any,
) -> tuple[MicrographModel, list[Path], list[Path]]:
    """Returns the model, the images used, and those passed over for having no labels."""
    labelled, unlabelled = labelled_images(folder, "labels", out, overwrite)
    images = {path: read_image(path, choice) for path in labelled}
    companions = Companions()
    probabilities = None
    classes = None
    if texture == "given":
        probabilities = [
            probability_for(images[path], companions.require(path, "prob"), choice.plane) for path in images
        ]
    if any(companions.find(path, "classes") for path in images):
        classes = [classes_for(images[path], companions.require(path, "classes"), choice.plane) for path in images]
    model = train(
        [image.pixels for image in images.values()],
        [labels_for(images[path], labelled[path], choice.plane) for path in images],
        texture=texture,
        probabilities=probabilities,
        classes=classes,
        pixel_size=[image.pixel_size if pixel_size is None else pixel_size for image in images.values()],
        names=[str(path) for path in labelled],
        checkpoint=unfinished_model(out).folder,
        **options,
    )
    model.save(out)
    unfinished_model(out).clear()
    return model, list(labelled), unlabelled


def _segment_file(
    out: ResultFolder, name: str, image: Image, given: Any, model: Any, settings: Any, **how: Any
) -> None:
    recorded_only = ("model", "map", "animate", "imagej_orientation")
    options = {key: value for key, value in settings.items() if key not in recorded_only}
    result = segment(image.pixels, model, probability=given, checkpoint=out.checkpoint(name).folder, **options, **how)
    out.write(name, image.pixels, result, settings)


@dataclass(frozen=True)
class Batch:
    """Images, or folders of them, to segment with one model. `options` are those of `segment`, and `animate`."""

    inputs: Sequence[Path]
    out: ResultFolder
    model: MicrographModel | None
    choice: Choice
    options: Mapping[str, Any]
    companions: Companions = field(default_factory=Companions)

    def _job(self, tables: Tables, name: str, path: Path) -> Job | None:
        """None if the results are there already."""
        image = read_image(path, self.choice)
        model = self.model
        given = None
        if model is not None and model.kind == "given":
            given = probability_for(image, self.companions.require(path, "prob"), self.choice.plane)
        checked_lazily(image.pixels, given, model, str(path))
        settings = {
            **self.options,
            "model": model and model.digest,
            "map": None if given is None else digest_of_arrays([given]),
        }
        settings["pixel_size"] = settings.get("pixel_size") or image.pixel_size
        if image.imagej_orientation != UPRIGHT:
            settings["imagej_orientation"] = image.imagej_orientation
        if self.out.is_finished(name, image.pixels, settings):
            return None
        self.out.require_room(name, image.pixels)
        tables.require_room(name)
        return Job(partial(_segment_file, self.out, name, image, given, model, settings), is_large(image.pixels.shape))

    def run(self, workers: Workers, progress: Progress = silent) -> Iterator[tuple[str, str | Exception]]:
        """Yield each image's name, and its headline or what went wrong with it."""
        paths = named_images(self.inputs)
        with Tables(self.out) as tables:
            for name, outcome in run_jobs(paths, partial(self._job, tables), workers, progress):
                yield name, outcome if isinstance(outcome, Exception) else tables.enter(name) + outcome
