"""`train` and `segment` on files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pmjump.applications.micrographs.intensity import channels_of, checked, checked_map
from pmjump.applications.micrographs.model import MicrographModel
from pmjump.applications.micrographs.results import ResultFolder
from pmjump.applications.micrographs.segment import Segmentation, segment
from pmjump.applications.micrographs.train import train
from pmjump.applications.progress import Progress, silent
from pmjump.io.folders import companion, images_in, named_images, required_companion, without_companions
from pmjump.io.images import Image, read_classes, read_image, read_labels, read_probability


def labelled_images(folder: Path, role: str, out: Path, overwrite: bool) -> tuple[dict[Path, Path], list[Path]]:
    """The images that have a file NAME_role, and those that have none, once the model is known to have a place."""
    if out.is_dir() or (out.exists() and not overwrite):
        raise FileExistsError(f"{out} exists. Choose another file name for the model, or pass --overwrite.")
    found = {path: companion(path, role) for path in without_companions(images_in(folder))}
    if not any(found.values()):
        raise FileNotFoundError(f"{folder} holds no image NAME.png or NAME.tif with a file NAME_{role}.* beside it.")
    out.parent.mkdir(parents=True, exist_ok=True)
    return {path: labels for path, labels in found.items() if labels}, [path for path in found if not found[path]]


def train_folder(
    folder: Path,
    out: Path,
    *,
    texture: Any,
    channel: int | None = None,
    pixel_size: float | None = None,
    overwrite: bool = False,
    **options: Any,
) -> tuple[MicrographModel, list[Path], list[Path]]:
    """Returns the model, the images used, and those passed over for having no labels."""
    labelled, unlabelled = labelled_images(folder, "labels", out, overwrite)
    images = [read_image(path, channel) for path in labelled]
    has_classes = any(companion(path, "classes") for path in labelled)
    model = train(
        [image.pixels for image in images],
        [read_labels(path) for path in labelled.values()],
        texture=texture,
        probabilities=[_map_beside(path) for path in labelled] if texture == "given" else None,
        classes=[read_classes(required_companion(path, "classes")) for path in labelled] if has_classes else None,
        pixel_size=[image.pixel_size if pixel_size is None else pixel_size for image in images],
        names=[str(path) for path in labelled],
        **options,
    )
    model.save(out)
    return model, list(labelled), unlabelled


def _map_beside(image: Path) -> NDArray:
    return read_probability(required_companion(image, "prob"))


@dataclass(frozen=True)
class Batch:
    """Images, or folders of them, to segment with one model."""

    inputs: Sequence[Path]
    out: ResultFolder
    model: MicrographModel | None = None
    channel: int | None = None
    pixel_size: float | None = None
    animate: bool = False

    def _read(self, path: Path) -> tuple[Image, NDArray | None]:
        image, model = read_image(path, self.channel), self.model
        is_given = model is not None and model.kind == "given"
        checked(
            image.pixels, channels_of(image.pixels) if model is None or is_given else model.texture.channels, str(path)
        )
        return image, checked_map(_map_beside(path), image.pixels.shape, f"The map of {path}") if is_given else None

    def run(self, progress: Progress = silent, **options: Any) -> Iterator[tuple[str, Segmentation]]:
        """Check every input first, so that a long run does not end on a bad one."""
        paths = named_images(self.inputs)
        for name, path in paths.items():
            self.out.require_room(name, self._read(path)[0].pixels)
        for done, (name, path) in enumerate(paths.items()):
            image, probability = self._read(path)
            size = image.pixel_size if self.pixel_size is None else self.pixel_size

            def overall(stage: str, share: float, done: int = done) -> None:
                progress(stage, (done + share) / len(paths))

            result = segment(
                image.pixels, self.model, probability=probability, pixel_size=size, progress=overall, **options
            )
            self.out.write(name, image.pixels, result, size, self.animate)
            yield name, result
