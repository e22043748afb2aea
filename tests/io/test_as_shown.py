"""A file is read as its format's viewers show it."""

import struct
from pathlib import Path

import imagecodecs
import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from pmjump.cli.main import main
from pmjump.io.annotations import labels_for
from pmjump.io.folders import Companions
from pmjump.io.images import Choice, read_image, read_labels, write_tiff
from pmjump.io.rois import write_rois

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (20, 24), np.uint8)
COLOUR = RNG.integers(0, 256, (20, 24, 3), np.uint8)
LABELS = np.kron([[1, 0, 2, 0], [0, 0, 0, 0], [3, 0, 0, 0], [0, 0, 0, 0]], np.ones((5, 6))).astype(np.uint8)


def tiff(path, pixels, **options):
    tifffile.imwrite(path, pixels, **options)
    return path


def mrc(path, pixels, edits=()):
    """`edits` are bytes to write at offsets of the header."""
    mrcfile.write(path, pixels, voxel_size=10.0)
    data = bytearray(path.read_bytes())
    for offset, new in dict(edits).items():
        data[offset : offset + len(new)] = new
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_as_pillow_applies_it(orientation, suffix, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(GREY).save(path := tmp_path / f"a{suffix}", exif=exif)
    with path.open("rb") as file:
        np.testing.assert_array_equal(read_image(path).pixels, ImageOps.exif_transpose(Image.open(file)))


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif"])
def test_a_palette_gives_colours_to_images_and_numbers_to_labels(suffix, tmp_path):
    palette = RNG.integers(1, 256, (256, 3), np.uint8)
    for name, entries in (("a", GREY), ("labels", LABELS)):
        picture = Image.fromarray(entries)
        picture.putpalette(palette.tobytes())
        picture.save(tmp_path / f"{name}{suffix}")
    np.testing.assert_array_equal(read_image(tmp_path / f"a{suffix}").pixels, palette[GREY])
    np.testing.assert_array_equal(read_labels(tmp_path / f"labels{suffix}"), LABELS)


def test_labels_survive_a_reordered_palette(tmp_path):
    picture = Image.fromarray(3 - LABELS)
    picture.putpalette([200, 0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0])
    picture.save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_labels(tmp_path / "a.png"), LABELS)


def test_imagejs_lookup_table_leaves_the_values(tmp_path):
    green = np.outer([0, 256, 0], np.arange(256)).astype(np.uint16)
    np.testing.assert_array_equal(read_image(tiff(tmp_path / "a.tif", GREY, imagej=True, colormap=green)).pixels, GREY)


@pytest.mark.parametrize(("mode", "suffix"), [("CMYK", ".tif"), ("YCbCr", ".tif"), ("CMYK", ".jpg")])
def test_other_colour_spaces_become_rgb(mode, suffix, tmp_path):
    Image.fromarray(COLOUR).convert(mode).save(
        path := tmp_path / f"a{suffix}", **{"quality": 100} if suffix == ".jpg" else {}
    )
    np.testing.assert_allclose(read_image(path).pixels.astype(int), COLOUR, atol=3)


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_png_of_16_bits_keeps_them(channels, tmp_path):
    deep = RNG.integers(0, 4096, GREY.shape, np.uint16)
    opaque = np.full_like(deep, 65535)
    layers = {2: [deep, opaque], 3: [deep] * 3, 4: [deep] * 3 + [opaque]}[channels]
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack(layers)))
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").pixels, deep)


def test_pillows_limit_on_size_is_not_ours_and_is_left_alone(tmp_path, monkeypatch):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert (read_image(tmp_path / "a.png").pixels.shape, Image.MAX_IMAGE_PIXELS) == (GREY.shape, 10)


def test_transparency_is_no_channel_but_a_fourth_stain_is(tmp_path):
    alpha = np.uint8(255) * (LABELS > 0)
    Image.fromarray(np.dstack([GREY, alpha])).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").pixels, np.where(alpha, GREY, np.nan))
    Image.fromarray(np.dstack([0 * COLOUR, alpha])).save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_labels(tmp_path / "mask.png"), LABELS)
    stains = np.dstack([COLOUR, GREY])
    np.testing.assert_array_equal(read_image(tiff(tmp_path / "a.tif", stains, photometric="rgb")).pixels, stains)


def test_an_animation_is_a_stack(tmp_path):
    Image.fromarray(~GREY).save(path := tmp_path / "a.png", save_all=True, append_images=[Image.fromarray(GREY)])
    np.testing.assert_array_equal(read_image(path, Choice(plane=1)).pixels, GREY)


@pytest.mark.parametrize("flagged", [0, 1])
def test_a_pyramid_is_its_largest_level(flagged, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for step in (1, 2, 4):
            file.write(GREY[::step, ::step], subfiletype=flagged if step > 1 else 0)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").pixels, GREY)


def test_each_file_of_an_ome_set_is_its_own_image(tmp_path):
    planes = "".join(
        f'<TiffData FirstT="{time}" FirstC="{channel}" IFD="{channel}" PlaneCount="1">'
        f'<UUID FileName="{time}.ome.tif">urn:uuid:{time}</UUID></TiffData>'
        for time, channel in np.ndindex(2, 3)
    )
    for time, pixels in enumerate((~COLOUR, COLOUR)):
        xml = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{time}">'
            '<Image><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" SizeX="24" SizeY="20" SizeC="3" '
            f'SizeZ="1" SizeT="2" PhysicalSizeX="0.5" PhysicalSizeY="0.5">{planes}</Pixels></Image></OME>'
        )
        options = {"description": xml, "metadata": None, "photometric": "minisblack"}
        tiff(tmp_path / f"{time}.ome.tif", np.moveaxis(pixels, -1, 0), **options)
    for choice in (Choice(), Choice(plane=0)):
        image = read_image(tmp_path / "1.ome.tif", choice)
        np.testing.assert_array_equal(image.pixels, COLOUR)
        assert image.pixel_size == 0.5
    np.testing.assert_array_equal(read_image((tmp_path / "0.ome.tif").rename(tmp_path / "x.tif")).pixels, ~COLOUR)


