"""ImageJ regions. ImageJ 1.53t wrote the files in imagej/, and filled each region to make its mask."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import roifile
import tifffile
from roifile import ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from pmjump.io.annotations import labels_for
from pmjump.io.images import Choice, read_classes, read_image
from pmjump.io.rois import read_rois, write_rois

IMAGEJ = Path(__file__).parent / "imagej"
MASKS = dict(np.load(IMAGEJ / "masks.npz"))


def box(left, **fields):
    return ImagejRoi(roitype=ROI_TYPE.RECT, top=1, left=left, bottom=4, right=left + 1, **{"name": str(left)} | fields)


@pytest.mark.parametrize("name", MASKS)
def test_a_region_holds_the_pixels_that_imagej_fills(name, tmp_path):
    with zipfile.ZipFile(IMAGEJ / "regions.zip") as archive:
        found = read_rois(Path(archive.extract(f"{name}.roi", tmp_path)), MASKS[name].shape)
    # ImageJ draws a spline as a coarser polygon, and works in single precision.
    assert np.sum((found > 0) != MASKS[name]) <= (4 if name in ("free", "rotrect", "spline", "subspline") else 0)


def test_imagejs_signed_values_are_read_as_it_shows_them():
    np.testing.assert_array_equal(read_classes(IMAGEJ / "signed.tif").ravel(), np.arange(-1, 47))


def test_written_regions_read_back(tmp_path):
    labels = np.zeros((20, 24), int)
    labels[2:7, 3:9] = 1
    labels[7:15, 5:9] = 2
    labels[9, 8] = 0
    write_rois(path := tmp_path / "a.zip", labels)
    roifile.roiwrite(path, box(20, subtype=ROI_SUBTYPE.TEXT, text="a caption"))
    np.testing.assert_array_equal(read_rois(path, labels.shape), labels)


@pytest.mark.parametrize(("plane", "columns"), [(0, [0, 1]), (1, [0, 2, 4]), (3, [0, 3, 5])])
def test_regions_count_on_their_own_plane(plane, columns, tmp_path):
    stack = np.random.default_rng(0).integers(0, 255, (2, 2, 2, 8, 9), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TZCYX"})
    regions = [
        box(0),
        box(1, position=2),
        box(2, position=3),
        box(3, c_position=1, z_position=2, t_position=2),
        box(4, c_position=2, z_position=2, t_position=1),
        box(5, name="0007-0002-0005"),
    ]
    roifile.roiwrite(tmp_path / "a.zip", regions)
    labels = labels_for(read_image(tmp_path / "a.tif", Choice(plane=plane)), tmp_path / "a.zip", plane)
    assert np.flatnonzero(labels[2]).tolist() == columns


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ([box(0, position=1), box(2, position=2)], "regions of 2 slices"),
        ([ImagejRoi(roitype=ROI_TYPE.LINE, name="ruler", x2=5.0)], "'ruler', a line"),
        ([box(50)], "all lie outside"),
    ],
)
def test_regions_that_cannot_be_labels_are_refused(regions, message, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((8, 9)))
    roifile.roiwrite(tmp_path / "a.zip", regions)
    with pytest.raises(ValueError, match=message):
        labels_for(read_image(tmp_path / "a.npy"), tmp_path / "a.zip", None)
