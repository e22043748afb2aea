"""`track` on a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pmjump.applications.running.progress import Progress, silent
from pmjump.applications.tracks.pictures import write_picture
from pmjump.applications.tracks.track import track
from pmjump.distributions.tracks.camera import Camera
from pmjump.distributions.tracks.mesh import AIRCRAFT, Mesh
from pmjump.distributions.tracks.motions import SmoothMotion
from pmjump.io.netcdf import write_tree
from pmjump.io.record import RunFolder, digest_of_arrays
from pmjump.io.tables import write_table

_NEEDED = ("y", "element_xy", "dt_s")
_OPTIONAL = ("wavelengths", "images", "pixel_m", "aim")


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    try:
        with np.load(path) as file:
            arrays = {name: file[name] for name in (*_NEEDED, *_OPTIONAL) if name in file}
    except Exception as error:
        raise ValueError(
            f"{path} cannot be read as a NumPy archive of plain arrays. Write it with np.savez."
        ) from error
    if missing := [name for name in _NEEDED if name not in arrays]:
        raise ValueError(f"{path} lacks {', '.join(missing)}. It needs the arrays {', '.join(_NEEDED)}.")
    return arrays


def track_file(
    path: Path,
    out: Path,
    *,
    meshes: Sequence[Path] = (),
    motion: SmoothMotion | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **settings: Any,
) -> pd.DataFrame:
    """Returns the table of tracks."""
    arrays = _read(path)
    folder = RunFolder(out, ("tracks", "posterior"), overwrite)
    digest = digest_of_arrays(arrays.values())
    camera = None
    templates = [Mesh.load(mesh) for mesh in meshes]
    shapes = {mesh.name: digest_of_arrays([mesh.vertices, mesh.faces]) for mesh in templates}
    described = settings | {"motion": repr(motion), "meshes": shapes}
    if folder.is_finished(digest, described):
        return pd.read_csv(out / "tracks.csv")
    folder.require_room(digest, [path, *meshes])
    pixel = arrays.pop("pixel_m", None)
    aim = arrays.pop("aim", None)
    if "images" in arrays:
        if pixel is None or pixel.size != 1:
            raise ValueError(f"{path} has images, so it needs pixel_m too: a pixel's width at the target, in metres.")
        camera = Camera(templates or AIRCRAFT, arrays["images"].shape[1:], pixel.item(), aim)
    elif meshes:
        raise ValueError(f"--mesh is for recognising targets in images, and {path} has no array called images.")
    try:
        result = track(
            **arrays, camera=camera, motion=motion, checkpoint=folder.checkpoint().folder, progress=progress, **settings
        )
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    with folder.writing(digest, described) as file:
        write_table(file("tracks.csv"), result.tracks)
        write_picture(file("tracks.png"), result, path.stem)
        write_tree(file("posterior.nc"), result.posterior, described)
    return result.tracks
