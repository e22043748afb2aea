"""PNG, JPEG and BMP."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageSequence

from pmjump.io.formats.colours import from_palette, labels_from_palette
from pmjump.io.formats.orientation import UPRIGHT, orientation_of
from pmjump.io.formats.stored import Stored, require_size


@contextmanager
def _own_size_limit() -> Iterator[None]:
    """Pillow's limit is below ours, and belongs to the whole process."""
    limit = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = None
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def _pixels(path: Path, picture: ImageFile.ImageFile) -> NDArray:
    if picture.format == "PNG" and ";16" in str(picture.tile[0].args) and len(picture.getbands()) > 1:
        # Pillow would keep 8 bits of each channel.
        return imagecodecs.png_decode(path.read_bytes())
    return np.atleast_3d(np.asarray(picture.convert("RGB") if picture.mode == "CMYK" else picture))


def read_picture(path: Path) -> Stored:
    with _own_size_limit(), Image.open(path) as picture:
        # A JPEG's further frames are previews.
        frames = 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)
        require_size((picture.height, picture.width) if frames == 1 else (frames, picture.height, picture.width))
        has_exif = "exif" in picture.info
        orientation = orientation_of(picture.getexif().get(ExifTags.Base.Orientation)) if has_exif else UPRIGHT
        has_alpha = "A" in picture.getbands()
        if frames == 1:
            pixels = _pixels(path, picture)[None]
        else:
            pixels = np.stack([np.atleast_3d(np.asarray(frame)) for frame in ImageSequence.Iterator(picture)])
        if picture.mode != "P":
            return Stored(pixels, "TYXS", orientation=orientation, has_alpha=has_alpha)
        picture.apply_transparency()
        palette = np.array(picture.getpalette("RGBA"), np.uint8).reshape(-1, 4)
        has_alpha = picture.has_transparency_data
        palette = palette if has_alpha else palette[:, :3]
        return Stored(
            pixels,
            "TYXS",
            orientation=orientation,
            as_picture=partial(from_palette, palette),
            as_labels=partial(labels_from_palette, palette),
            has_alpha=has_alpha,
        )
