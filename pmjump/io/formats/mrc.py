"""MRC files, as IMOD and Fiji show them."""

import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pmjump.io.formats.orientation import BOTTOM_ROW_FIRST, UPRIGHT
from pmjump.io.formats.pixel_size import micrometres, pixel_width
from pmjump.io.formats.stored import Stored, require_size, unchanged

_BYTES = 0
_SHORTS = 1
_RGB = 16
_TYPES = {_BYTES: "i1", _SHORTS: "i2", 2: "f4", 6: "u2", 12: "f2", _RGB: "u1"}
_IMOD_STAMP = 1146047817
_IMOD_STAMP_OFFSET = 152
_IMOD_SIGNED_FLAG = 1
_STANDARD_VERSION = 20140
# A row axis of this value says that the top row comes first.
_Y_DOWNWARDS = -2


def _imod_flags(header: np.recarray) -> int | None:
    """None if IMOD did not write the file."""
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, count=2, offset=_IMOD_STAMP_OFFSET)
    return int(flags) if stamp == _IMOD_STAMP else None


def _has_signed_bytes(header: np.recarray) -> bool:
    """Bytes were unsigned before the standard of 2014, and some programs still write them so."""
    if (flags := _imod_flags(header)) is not None:
        return bool(flags & _IMOD_SIGNED_FLAG)
    if header.dmax > 127:
        return False
    return bool(header.dmin < 0 or header.nversion >= _STANDARD_VERSION)


def _pixel_type(header: np.recarray) -> np.dtype:
    mode = int(header.mode)
    if mode not in _TYPES:
        raise ValueError(f"its MRC mode is {mode}, and only modes {list(_TYPES)} hold a picture that can be read")
    if mode == _BYTES and not _has_signed_bytes(header):
        return np.dtype("u1")
    # EMAN2 has written unsigned shorts under the signed mode.
    kind = "u2" if mode == _SHORTS and header.dmax > np.iinfo("i2").max else _TYPES[mode]
    return np.dtype(kind).newbyteorder(header.mode.dtype.byteorder)


def _pixel_size(header: np.recarray) -> float | None:
    cell = {1: (header.cella.x, header.mx), 2: (header.cella.y, header.my), 3: (header.cella.z, header.mz)}
    sides = cell.get(int(header.mapc), cell[1]), cell.get(abs(int(header.mapr)), cell[2])
    across, down = (float(length) / int(samples) if samples > 0 else 0.0 for length, samples in sides)
    # Programs that know no pixel size write 0 or 1 Å.
    return None if across == 1 else pixel_width(micrometres(across, "Å"), micrometres(down, "Å"))


def _counted_from_zero(plane: NDArray) -> NDArray:
    """IMOD stores the numbers 0 to 255 as -128 to 127."""
    return plane.astype(np.int16) + 128 if plane.min() == -128 else plane


def read_mrc(path: Path) -> Stored:
    import mrcfile

    # Older files have no stamp, which mrcfile warns of.
    with warnings.catch_warnings(action="ignore"), mrcfile.open(path, permissive=True, header_only=True) as file:
        header = file.header
    dtype = _pixel_type(header)
    shape = int(header.nz), int(header.ny), int(header.nx), 3 if header.mode == _RGB else 1
    require_size(shape)
    start = header.nbytes + int(header.nsymbt)
    if min(shape) < 1 or start + np.prod(shape) * dtype.itemsize > path.stat().st_size:
        raise ValueError("it is cut short or damaged")
    return Stored(
        np.memmap(path, dtype, "r", start, shape),
        "ZYXS",
        _pixel_size(header),
        UPRIGHT if header.mapr == _Y_DOWNWARDS else BOTTOM_ROW_FIRST,
        as_labels=_counted_from_zero if dtype == np.int8 else unchanged,
    )
