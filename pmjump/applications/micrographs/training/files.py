"""`train` on a folder of labelled images."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from pmjump.applications.micrographs.trained import MicrographModel
from pmjump.applications.micrographs.training.train import TextureKind, train
from pmjump.applications.running.progress import Progress
from pmjump.io.annotations import classes_for, labels_for, probability_for
from pmjump.io.checkpoint import UNFINISHED, Checkpoint
from pmjump.io.folders import Companions, images_in, without_companions
from pmjump.io.images import Choice, read_image
from pmjump.io.locks import claimed


class TrainOptions(TypedDict, total=False):
    """Arguments of both `train` and `train_membranes`."""

    seed: int
    steps: int
    progress: Progress


class TrainingFolder:
    """`labelled` maps each image that has a file NAME_role to that file, and `unlabelled` lists the others."""

    def __init__(self, folder: Path, role: str) -> None:
        self.companions = Companions()
        found = {path: self.companions.find(path, role) for path in without_companions(images_in(folder))}
        self.labelled = {path: labels for path, labels in found.items() if labels}
        self.unlabelled = [path for path in found if path not in self.labelled]
        if not self.labelled:
            raise FileNotFoundError(
                f"{folder} holds no image NAME.png or NAME.tif with a file NAME_{role}.* beside it."
            )


@contextmanager
def writing_model(out: Path, overwrite: bool) -> Iterator[Path]:
    """Keep other commands from the model file `out`, and yield a folder for the work in progress."""
    with claimed(out.absolute()):
        if out.is_dir() or (out.exists() and not overwrite):
            raise FileExistsError(f"{out} exists. Choose another file name for the model, or pass --overwrite.")
        work = Checkpoint(out.with_name(f"{UNFINISHED}-{out.name}"))
        yield work.folder
        work.clear()


def train_on_files(
    folder: TrainingFolder,
    out: Path,
    choice: Choice,
    options: TrainOptions,
    *,
    texture: TextureKind,
    pixel_size: float | None = None,
    overwrite: bool = False,
) -> MicrographModel:
    with writing_model(out, overwrite) as work:
        images = {path: read_image(path, choice) for path in folder.labelled}
        companions = folder.companions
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
            [labels_for(images[path], folder.labelled[path], choice.plane) for path in images],
            texture=texture,
            probabilities=probabilities,
            classes=classes,
            pixel_size=[pixel_size or image.pixel_size for image in images.values()],
            names=[str(path) for path in images],
            checkpoint=work,
            **options,
        )
        model.save(out)
    return model