@pytest.mark.parametrize(
    ("pixels", "edits"),
    [
        (GREY.view(np.int8), {152: struct.pack("<ii", 1146047817, 0)}),
        (GREY.view(np.int8), {76: struct.pack("<ff", 0, 255)}),
        (GREY.view(np.int8), {76: bytes(8), 108: bytes(4)}),
        (GREY.astype("f4"), {208: bytes(8)}),
        (GREY.astype(">i2"), {208: bytes(8)}),
    ],
    ids=["IMOD's bytes", "bytes by their range", "old bytes", "no stamp", "no stamp, big-endian"],
)
def test_mrc_has_its_first_row_at_the_bottom(pixels, edits, tmp_path):
    np.testing.assert_array_equal(read_image(mrc(tmp_path / "a.mrc", pixels, edits)).pixels, GREY[::-1])


def test_signed_mrc_bytes_stay_signed(tmp_path):
    np.testing.assert_array_equal(read_image(mrc(tmp_path / "a.mrc", GREY.view("i1"))).pixels, GREY.view("i1")[::-1])


@pytest.mark.parametrize(
    ("resolution", "unit", "expected"),
    [
        (300 / 2.54, "centimeter", None),
        (118, "centimeter", None),
        (10, "centimeter", None),
        (1, "centimeter", None),
        (25.4, "inch", None),
        (1200, "inch", None),
        (40_000, "none", None),
        (40_000, "centimeter", 0.25),
        (500, "centimeter", 20),
        (101_600, "inch", 0.25),
    ],
)
def test_only_a_real_resolution_is_a_pixel_size(resolution, unit, expected, tmp_path):
    path = tiff(tmp_path / "a.tif", GREY, resolution=(resolution, resolution), resolutionunit=unit)
    assert read_image(path).pixel_size == expected


def test_other_placeholders_are_no_pixel_size(tmp_path):
    scan = nibabel.Nifti1Image(GREY, np.eye(4))
    scan.header.set_xyzt_units("mm")
    nibabel.save(scan, tmp_path / "itk.nii")
    for name, edits in {
        "zero": {40: bytes(12)},
        "negative": {40: struct.pack("<ff", -240, -200)},
        "no grid": {28: bytes(12)},
    }.items():
        mrc(tmp_path / f"{name}.mrc", GREY.astype("f4"), edits)
    tiff(tmp_path / "converted.ome.tif", GREY, metadata={"PhysicalSizeX": 352.7778, "PhysicalSizeY": 352.7778})
    assert [read_image(path).pixel_size for path in tmp_path.iterdir()] == [None] * 5


def test_labels_too_deep_for_imagej_keep_their_pixel_size(tmp_path):
    write_tiff(tmp_path / "a.tif", LABELS.astype(np.uint32), 0.25)
    assert read_image(tmp_path / "a.tif").pixel_size == 0.25


@pytest.mark.parametrize("labels_name", ["labels.npy", "labels.zip"])
@pytest.mark.parametrize("drawn_on", ["shown", "stored"])
@pytest.mark.parametrize(("name", "turn"), [("a.mrc", np.flipud), ("a.tif", lambda stored: np.rot90(stored, -1))])
def test_labels_land_on_a_turned_image_whichever_way_they_were_drawn(name, turn, drawn_on, labels_name, tmp_path):
    stored = (GREY + 200.0 * (LABELS > 0)).astype("f4")
    mrc(tmp_path / "a.mrc", stored)
    tiff(tmp_path / "a.tif", stored, extratags=[(274, "H", 1, 6)])
    drawn = turn(LABELS) if drawn_on == "shown" else LABELS
    np.save(tmp_path / "labels.npy", drawn)
    write_rois(tmp_path / "labels.zip", drawn)
    found = labels_for(read_image(tmp_path / name), tmp_path / labels_name, None)
    np.testing.assert_array_equal(found > 0, turn(LABELS) > 0)


def test_a_stack_of_labels_gives_the_chosen_plane(tmp_path):
    path = tiff(tmp_path / "a.tif", np.array([0 * LABELS, LABELS]), imagej=True, metadata={"axes": "ZYX"})
    np.testing.assert_array_equal(labels_for(read_image(path, Choice(plane=1)), path, 1), LABELS)


def test_a_file_of_unknown_format_is_named(tmp_path, capsys):
    for name in ("cells.czi", "a_labels.zip", "counts.csv", ".hidden"):
        (tmp_path / name).touch()
    assert main(["train", str(tmp_path), "--out", str(tmp_path / "model")]) == 1
    assert "unknown format: cells.czi. Save" in capsys.readouterr().out


def test_pairing_lists_a_folder_once(tmp_path, monkeypatch):
    for number in range(5):
        (tmp_path / f"{number}_labels.png").touch()
    listed = []
    iterdir = Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda folder: listed.append(folder) or iterdir(folder))
    companions = Companions()
    found = [companions.require(tmp_path / f"{number}.tif", "labels").name for number in range(5)]
    assert (found, listed) == ([f"{number}_labels.png" for number in range(5)], [tmp_path])
