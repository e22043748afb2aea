"""Files as users save them."""

import shutil

import imageio.v3 as iio
import numpy as np
import pymc as pm
import pytest
import tifffile
import xarray as xr

import pmjump as pj
from pmjump.io.archive import read_archive, write_archive
from pmjump.io.atomic import replacing
from pmjump.io.images import Choice, read_image, read_labels
from tests import STORED

GREY = np.random.default_rng(0).integers(0, 255, (20, 30), dtype=np.uint8)
LABELS = np.kron(np.array([[1, 0, 2], [0, 3, 0]]), np.ones((5, 5), int))


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("rgb.png", np.dstack([GREY] * 3)),
        ("rgba.png", np.dstack([GREY, GREY, GREY, np.full_like(GREY, 255)])),
        ("deep.png", GREY.astype(np.uint16)),
        ("float.TIF", GREY.astype(np.float32)),
        ("plane.tiff", GREY[None]),
        ("old.bmp", GREY),
    ],
)
def test_a_grey_image_reads_the_same_however_it_was_saved(tmp_path, name, pixels):
    iio.imwrite(tmp_path / name, pixels)
    np.testing.assert_array_equal(read_image(tmp_path / name).pixels, GREY)


def test_pixel_size_and_channels_of_an_imagej_tiff(tmp_path):
    metadata = {"axes": "CYX", "unit": "nm"}
    tifffile.imwrite(
        tmp_path / "a.tif", np.array([GREY, GREY // 2]), imagej=True, resolution=(0.01, 0.01), metadata=metadata
    )
    image = read_image(tmp_path / "a.tif", Choice(channel=1))
    assert image.pixel_size == pytest.approx(0.1)
    np.testing.assert_array_equal(image.pixels, GREY // 2)


def test_a_stack_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.array([GREY] * 5), imagej=True, metadata={"axes": "ZYX"})
    with pytest.raises(ValueError, match="one plane"):
        read_image(tmp_path / "stack.tif")


@pytest.mark.parametrize(
    "saved",
    [
        (LABELS > 0) * np.uint8(255),
        np.uint16(1000) * LABELS.astype(np.uint16),
        np.eye(4, dtype=np.uint8)[LABELS, 1:] * 200,
    ],
)
def test_masks_numbers_and_colours_give_the_same_objects(tmp_path, saved):
    iio.imwrite(tmp_path / "labels.png", saved)
    np.testing.assert_array_equal(read_labels(tmp_path / "labels.png"), LABELS)


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    (tmp_path / "kept").write_text("before")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "kept") as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]


def test_a_later_format_is_refused(tmp_path):
    write_archive(tmp_path / "m", {"pmjump_format": 99}, {})
    with pytest.raises(ValueError, match="Upgrade"):
        read_archive(tmp_path / "m")


def test_a_membrane_model_of_format_1_opens():
    model = pj.MembraneModel.load(STORED / "format-1-membranes.model")
    np.testing.assert_allclose(model.band(GREY), 2 / 3, rtol=1e-6)


def test_a_run_of_format_1_opens_and_goes_on(tmp_path):
    shutil.copytree(STORED / "format-1-run", tmp_path / "run")
    with pm.Model():
        scene = pj.Scene("s", pm.Poisson.dist(3), {"x": pm.Normal.dist()})
        drawn = pj.sample_to_disk(tmp_path / "run", 8, tune=0, chains=1).posterior["s"].to_numpy()
    assert drawn.shape[:2] == (1, 8)
    stored = read_archive(STORED / "format-1-run/chain-0/draws-0.npz")[1]["v.s"]
    np.testing.assert_equal([scene.unpack(one).x for one in drawn[0, :4]], [scene.unpack(one).x for one in stored])


def test_posteriors_of_format_1_open_whole():
    stored = STORED
    trees = {kind: xr.load_datatree(stored / f"format-1-{kind}.nc") for kind in ("segment", "register", "track")}
    assert {tree.attrs["pmjump_format"] for tree in trees.values()} == {1}
    assert len(pj.Measurements.read([stored / "format-1-segment.nc"]).label) == 2
    assert trees["register"]["posterior/volume"].sizes == {"chain": 4, "draw": 2, "label": 3}
    assert trees["track"]["posterior/present"].max() >= 1
