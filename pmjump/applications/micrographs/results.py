"""A folder of results: the files of each image, and the tables over all of them."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pmjump.applications.micrographs.pictures import write_animation, write_overlay
from pmjump.applications.micrographs.segment import Segmentation
from pmjump.io.atomic import replacing
from pmjump.io.images import write_tiff
from pmjump.io.rois import write_rois
from pmjump.io.tables import replace_rows, require_columns, write_table

_ENDINGS = (
    *("_labels.tif", "_probability.tif", "_restored.tif", "_objects.csv", "_explanations.csv"),
    *("_overlay.png", "_rois.zip", "_chain.gif", ".nc"),
)
_TABLES = {"counts.csv": ("image", "count", "low", "high"), "objects.csv": ("image", "label", "probability")}


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:32]


def _image_digest(image: NDArray) -> str:
    return _digest(str(image.shape).encode() + np.asarray(image, dtype=float).tobytes())


@dataclass(frozen=True)
class ResultFolder:
    path: Path
    overwrite: bool = False

    def _file(self, name: str, ending: str) -> Path:
        return self.path / f"{name}{ending}"

    def require_room(self, name: str, image: NDArray) -> None:
        """Refuse to replace anything but the untouched results of this same image."""
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file. Name a folder for the results.")
        for table, columns in _TABLES.items():
            require_columns(self.path / table, columns)
        present = [ending for ending in _ENDINGS if self._file(name, ending).exists()]
        if self.overwrite or not present:
            return
        try:
            with xr.open_dataset(self._file(name, ".nc"), engine="h5netcdf") as stored:
                record = stored.attrs
        except OSError:
            record = {}
        for ending in present:
            path = self._file(name, ending)
            untouched = ending == ".nc" or _digest(path.read_bytes()) in record.get("file_digests", "")
            if not untouched or record.get("image_digest") != _image_digest(image):
                raise FileExistsError(
                    f"{path} would be replaced, and it is not an unedited result for this image. "
                    "Choose another folder, or pass --overwrite."
                )

    def write(
        self, name: str, image: NDArray, result: Segmentation, pixel_size: float | None = None, animate: bool = False
    ) -> None:
        """The earlier files of `name` stay until all of the new ones are complete."""
        endings = [ending for ending in _ENDINGS if animate or ending != "_chain.gif"]
        with ExitStack() as stack:
            files = {ending: stack.enter_context(replacing(self._file(name, ending))) for ending in endings}
            labels = result.labels.astype(np.uint16)
            write_tiff(files["_labels.tif"], labels, pixel_size)
            write_tiff(files["_probability.tif"], result.pixel_probability.astype(np.float32), pixel_size)
            write_tiff(files["_restored.tif"], result.restored.astype(np.float32), pixel_size)
            write_table(files["_objects.csv"], result.objects)
            write_table(files["_explanations.csv"], result.explanations)
            write_overlay(files["_overlay.png"], image, result, name)
            write_rois(files["_rois.zip"], result.labels)
            if animate:
                write_animation(files["_chain.gif"], image, result)
            tree = result.posterior.copy()
            digests = " ".join(_digest(path.read_bytes()) for ending, path in files.items() if ending != ".nc")
            tree.attrs = tree.attrs | {"image_digest": _image_digest(image), "file_digests": digests}
            packed = {"/posterior": {variable: {"zlib": True} for variable in tree["posterior"].data_vars}}
            tree.to_netcdf(files[".nc"], engine="h5netcdf", encoding=packed)
        if not animate:
            self._file(name, "_chain.gif").unlink(missing_ok=True)
        counts = pd.DataFrame({"count": [result.count], "low": [result.low], "high": [result.high]})
        for kind, number in sorted(Counter(result.objects.get("class", [])).items()):
            counts[f"class_{kind}"] = number
        replace_rows(self.path / "counts.csv", "image", name, counts)
        replace_rows(self.path / "objects.csv", "image", name, result.objects)
