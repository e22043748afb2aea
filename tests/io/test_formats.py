"""One picture, saved as people save it, reads the same; a damaged one gets one line that names it."""

import struct

import imageio.v3 as iio
import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile

from pmjump.applications.micrographs.intensity import normalised
from pmjump.cli.main import main
from pmjump.io.folders import named_images
from pmjump.io.images import Choice, read_image

GREY = np.random.default_rng(0).integers(0, 256, (20, 24)).astype(np.uint8)
DEEP, OTHER = GREY.astype(np.uint16) * 257, GREY[::-1]
STACK = np.array([[OTHER, OTHER], [OTHER, GREY], [OTHER, OTHER]])


def tiff(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def picture(pixels):
    return lambda path: iio.imwrite(path, pixels, extension=".png")


def mrc(pixels):
    return lambda path: mrcfile.write(path, pixels[..., ::-1, :], voxel_size=2500.0)


def series(path):
    with tifffile.TiffWriter(path) as file:
        for pixels in (OTHER, GREY, GREY[::4, ::4]):
            file.write(pixels)


def nifti(path):
    image = nibabel.Nifti1Image(GREY[..., None], np.diag([0.25, 0.25, 1, 1]))
    image.header.set_xyzt_units("micron")
    nibabel.save(image, path)


def digital_micrograph(version, pixels=DEEP, kind=10):
    """The least that the format needs: a tree of tags, with a thumbnail and then the image."""
    word = ">i" if version == 3 else ">q"

    def entry(name, value):
        if isinstance(value, dict | list):
            body = group(value)
        else:
            kind = {"<i4": 3, "<u2": 4, "<f4": 6, "|u1": 10}[value.dtype.str]
            info = [20, kind, value.size] if value.ndim else [kind]
            body = b"%%%%" + b"".join(struct.pack(word, n) for n in [len(info), *info]) + value.tobytes()
        head = struct.pack(">BH", 20 + isinstance(value, np.ndarray | np.generic), len(name)) + name.encode()
        return head + struct.pack(">q", len(body)) * (version == 4) + body

    def group(tags):
        items = tags.items() if isinstance(tags, dict) else [("", tag) for tag in tags]
        return (
            bytes([isinstance(tags, dict), 1]) + struct.pack(word, len(tags)) + b"".join(entry(*item) for item in items)
        )

    def image(pixels, kind):
        axis = {
            "Origin": np.float32(0),
            "Scale": np.float32(250),
            "Units": np.frombuffer("nm".encode("utf-16-le"), "<u2"),
        }
        about = {"Calibrations": {"Dimension": [axis, axis]}, "Data": pixels.ravel(), "DataType": np.int32(kind)}
        layout = {"Dimensions": list(map(np.int32, pixels.shape[::-1])), "PixelDepth": np.int32(pixels.itemsize)}
        return {"ImageData": about | layout}

    body = group({"ImageList": [image(np.zeros((2, 2), "<i4"), 23), image(pixels, kind)]})
    return lambda path: path.write_bytes(
        struct.pack(">i", version) + struct.pack(word, len(body)) + struct.pack(">i", 1) + body + bytes(8)
    )


IMAGEJ = {"imagej": True, "resolution": (4, 4)}
FORMS = {
    "16 bit.png": (picture(DEEP), None),
    "RGB.PNG": (picture(np.dstack([GREY] * 3)), None),
    "alpha é.png": (picture(np.dstack([GREY, 255 + 0 * GREY])), None),
    "lzw.TIF": (tiff(DEEP, compression="lzw"), None),
    "32 bit.tif": (tiff(GREY.astype(np.uint32) << 20, tile=(16, 16)), None),
    "float.tiff": (tiff(GREY / np.float32(255), compression="zlib", byteorder=">"), None),
    "white is zero.tif": (tiff(~GREY, photometric="miniswhite"), None),
    "imagej.tif": (tiff(GREY, metadata={"unit": "um"}, **IMAGEJ), 0.25),
    "hyperstack.tif": (tiff(STACK, metadata={"unit": "um", "axes": "ZCYX"}, **IMAGEJ), 0.25),
    "stack.ome.tif": (
        tiff(STACK.swapaxes(0, 1), metadata={"axes": "CZYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}),
        0.25,
    ),
    "72 dpi.tif": (tiff(GREY, resolution=(28.346, 28.346), resolutionunit="centimeter"), None),
    "series and thumbnail.tif": (series, None),
    "float.mrc": (mrc(GREY.astype("f")), 0.25),
    "stack.MRC": (mrc(STACK[:, 1].astype(np.int16)), 0.25),
    "gatan.dm3": (digital_micrograph(3), 0.25),
    "gatan.dm4": (digital_micrograph(4), 0.25),
    "bytes.dm3": (digital_micrograph(3, GREY, 6), 0.25),
    "slice.nii.gz": (nifti, 0.25),
    "stack.npy": (lambda path: np.save(path, STACK[:, 1]), None),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_picture_and_its_pixel_size(name, tmp_path):
    save, pixel_size = FORMS[name]
    save(tmp_path / name)
    [path] = named_images([tmp_path]).values()
    image = read_image(path, Choice(channel=1, plane=1))
    np.testing.assert_allclose(normalised(image.pixels.astype(float)), normalised(GREY.astype(float)), atol=1e-6)
    assert image.pixel_size == pixel_size


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 3], lambda data: b"some text\n" * 200],
    ids=["empty", "cut", "text"],
)
def test_a_damaged_file_gets_one_line(name, damage, tmp_path, capfd):
    FORMS[name][0](path := tmp_path / name)
    path.write_bytes(damage(path.read_bytes()))
    assert main(["segment", str(path), "--out", str(tmp_path / "out"), "--plane", "1"]) == 1
    [line] = capfd.readouterr().err.splitlines()
    assert f"{name} cannot be read" in line
