"""The files that `segment` writes for an image, and its rows in the tables over all images."""

import json
from collections import Counter
from collections.abc import Hashable, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pmjump.applications.micrographs.pictures import write_animation, write_overlay
from pmjump.applications.micrographs.segment import Segmentation, headline
from pmjump.applications.running.batch import Summary
from pmjump.io.checkpoint import UNFINISHED
from pmjump.io.digests import digest_of_arrays, digest_of_file
from pmjump.io.formats.orientation import as_stored
from pmjump.io.images import UNLABELLED_16_BIT, Image, write_tiff
from pmjump.io.netcdf import write_tree
from pmjump.io.results import Record, ResultFolder, Settings
from pmjump.io.rois import write_rois
from pmjump.io.tables import write_table

TABLES = {"counts.csv": ("image", "count", "low", "high"), "objects.csv": ("image", "label", "probability")}
_POSTERIOR = ".nc"
# In the order in which version 0.3.0 listed their digests.
_ENDINGS = (
    *("_labels.tif", "_probability.tif", "_restored.tif", "_objects.csv", "_explanations.csv"),
    *("_overlay.png", "_rois.zip", "_chain.gif"),
)


def _image_digest(image: NDArray) -> str:
    digest = sha256(str(image.shape).encode())
    for row in image:
        digest.update(np.asarray(row, dtype=float).tobytes())
    return digest.hexdigest()[:32]


def _attributes(results: ResultFolder) -> dict[Hashable, Any]:
    with xr.open_dataset(results.file(_POSTERIOR), engine="h5netcdf") as stored:
        return stored.attrs


def _record_in_posterior(results: ResultFolder) -> Record | None:
    """Where version 0.3.0 kept it."""
    try:
        stored = _attributes(results)
        settings = json.loads(stored["settings"])
        digests = dict(zip(_ENDINGS, stored["file_digests"].split(), strict=False))
    except (OSError, KeyError, ValueError):
        return None
    digests[_POSTERIOR] = digest_of_file(results.file(_POSTERIOR))
    return Record(
        settings.pop("pmjump"),
        stored["image_digest"],
        settings,
        files={results.file(ending).name: digest for ending, digest in digests.items()},
        replaced=stored.get("replaced_digests", "").split(),
    )


def result_folder(
    out: Path, name: str, image: NDArray, settings: Settings, sources: Sequence[Path] = (), overwrite: bool = False
) -> ResultFolder:
    place = (out / name).absolute()
    return ResultFolder(
        place.parent,
        (*_ENDINGS, _POSTERIOR),
        _image_digest(image),
        settings,
        prefix=place.name,
        sources=sources,
        overwrite=overwrite,
        record_name="_record.json",
        work=out.absolute() / f"{UNFINISHED}-{digest_of_arrays([name])}",
        stored_record=_record_in_posterior,
    )


def write_results(results: ResultFolder, name: str, image: Image, result: Segmentation, animate: bool = False) -> None:
    pixel_size = image.pixel_size
    with results.writing() as place:
        labels = result.labels.astype(np.uint16 if result.count < UNLABELLED_16_BIT else np.uint32)
        write_tiff(place("_labels.tif"), labels, pixel_size)
        write_tiff(place("_probability.tif"), result.pixel_probability.astype(np.float32, copy=False), pixel_size)
        write_tiff(place("_restored.tif"), result.restored.astype(np.float32, copy=False), pixel_size)
        write_table(place("_objects.csv"), result.objects)
        write_table(place("_explanations.csv"), result.explanations)
        write_overlay(place("_overlay.png"), image.pixels, result, name, pixel_size)
        write_rois(place("_rois.zip"), as_stored(result.labels, image.imagej_orientation))
        if animate:
            write_animation(place("_chain.gif"), image.pixels, result, pixel_size)
        tree = result.posterior.copy()
        tree.attrs = tree.attrs | {"count_interval": [result.low, result.high]}
        packed = {"/posterior": {variable: {"zlib": True, "complevel": 1} for variable in tree["posterior"].data_vars}}
        write_tree(place(_POSTERIOR), tree, results.settings, packed)


def summary_of(results: ResultFolder) -> Summary:
    objects = pd.read_csv(results.file("_objects.csv"))
    low, high = _attributes(results)["count_interval"]
    classes = {f"class_{kind}": number for kind, number in sorted(Counter(objects.get("class", [])).items())}
    counts = pd.DataFrame([{"count": len(objects), "low": low, "high": high} | classes])
    return Summary([headline(len(objects), low, high)], {"counts.csv": counts, "objects.csv": objects})
