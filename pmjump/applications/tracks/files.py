"""`track` on a file."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import ClassVar, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import pmjump as pj
from pmjump.applications.running.batch import Job, Summary
from pmjump.applications.running.progress import Progress
from pmjump.applications.running.workers import Workers
from pmjump.applications.tracks.pictures import write_picture
from pmjump.applications.tracks.track import track
from pmjump.io.digests import digest_of_arrays
from pmjump.io.netcdf import write_tree
from pmjump.io.results import Record, ResultFolder
from pmjump.io.tables import write_table

_NEEDED = ("y", "element_xy", "dt_s")
# Each with the words by which another array's name shows that it was meant for it.
_OPTIONAL = {
    "wavelengths": r"wave_?len|lam(b?da|_|$)|^wl|freq|^f_?[c0]?$|hz$|carrier",
    "images": r"image|^imgs?$|^frames?$",
    "pixel_m": r"^pix",
    "aim": r"^aim|pointing",
}
# What `simulate_flights` adds.
_TRUTH = ("states", "uv", "types")


class TrackOptions(TypedDict, total=False):
    """Arguments of `track`."""

    seed: int
    draws: int
    dynamic_range_db: float


def _require_no_misnamed(path: Path, unknown: Sequence[str], known: Mapping[str, NDArray]) -> None:
    for wanted, words in _OPTIONAL.items():
        for name in unknown:
            is_alike = re.search(words, name.lower()) or difflib.get_close_matches(name.lower(), [wanted], cutoff=0.8)
            if is_alike and wanted not in known:
                hint = ", in the unit of element_xy (1 if that is wavelengths)" if wanted == "wavelengths" else ""
                raise ValueError(
                    f"{path} has an array {name}, which track does not read, and none called {wanted}. "
                    f"Give {wanted}{hint}, or take {name} out."
                )


def _read(path: Path) -> tuple[dict[str, NDArray], list[str]]:
    """The arrays that are used, and the names of the others."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    try:
        with np.load(path) as file:
            arrays = {name: file[name] for name in (*_NEEDED, *_OPTIONAL) if name in file}
            unknown = [name for name in file if name not in (*arrays, *_TRUTH)]
    except Exception as error:
        raise ValueError(
            f"{path} cannot be read as a NumPy archive of plain arrays. Write it with np.savez."
        ) from error
    if missing := [name for name in _NEEDED if name not in arrays]:
        others = f", but has {', '.join(unknown)}" if unknown else ""
        raise ValueError(f"{path} lacks {', '.join(missing)}{others}. It needs the arrays {', '.join(_NEEDED)}.")
    _require_no_misnamed(path, unknown, arrays)
    if "images" not in arrays:
        unknown += [name for name in ("pixel_m", "aim") if name in arrays]
    return arrays, unknown


def _camera(path: Path, arrays: Mapping[str, NDArray], meshes: Sequence[pj.Mesh]) -> pj.Camera | None:
    if "images" not in arrays:
        if meshes:
            raise ValueError(f"--mesh is for recognising targets in images, and {path} has no array called images.")
        return None
    pixel = arrays.get("pixel_m")
    if pixel is None or pixel.size != 1 or pixel.dtype.kind not in "iuf":
        raise ValueError(f"{path} has images, so it needs pixel_m too: a pixel's width at the target, in metres.")
    return pj.Camera(meshes or pj.AIRCRAFT, arrays["images"].shape[1:], pixel.item(), arrays.get("aim"))


def _described(number: object, rows: pd.DataFrame) -> str:
    line = f"track {number}: steps {rows['step'].min()} to {rows['step'].max()}, {rows['snr_db'].mean():.0f} dB"
    types = rows.filter(regex="^type_").mean()
    if len(types):
        line += f", {str(types.idxmax()).removeprefix('type_')} with probability {types.max():.2f}"
    return line


@dataclass(frozen=True)
class TrackFiles:
    """The command `track`."""

    out: Path
    motion: pj.SmoothMotion
    meshes: Sequence[Path] = ()
    options: TrackOptions = field(default_factory=TrackOptions)
    overwrite: bool = False
    tables: ClassVar[Mapping[str, Sequence[str]]] = {}

    def job(self, name: str, path: Path) -> Job:
        arrays, unused = _read(path)
        meshes = [pj.Mesh.load(mesh) for mesh in self.meshes]
        shapes = {mesh.name: digest_of_arrays([mesh.vertices, mesh.faces]) for mesh in meshes}
        results = ResultFolder(
            self.out,
            ("tracks.csv", "tracks.png", "posterior.nc"),
            digest_of_arrays(arrays.values()),
            {**self.options, "motion": repr(self.motion), "meshes": shapes},
            sources=[path, *self.meshes],
            overwrite=self.overwrite,
        )
        notes = [f"these arrays were not used: {', '.join(unused)}"] if unused else []
        return Job(results, partial(self._track, name, arrays, _camera(path, arrays, meshes), notes))

    def _track(
        self,
        name: str,
        arrays: Mapping[str, NDArray],
        camera: pj.Camera | None,
        notes: Sequence[str],
        results: ResultFolder,
        progress: Progress,
        _: Workers | None,
    ) -> None:
        result = track(
            arrays["y"],
            arrays["element_xy"],
            arrays["dt_s"],
            wavelengths=arrays.get("wavelengths", 1.0),
            images=arrays.get("images"),
            camera=camera,
            motion=self.motion,
            checkpoint=results.checkpoint.folder,
            progress=progress,
            **self.options,
        )
        with results.writing([*result.notes, *notes]) as place:
            write_table(place("tracks.csv"), result.tracks)
            write_picture(place("tracks.png"), result, name)
            write_tree(place("posterior.nc"), result.posterior, results.settings)

    def summary(self, results: ResultFolder, record: Record) -> Summary:
        tracks = pd.read_csv(results.file("tracks.csv"))
        lines = [_described(number, rows) for number, rows in tracks.groupby("track")]
        found = f"{len(lines)} found, as tracks.png shows" if lines else "No track was found"
        return Summary([found, *lines, *record.notes])
