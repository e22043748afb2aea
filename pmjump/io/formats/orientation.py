"""The eight ways in which stored rows and columns can lie, numbered as in TIFF and EXIF."""

from typing import NamedTuple

from numpy.typing import NDArray

UPRIGHT = 1
BOTTOM_ROW_FIRST = 4


class _Turn(NamedTuple):
    """From the stored array to the shown one: a transpose or none, and then a step of 1 or -1 along each axis."""

    transposes: bool
    down: int
    across: int


_TURNS = {
    1: _Turn(False, 1, 1),
    2: _Turn(False, 1, -1),
    3: _Turn(False, -1, -1),
    4: _Turn(False, -1, 1),
    5: _Turn(True, 1, 1),
    6: _Turn(True, 1, -1),
    7: _Turn(True, -1, -1),
    8: _Turn(True, -1, 1),
}


def orientation_of(tag: object) -> int:
    """Viewers take a missing or invalid tag for upright."""
    return int(tag) if isinstance(tag, int) and tag in _TURNS else UPRIGHT


def as_shown(pixels: NDArray, orientation: int) -> NDArray:
    turn = _TURNS[orientation]
    return (pixels.swapaxes(0, 1) if turn.transposes else pixels)[:: turn.down, :: turn.across]


def as_stored(pixels: NDArray, orientation: int) -> NDArray:
    turn = _TURNS[orientation]
    flipped = pixels[:: turn.down, :: turn.across]
    return flipped.swapaxes(0, 1) if turn.transposes else flipped
