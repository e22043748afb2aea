"""Where a NIfTI file lies in the world. Its header may say so twice, as a qform and as an sform."""

import numpy as np
from nibabel.nifti1 import Nifti1Header
from numpy.typing import NDArray

_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}
_SCANNER_CODE = 1
# ITK's bound on the cosine between two axes that it takes for perpendicular.
_MOST_SHEAR = 1e-4
_GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z"),
)


def _in_millimetres(header: Nifti1Header, affine: NDArray) -> NDArray:
    unit, _ = header.get_xyzt_units()
    return np.diag([*[_MILLIMETRES.get(unit, 1.0)] * 3, 1]) @ affine


def _directions(affine: NDArray) -> NDArray:
    return affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)


def _is_invertible(affine: NDArray) -> bool:
    return bool(np.isfinite(affine).all() and np.linalg.det(affine) != 0)


def stated_worlds(header: Nifti1Header) -> dict[str, NDArray]:
    """The "qform" and the "sform", as far as the header has them, from an index and a 1 to RAS millimetres."""
    forms = {"qform": header.get_qform(coded=True), "sform": header.get_sform(coded=True)}
    return {
        name: _in_millimetres(header, affine)
        for name, (affine, code) in forms.items()
        if code and _is_invertible(affine)
    }


def _require_same_sides(qform: NDArray, sform: NDArray, long_axes: NDArray) -> None:
    """The direction of an axis of one voxel does not count, since reversing it moves nothing."""
    one, other = (_directions(form)[:, long_axes] for form in (qform, sform))
    is_mirrored = np.linalg.det(one.T @ other) < -0.5 or (long_axes.all() and np.linalg.det(one.T @ other) < 0)
    is_right_reversed = one[0] @ other[0] < -0.5
    if is_mirrored or is_right_reversed:
        raise ValueError(
            "its qform and sform disagree about left and right. Copy the correct one over the other, "
            "as with fslorient -copysform2qform or -copyqform2sform"
        )


def world_of(header: Nifti1Header) -> NDArray:
    """From an index and a 1 to RAS millimetres, as ITK reads the header, since ITK reads the results.

    It takes the sform if that has perpendicular axes and is either the scanner's or alone, and else the qform. Of
    either it takes the origin and directions only; voxel sizes are the header's `pixdim`.
    """
    worlds = stated_worlds(header)
    sides = np.diag(_in_millimetres(header, np.diag([*header["pixdim"][1:4], 1])))[:3]
    if not worlds:
        # The array then lies along LPS from the origin.
        return np.diag([*(sides * (-1, -1, 1)), 1])
    if len(worlds) == 2:
        long_axes = np.greater((*header.get_data_shape(), 1, 1)[:3], 1)
        _require_same_sides(worlds["qform"], worlds["sform"], long_axes)
    if "sform" not in worlds:
        return worlds["qform"]
    sform = worlds["sform"]
    directions = _directions(sform)
    is_sheared = not np.allclose(directions @ directions.T, np.eye(3), atol=_MOST_SHEAR, rtol=0)
    if "qform" in worlds and (is_sheared or header["sform_code"] != _SCANNER_CODE):
        # Where the two agree, the sform has the more digits.
        return sform if np.allclose(sform, worlds["qform"], atol=1e-4, rtol=0) else worlds["qform"]
    lengths = np.linalg.norm(sform[:3, :3], axis=0)
    # ITK does not open a file with only a sheared sform, and other readers take that as it is.
    if is_sheared or np.allclose(lengths, sides, rtol=1e-5, atol=0):
        return sform
    return sform @ np.diag([*(sides / lengths), 1])


def copy_geometry(source: Nifti1Header, target: Nifti1Header) -> None:
    """Both forms as they stand, so that every viewer, whichever it prefers, lays one file over the other."""
    for field in _GEOMETRY_FIELDS:
        target[field] = source[field]
    target["pixdim"][:4] = source["pixdim"][:4]
    unit, _ = source.get_xyzt_units()
    target.set_xyzt_units(unit)


def set_world(header: Nifti1Header, world: NDArray) -> None:
    header.set_qform(world, _SCANNER_CODE)
    header.set_sform(world, _SCANNER_CODE)
    header.set_xyzt_units("mm")
