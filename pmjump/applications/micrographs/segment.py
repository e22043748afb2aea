"""`segment`: from an image to its objects, with error bars."""

import math
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from pmjump.applications.micrographs.field_of_view import FieldOfView, ImagePart
from pmjump.applications.micrographs.intensity import as_image, channels_of, checked_map
from pmjump.applications.micrographs.patch import ImageSettings, Patch, segment_patch
from pmjump.applications.micrographs.posterior import posterior_tree
from pmjump.applications.micrographs.sampling import ChainLengths, Seed
from pmjump.applications.micrographs.survey import surveyed
from pmjump.applications.micrographs.tiles import stitched
from pmjump.applications.micrographs.trained import MicrographModel, require_map
from pmjump.applications.micrographs.unlabelled import NUCLEI_CALIBRATION
from pmjump.applications.running.memory import require_memory
from pmjump.applications.running.progress import Progress, silent
from pmjump.applications.running.workers import Workers
from pmjump.distributions.textures import Tile
from pmjump.io.checkpoint import Checkpoint, checkpoint_for
from pmjump.io.formats import require_size
from pmjump.steppers import Backend

# With more tiles than this, only some draws are kept, since all would not fit in memory.
_TILES_PER_THINNING = 32
_FEWEST_KEPT = 4
# The least for a pixel, where objects are sparse.
_BYTES_IN_AN_IMAGE = 20
_BYTES_IN_A_TILE = 200
_BYTES_FOR_A_DRAW = 0.5


@dataclass(frozen=True)
class Segmentation:
    """What `segment` finds.

    Attributes
    ----------
    labels
        The consensus labelling: 0 is background, and objects count from 1.
    objects
        A row for each label: its probability and place, and measurements with 90% intervals.
    low, high
        A 90% interval for the number of objects.
    pixel_probability
        For each pixel, the share of draws in which an object covers it.
    restored
        The image with each object and the background replaced by its mean, averaged over the posterior. It is NaN on
        padding.
    explanations
        For each doubtful cluster of objects, its competing explanations and their odds.
    posterior
        The draws, for ArviZ.
    """

    labels: NDArray
    objects: pd.DataFrame
    low: int
    high: int
    pixel_probability: NDArray
    restored: NDArray
    explanations: pd.DataFrame
    posterior: xr.DataTree

    @property
    def count(self) -> int:
        """The number of objects listed."""
        return len(self.objects)

    @property
    def headline(self) -> str:
        """The count and its interval, in words."""
        return headline(self.count, self.low, self.high)


def headline(count: int, low: int, high: int) -> str:
    return f"{count} objects (90% interval {low} to {high})"


