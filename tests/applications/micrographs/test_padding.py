"""Padding and NaN are outside the image, and a constant background is not."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

import pmjump as pj
from pmjump.analysis.scoring import f1_score
from pmjump.applications.micrographs.field_of_view import FieldOfView
from pmjump.applications.micrographs.training.data import TrainingSet
from tests import STORED

ROWS, COLUMNS = np.indices((96, 128))
CENTRES = [(20, 20), (22, 60), (25, 105), (68, 25), (70, 65), (72, 125)]
LABELS = sum(n * (np.hypot(ROWS - r, COLUMNS - c) < 8) for n, (r, c) in enumerate(CENTRES, start=1))
NOISE = np.random.default_rng(0).normal(0, 10, LABELS.shape)
CLEAN = np.clip(60 + 90 * (LABELS > 0) + NOISE, 1, 254).astype(np.uint8)
CLIPPED = np.clip(120 * (LABELS > 0) + NOISE, 0, 255).astype(np.uint8)
MOSAIC = np.tile(CLEAN, (3, 3))
WHOLE = np.s_[0:96, 0:128]


def with_scale_bar(image, box, ground=0):
    picture = Image.fromarray(image)
    left, top, *_ = box
    pen = ImageDraw.Draw(picture)
    pen.rectangle(box, fill=ground)
    pen.text((left + 8, top + 2), "5 um", fill=255 - ground)
    pen.rectangle((left + 5, top + 17, left + 44, top + 19), fill=255 - ground)
    return np.array(picture)


def with_strip(image, ground=0):
    rows, columns = image.shape
    return with_scale_bar(np.pad(image, ((0, 24), (0, 0))), (0, rows, columns, rows + 24), ground)


def compressed(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=85)
    return np.array(Image.open(file))


def blanked(image, *parts):
    image = image.copy()
    for part in parts:
        image[part] = 0
    return image


STRIPS = {
    "offset": (np.pad(CLEAN.astype(np.uint16) + 32768, 8), np.s_[8:104, 8:136]),
    "one pixel": (np.pad(CLEAN, 1), np.s_[1:97, 1:129]),
    "wide": (np.pad(CLEAN, 200), np.s_[200:296, 200:328]),
    "background's level": (np.pad(CLEAN, ((0, 9), (0, 30)), constant_values=60), WHOLE),
    "two colours": (np.pad(np.pad(CLEAN, 9), 7, constant_values=255), np.s_[16:112, 16:144]),
    "colour": (np.pad(np.dstack([CLEAN, CLEAN // 2, CLEAN // 3]), ((0, 9), (0, 3), (0, 0))), WHOLE),
    "black scale bar": (with_strip(CLEAN), WHOLE),
    "white scale bar": (with_strip(CLEAN, 255), WHOLE),
    "JPEG": (compressed(with_strip(np.pad(CLEAN, 21))), np.s_[21:117, 21:149]),
    "clipped": (np.pad(CLIPPED, 20), np.s_[20:116, 20:148]),
    "noiseless": (np.pad(60 + 90 * (LABELS > 0), 20), np.s_[20:116, 20:148]),
    "NaN": (np.pad(CLEAN.astype(float), (0, 5), constant_values=np.nan), WHOLE),
}
IRREGULAR = {
    "rotated": lambda image: ndimage.rotate(image, 20, order=0),
    "slightly rotated": lambda image: ndimage.rotate(image, 3, order=0),
    "rotated within the frame": lambda image: ndimage.rotate(image, 10, order=0, reshape=False),
    "missing corner": lambda image: blanked(image, np.s_[192:, 256:]),
    "missing middle": lambda image: blanked(image, np.s_[96:192, 128:256]),
    "gutters": lambda image: blanked(image, np.s_[94:98], np.s_[:, 126:130]),
    "round": lambda image: image * (np.hypot(*(np.indices(image.shape).T - (144, 192)).T) < 170),
    "inset": lambda image: with_scale_bar(image, (320, 250, 369, 273)),
}
UNPADDED = {
    "synthetic": 200.0 * (LABELS > 0),
    "masked": CLEAN * (LABELS > 0),
    "blurred": ndimage.gaussian_filter(200.0 * (LABELS > 0), 1).astype(np.uint8),
    "clipped": CLIPPED,
    "mostly clipped": np.clip(120 * (LABELS > 0) + NOISE - 15, 0, None),
    "saturated": np.where(np.roll(LABELS, (28, 28), (0, 1)), 255, CLEAN),
    "squares": 200 * ((ROWS % 45 > 15) & (COLUMNS % 40 > 15)),
    "lattice": CLEAN * (np.hypot(ROWS % 20 - 10, COLUMNS % 20 - 10) < 8),
    "one cell": CLEAN * (np.hypot(ROWS - 48, COLUMNS - 60) < 35),
    "lines": CLEAN * (abs(ROWS % 30 - 15) < 1.6),
    "vignetted": np.clip(CLEAN - 1.3 * np.hypot(ROWS - 48, COLUMNS - 64), 0, None).astype(np.uint8),
    "blank": 0 * CLEAN,
}


@pytest.fixture(scope="module", params=["no model", "model"])
def model(request):
    return pj.MicrographModel.load(STORED / "format-1.model") if request.param == "model" else None


@pytest.mark.parametrize("name", STRIPS)
def test_strips_are_cut_off_exactly(name):
    image, box = STRIPS[name]
    field = FieldOfView.of(image)
    assert field.box == box and not field.outside.any()


@pytest.mark.parametrize("name", IRREGULAR)
def test_irregular_padding_is_found_to_within_its_blended_edge(name):
    field = FieldOfView.of(IRREGULAR[name](MOSAIC))
    is_seen = field.put_back(~field.outside)
    is_picture = IRREGULAR[name](np.ones_like(MOSAIC)) == 1
    assert np.sum(is_seen & ~is_picture) <= 0.002 * np.sum(~is_picture)
    assert is_seen[ndimage.minimum_filter(is_picture, 7, mode="constant")].all()


@pytest.mark.parametrize("name", UNPADDED)
def test_a_constant_background_is_no_padding(name):
    assert FieldOfView.of(UNPADDED[name]).is_whole


def test_a_padded_image_gives_the_clean_ones_objects_in_its_own_coordinates(model):
    clean = pj.segment(CLEAN, model, draws=8)
    padded = pj.segment(with_strip(np.pad(CLEAN, 8)), model, draws=8)
    assert f1_score([(LABELS, clean.labels)]) == 1
    np.testing.assert_array_equal(padded.labels, np.pad(clean.labels, ((8, 32), (8, 8))))
    pd.testing.assert_frame_equal(padded.objects.eval("row = row - 8\ncolumn = column - 8"), clean.objects)
    outlines = [result.posterior["posterior/objects_outline"] for result in (padded, clean)]
    np.testing.assert_allclose(outlines[0] - 8, outlines[1], atol=1e-4)
    assert len(pj.Measurements.read([padded]).label) == 5


@pytest.mark.parametrize(("fill", "tile"), [(0, None), (255, 100), (np.nan, None)])
def test_a_rotated_image_gives_the_same_objects(model, fill, tile):
    result = pj.segment(ndimage.rotate(CLEAN.astype(float), 40, order=0, cval=fill), model, draws=8, tile=tile)
    labels = ndimage.rotate(LABELS, 40, order=0, cval=-1)
    assert f1_score([(np.maximum(labels, 0), result.labels)]) == 1
    assert result.objects["touches_frame"].sum() == 1 and not result.labels[labels < 0].any()
    np.testing.assert_allclose(result.objects["area"], np.bincount(result.labels.ravel())[1:], rtol=0.12)


def test_an_object_goes_on_over_dead_pixels(model):
    is_dead = (np.random.default_rng(1).random(CLEAN.shape) < 0.03) | (COLUMNS == 62)
    result = pj.segment(np.ma.array(np.where(is_dead, 255, CLEAN), mask=is_dead), model, draws=8)
    assert f1_score([(LABELS, result.labels)]) == 1 and result.objects["touches_frame"].sum() == 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_bright_ring_on_a_constant_background_does_not_hang():
    # Its filled hole lies below the background.
    distance = np.hypot(ROWS - 48, COLUMNS - 60)
    result = pj.segment(np.select([distance < 30, distance < 33], [90, 255], 100), draws=8)
    assert np.isfinite(result.pixel_probability).all()


def test_training_sees_neither_strips_nor_corners():
    def prepared(image, labels):
        return TrainingSet.prepare([image], [labels], None, None, [None], ["a"]).images[0]

    clean = prepared(CLEAN, LABELS)
    np.testing.assert_equal(vars(prepared(with_strip(CLEAN), np.pad(LABELS, ((0, 24), (0, 0))))), vars(clean))
    rotated = prepared(*(ndimage.rotate(values, 30, order=0) for values in (CLEAN, LABELS)))
    assert (rotated.labels >= 0).sum() == pytest.approx(CLEAN.size, rel=0.12)
    assert rotated.pixels[rotated.labels == 0].mean() == pytest.approx(clean.pixels[LABELS == 0].mean(), abs=0.02)


def test_no_membrane_lies_in_the_padding():
    # This model gives every pixel of an image the same probability.
    membranes = pj.MembraneModel.load(STORED / "format-1-membranes.model")
    rotated = ndimage.rotate(CLEAN.astype(float), 30, order=0, cval=np.nan)
    band = membranes.band(rotated)
    assert band[np.isfinite(rotated)].min() > 0.6 and np.mean(band[np.isnan(rotated)] > 0) < 0.01
