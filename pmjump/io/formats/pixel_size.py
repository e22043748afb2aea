"""A pixel's width in micrometres, where a file states a real one and not a program's default."""

import numpy as np

_INCH = 25_400.0
_CENTIMETRE = 10_000.0
MILLIMETRE = 1000.0
_MICROMETRES = {
    **dict.fromkeys(("pm",), 1e-6),
    **dict.fromkeys(("å", "a", "\\u00c5", "\\u212b", "angstrom"), 1e-4),
    **dict.fromkeys(("nm", "nanometer", "nanometre"), 1e-3),
    **dict.fromkeys(("um", "μm", "\\u00b5m", "\\u03bcm", "micron", "micrometer", "micrometre"), 1.0),
    **dict.fromkeys(("mm", "millimeter", "millimetre"), MILLIMETRE),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), _CENTIMETRE),
    **dict.fromkeys(("in", "inch", "inche"), _INCH),
    **dict.fromkeys(("m", "meter", "metre"), 1e6),
}
# In dots an inch. Converters carry the commonest over into micrometres.
_COMMONEST_DEFAULTS = np.array([72, 96, 150, 300, 600])
_DEFAULTS = np.array([*_COMMONEST_DEFAULTS, 75, 100, 120, 144, 180, 192, 200, 220, 240, 330, 350, 400, 720, 1000, 1200])
# Resolutions in inches up to this are a printer's or a screen's.
_FINEST_PRINT = 2400
_SQUARE_WITHIN = 0.01


def micrometres(length: float | None, unit: str) -> float:
    """NaN if there is no length, or the unit is not one of length."""
    return float(length or np.nan) * _MICROMETRES.get(unit.strip().casefold().removesuffix("s"), np.nan)


def pixel_width(across: float, down: float) -> float | None:
    """From a pixel's sides in micrometres, if they are positive, equal, and no converted default."""
    if not (0 < across < np.inf and np.isclose(across, down, rtol=_SQUARE_WITHIN, atol=0)):
        return None
    return None if np.isclose(_INCH / across, _COMMONEST_DEFAULTS, rtol=2e-4).any() else float(f"{across:.7g}")


def width_from_resolution(across: float, down: float, unit: str) -> float | None:
    """From pixels a unit. In inches and centimetres, that mostly says how to print the picture."""
    width = pixel_width(micrometres(1 / across, unit), micrometres(1 / down, unit))
    unit_length = micrometres(1, unit)
    if width is None or (unit_length == _INCH and across <= _FINEST_PRINT):
        return None
    if unit_length == _CENTIMETRE:
        defaults = _DEFAULTS * _CENTIMETRE / _INCH
        is_converted = np.isclose(across, defaults, rtol=0.002).any()
        is_rounded = across in np.floor(defaults) or across in np.round(defaults)
        # ITK states 1 mm for a picture that has no size, and some programs change the unit but not the number.
        if is_converted or is_rounded or width >= MILLIMETRE or across in (72, 96):
            return None
    return width