def segment(
    image: ArrayLike,
    model: MicrographModel | None = None,
    *,
    probability: ArrayLike | None = None,
    diameter: float | None = None,
    pixel_size: float | None = None,
    draws: int = ChainLengths.draws,
    seed: Seed = 0,
    tile: int | None = None,
    backend: Backend = "numba",
    workers: Workers | None = None,
    checkpoint: str | Path | None = None,
    progress: Progress = silent,
) -> Segmentation:
    """Count, outline and measure the objects in an image.

    Parameters
    ----------
    image
        (rows, columns) or (rows, columns, channels), in any units of brightness. A large one is read a tile at a time,
        so it may be a memory map. Constant padding, NaN and masked pixels are outside the image.
    model
        From `train`. Without one, the textures and the objects' size are inferred from this image.
    probability
        Another tool's map, from 0 to 1, for a model with the texture "given".
    diameter
        A typical object's diameter in pixels. With a model, the image is rescaled to match it.
    pixel_size
        In micrometres. It sets the units, and rescales the image if the model knows its own.
    draws
        Draws in each of the four chains.
    tile
        The side of a tile, in pixels. By default, images above about 1,100 x 1,100 at the model's scale are tiled.
    backend
        With "jax", the outlines of all chains also diffuse at once on JAX's device, which is the GPU if there is one.
    workers
        `Workers` to share the tiles between; by default they are done in this process.
    checkpoint
        A folder that keeps finished tiles, from which the same call goes on.
    progress
        Called with the stage of the work and the share of it that is done.
    """
    for name, value in (("diameter", diameter), ("pixel_size", pixel_size), ("draws", draws), ("tile", tile)):
        if value is not None and not 0 < value < np.inf:
            raise ValueError(f"{name} must be a positive number, not {value}.")
    require_map(model, probability)
    pixels, given = checked_lazily(image, probability, model, "The image")
    field = FieldOfView.of(pixels, given)
    part = ImagePart(pixels[field.box], None if given is None else given[field.box], field.outside)
    settings, tiles = surveyed(ImageSettings(model, draws, pixel_size, diameter, backend), part, tile)
    rows, columns = tiles[0].stop - tiles[0].start
    need = (_BYTES_IN_A_TILE + _BYTES_FOR_A_DRAW * draws) * float(rows * columns)
    require_memory(
        need, f"A tile of {rows} x {columns} pixels with {draws} draws", "Use smaller tiles, or fewer draws."
    )
    if len(tiles) == 1:
        patch = segment_patch(part.within(tiles[0].window), settings, seed, progress)
    else:
        seeds = np.random.default_rng(seed).integers(2**62, size=len(tiles))
        arguments = repr((model and model.digest, draws, pixel_size, diameter, tile, backend))
        with TemporaryDirectory(prefix="pmjump-") as scratch:
            store = checkpoint_for(checkpoint, arguments, seeds, pixels, given) or Checkpoint(Path(scratch))
            patch = _segment_tiles(part, tiles, seeds, settings, workers or Workers(1), store, progress)
    patch = patch.put_back(field)
    tree = posterior_tree(patch.rows, patch.draw, patch.statistics, field.shape, pixel_size)
    if not field.is_whole and patch.objects["touches_frame"].any():
        tree.attrs["labels_on_frame"] = patch.objects.loc[patch.objects["touches_frame"], "label"].to_numpy()
    calibration = model.calibration if model else NUCLEI_CALIBRATION
    interval = calibration.count_interval(
        len(patch.objects), float(patch.count_variance), tree["posterior/objects_count"].to_numpy()
    )
    return Segmentation(
        patch.labels, patch.objects, *interval, patch.pixel_probability, patch.restored, patch.explanations, tree
    )


def checked_lazily(
    image: ArrayLike, probability: ArrayLike | None, model: MicrographModel | None, name: str
) -> tuple[NDArray, NDArray | None]:
    """The image and any map as they are, once they have been found sound."""
    shape = np.shape(image)
    channels = channels_of(image) if model is None or model.kind == "given" else model.texture.channels
    require_size(shape, name)
    require_memory(_BYTES_IN_AN_IMAGE * np.prod(shape[:2]), name, "Cut it into parts.")
    pixels = as_image(image, channels, name)
    if probability is None:
        return pixels, None
    return pixels, checked_map(probability, shape, f"The probability map of {name.replace('The image', 'the image')}")


def _segment_tiles(
    image: ImagePart,
    tiles: list[Tile],
    seeds: NDArray,
    settings: ImageSettings,
    workers: Workers,
    store: Checkpoint,
    progress: Progress,
) -> Patch:
    missing = [index for index in range(len(tiles)) if not store.holds(f"tile-{index}")]
    tasks = ((image.within(tiles[index].window), settings, seeds[index]) for index in missing)
    outcomes = workers.map(segment_patch, tasks, len(missing))
    for done, (index, outcome) in enumerate(zip(missing, outcomes, strict=True), start=1):
        if isinstance(outcome, Exception):
            raise outcome
        store.save(f"tile-{index}", outcome.arrays())
        progress(f"tile {done} of {len(missing)}", done / len(missing))
    thinning = max(1, min(math.ceil(len(tiles) / _TILES_PER_THINNING), settings.draws // _FEWEST_KEPT))
    if len(tiles) > _TILES_PER_THINNING:
        workers.rest()
    return stitched(tiles, lambda index: Patch.from_arrays(store.load(f"tile-{index}")), image.pixels.shape, thinning)
