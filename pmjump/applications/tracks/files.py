"""`track` on a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pmjump.applications.progress import Progress, silent
from pmjump.applications.tracks.pictures import write_picture
from pmjump.applications.tracks.track import Tracking, track
from pmjump.distributions.aircraft import AIRCRAFT, Mesh
from pmjump.distributions.motions import SmoothMotion
from pmjump.distributions.optics import Camera
from pmjump.io.record import RunFolder, digest_of_arrays
from pmjump.io.tables import write_table

_NEEDED, _OPTIONAL = ("y", "element_xy", "dt_s"), ("wavelengths", "images", "pixel_m", "aim")


def _read(path: Path) -> dict[str, NDArray]:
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
) -> Tracking:
    arrays, folder = _read(path), RunFolder(out, ("tracks", "posterior"), overwrite)
    digest, camera = digest_of_arrays(arrays.values()), None
    folder.require_room(digest, [path, *meshes])
    pixel, aim = arrays.pop("pixel_m", None), arrays.pop("aim", None)
    if "images" in arrays:
        if pixel is None or pixel.size != 1:
            raise ValueError(f"{path} has images, so it needs pixel_m too: a pixel's width at the target, in metres.")
        camera = Camera([Mesh.load(mesh) for mesh in meshes] or AIRCRAFT, arrays["images"].shape[1:], pixel.item(), aim)
    elif meshes:
        raise ValueError(f"--mesh is for recognising targets in images, and {path} has no array called images.")
    try:
        result = track(**arrays, camera=camera, motion=motion, progress=progress, **settings)  # type: ignore[arg-type]
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    with folder.writing(digest, settings | {"motion": repr(motion), "meshes": [mesh.name for mesh in meshes]}) as file:
        write_table(file("tracks.csv"), result.tracks)
        write_picture(file("tracks.png"), result, path.stem)
        result.posterior.to_netcdf(file("posterior.nc"), engine="h5netcdf")
    return result
