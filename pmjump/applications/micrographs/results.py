"""A folder of results: the files of each image, and the tables over all of them."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pmjump.applications.micrographs.pictures import write_animation, write_overlay
from pmjump.applications.micrographs.segment import Segmentation, headline
from pmjump.io.atomic import replacing
from pmjump.io.checkpoint import Checkpoint
from pmjump.io.formats.orientation import UPRIGHT, as_stored
from pmjump.io.images import UNLABELLED_16_BIT, write_tiff
from pmjump.io.netcdf import described, write_tree
from pmjump.io.record import UNFINISHED, digest_of_arrays, digest_of_file
from pmjump.io.rois import write_rois
from pmjump.io.shared_table import SharedTable
from pmjump.io.tables import require_columns, write_table

_ENDINGS = (
    *("_labels.tif", "_probability.tif", "_restored.tif", "_objects.csv", "_explanations.csv"),
    *("_overlay.png", "_rois.zip", "_chain.gif", ".nc"),
)
_TABLES = {"counts.csv": ("image", "count", "low", "high"), "objects.csv": ("image", "label", "probability")}


def _image_digest(image: NDArray) -> str:
    digest = sha256(str(image.shape).encode())
    for row in image:
        digest.update(np.asarray(row, dtype=float).tobytes())
    return digest.hexdigest()[:32]


@dataclass(frozen=True)
class ResultFolder:
    path: Path
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file. Name a folder for the results.")

    def _file(self, name: str, ending: str) -> Path:
        return self.path / f"{name}{ending}"

    def _record(self, name: str) -> dict[str, Any]:
        try:
            with xr.open_dataset(self._file(name, ".nc"), engine="h5netcdf") as stored:
                return stored.attrs
        except OSError:
            return {}

    def _digests(self, name: str) -> str:
        """Of the files that are there, but for the one that records them."""
        return " ".join(digest_of_file(path) for ending in _ENDINGS[:-1] if (path := self._file(name, ending)).exists())

    def checkpoint(self, name: str) -> Checkpoint:
        return Checkpoint(self.path / f"{UNFINISHED}-{digest_of_arrays([name])}")

    def is_finished(self, name: str, image: NDArray, settings: Mapping[str, Any]) -> bool:
        """Whether the whole, untouched results of this image and these settings are there."""
        record = self._record(name)
        if record.get("settings") != described(settings) or record["image_digest"] != _image_digest(image):
            return False
        return self._digests(name) == record["file_digests"]

    def stored(self, name: str) -> tuple[pd.DataFrame, Any]:
        """An image's table of objects, and its count's interval."""
        return pd.read_csv(self._file(name, "_objects.csv")), self._record(name)["count_interval"]

    def require_room(self, name: str, image: NDArray) -> None:
        """Refuse to replace anything but the untouched results of this same image."""
        present = [ending for ending in _ENDINGS if self._file(name, ending).exists()]
        if self.overwrite or not present:
            return
        record = self._record(name)
        own = _image_digest(image)
        known = record.get("file_digests", "") + record.get("replaced_digests", "")
        for ending in present:
            path = self._file(name, ending)
            untouched = ending == ".nc" or digest_of_file(path) in known
            if not untouched or record.get("image_digest") != own:
                raise FileExistsError(
                    f"{path} would be replaced, and it is not an unedited result for this image. "
                    "Choose another folder, or pass --overwrite."
                )

    def write(self, name: str, image: NDArray, result: Segmentation, settings: Mapping[str, Any]) -> None:
        """The earlier files of `name` stay until all of the new ones are complete."""
        pixel_size = settings.get("pixel_size")
        animate = settings.get("animate")
        endings = [ending for ending in _ENDINGS if animate or ending != "_chain.gif"]
        with ExitStack() as stack:
            files = {ending: stack.enter_context(replacing(self._file(name, ending))) for ending in endings}
            labels = result.labels.astype(np.uint16 if result.count < UNLABELLED_16_BIT else np.uint32)
            write_tiff(files["_labels.tif"], labels, pixel_size)
            write_tiff(files["_probability.tif"], result.pixel_probability.astype(np.float32, copy=False), pixel_size)
            write_tiff(files["_restored.tif"], result.restored.astype(np.float32, copy=False), pixel_size)
            write_table(files["_objects.csv"], result.objects)
            write_table(files["_explanations.csv"], result.explanations)
            write_overlay(files["_overlay.png"], image, result, name, pixel_size)
            write_rois(files["_rois.zip"], as_stored(result.labels, settings.get("imagej_orientation", UPRIGHT)))
            if animate:
                write_animation(files["_chain.gif"], image, result, pixel_size)
            tree = result.posterior.copy()
            tree.attrs = tree.attrs | {
                "count_interval": [result.low, result.high],
                "image_digest": _image_digest(image),
                "file_digests": " ".join(map(digest_of_file, list(files.values())[:-1])),
                # This file takes its place first, so a kill just after that must leave no file unknown.
                "replaced_digests": " " + self._digests(name),
            }
            packed = {
                "/posterior": {variable: {"zlib": True, "complevel": 1} for variable in tree["posterior"].data_vars}
            }
            write_tree(files[".nc"], tree, settings, packed)
        if not animate:
            self._file(name, "_chain.gif").unlink(missing_ok=True)
        self.checkpoint(name).clear()


class Tables:
    """The two tables over all images of a folder. Use it in a ``with`` block."""

    def __init__(self, folder: ResultFolder) -> None:
        for table, columns in _TABLES.items():
            require_columns(folder.path / table, columns)
        self.folder = folder
        self.stack = ExitStack()
        self.counts, self.objects = (
            self.stack.enter_context(SharedTable(folder.path / table, "image", folder.overwrite)) for table in _TABLES
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stack.close()

    def require_room(self, name: str) -> None:
        self.counts.require_room(name)
        self.objects.require_room(name)

    def enter(self, name: str) -> str:
        """Put an image's stored results into the tables, and return its headline."""
        objects, (low, high) = self.folder.stored(name)
        classes = {f"class_{kind}": number for kind, number in sorted(Counter(objects.get("class", [])).items())}
        self.counts.put(name, pd.DataFrame([{"count": len(objects), "low": low, "high": high} | classes]))
        self.objects.put(name, objects)
        return headline(len(objects), low, high)
