"""`train_membranes` and `trace` on files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pmjump.applications.micrographs.batch import labelled_images
from pmjump.applications.micrographs.intensity import checked
from pmjump.applications.micrographs.membranes import MembraneModel, Membranes, trace, train_membranes
from pmjump.applications.micrographs.pictures import write_membrane_overlay
from pmjump.io.atomic import replacing
from pmjump.io.folders import named_images
from pmjump.io.images import Choice, read_image, read_labels, write_tiff

_ENDINGS = ("_centre_lines.tif", "_centre_probability.tif", "_centre_overlay.png")


def train_membrane_folder(
    folder: Path, out: Path, *, choice: Choice, overwrite: bool, **options: Any
) -> tuple[list[Path], list[Path]]:
    """Returns the images used, and those passed over for having no mask."""
    labelled, unlabelled = labelled_images(folder, "membranes", out, overwrite)
    images, masks = [read_image(path, choice).pixels for path in labelled], list(map(read_labels, labelled.values()))
    train_membranes(images, masks, names=list(map(str, labelled)), **options).save(out)
    return list(labelled), unlabelled


def trace_files(
    inputs: Sequence[Path], out: Path, model: MembraneModel, *, choice: Choice, overwrite: bool, **options: Any
) -> Iterator[tuple[str, Membranes]]:
    paths = named_images(inputs)
    for name, path in paths.items():
        checked(read_image(path, choice).pixels, model.network.channels, str(path))
        if not overwrite and any((out / f"{name}{ending}").exists() for ending in _ENDINGS):
            raise FileExistsError(f"{out} holds centre lines of {name}. Choose another folder, or pass --overwrite.")
    for name, path in paths.items():
        image, (lines, shares, overlay) = read_image(path, choice), (out / f"{name}{ending}" for ending in _ENDINGS)
        result = trace(image.pixels, model, **options)
        with replacing(lines) as new_lines, replacing(shares) as new_shares, replacing(overlay) as new_overlay:
            write_tiff(new_lines, result.centre_lines * np.uint8(255), image.pixel_size)
            write_tiff(new_shares, result.probability.astype(np.float32), image.pixel_size)
            write_membrane_overlay(new_overlay, image.pixels, result, name)
        yield name, result
