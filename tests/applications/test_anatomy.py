"""`register`, on arrays and on files."""

from pathlib import Path

import arviz as az
import imageio.v3 as iio
import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK as itk
import xarray as xr
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage import data as data_sets

import pmjump as pj
from benchmarks.anatomy import with_skull
from benchmarks.cascade import phantom
from benchmarks.pairs import cases, dice, score
from pmjump.applications.anatomy.padding import without_padding
from pmjump.cli.main import main
from pmjump.io.images import write_tiff
from pmjump.ops import INTERPRETED

TEMPLATE, LABELS = (np.pad(x, 8) for x in phantom((80, 72)))


def deformed(seed=0, image=TEMPLATE, labels=LABELS, turn=0.2, size=1.5):
    rng, centre = np.random.default_rng(seed), np.reshape(image.shape, (-1, *[1] * image.ndim)) / 2
    wobble = ndimage.gaussian_filter(rng.normal(size=(image.ndim, *image.shape)), (0, *[8] * image.ndim), mode="wrap")
    matrix = Rotation.from_euler("z", turn).as_matrix()[: image.ndim, : image.ndim]
    truth = np.tensordot(matrix, np.indices(image.shape) - centre, 1) + centre + 1 + size * wobble / wobble.std()
    return ndimage.map_coordinates(image, truth, order=1), ndimage.map_coordinates(labels, truth, order=0), truth


def error(result, truth, where):
    return np.linalg.norm(result.positions - truth, axis=0)[where > 0].mean()


@pytest.mark.slow
@pytest.mark.parametrize("turn", [0.0, 0.9])
def test_the_map_and_its_inverse_are_recovered(turn):
    patient, labels, truth = deformed(turn=turn)
    points = np.argwhere(labels > 0)[::97]
    result = pj.register(TEMPLATE, patient, labels=LABELS, landmarks=truth[:, *points.T].T, draws=0)
    assert error(result, truth, labels) < 0.5
    assert result.jacobian.min() > 0
    assert np.linalg.norm(result.landmarks - points, axis=1).mean() < 0.5
    there = [ndimage.map_coordinates(axis, result.inverse()[:, LABELS > 0], order=1) for axis in result.positions]
    np.testing.assert_allclose(there, np.nonzero(LABELS), atol=0.1)


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda x: 4000 - 3000 * x, None),
        (lambda x: x**2.5, None),
        (lambda x: np.sin(2.8 * x), "contrast"),
        (lambda x: with_skull(255 * x), "shell"),
    ],
)
def test_other_contrasts_and_a_skull_are_survived(change, note):
    template, labels = (np.pad(x, 6) for x in (np.where(LABELS > 0, 0.35 + 0.65 * TEMPLATE, 0), LABELS))
    patient, labels, truth = deformed(1, template, labels)
    result = pj.register(template, change(patient), draws=0)
    assert error(result, truth, labels) < 0.9
    assert [note in line for line in result.notes] == [True] * bool(note)


def test_a_second_channel_a_mask_and_matched_landmarks_each_help():
    patient, labels, truth = deformed(2, size=2.5, turn=0)
    outlines = 1.0 * (LABELS > 0), 1.0 * (labels > 0)
    alone = error(pj.register(*outlines, draws=0), truth, labels)
    both = pj.register(np.dstack([outlines[0], TEMPLATE]), np.dstack([outlines[1], patient]), channel_axis=-1, draws=0)
    points = np.argwhere(labels > 0)[::53]
    matched = pj.register(*outlines, landmarks=truth[:, *points.T].T, patient_landmarks=points, draws=0)
    assert both.warped.shape == (*labels.shape, 2)
    assert max(error(both, truth, labels), error(matched, truth, labels)) < alone / 2
    mask = np.ones(labels.shape, bool)
    mask[30:50, 30:50] = False
    assert error(pj.register(TEMPLATE, np.where(mask, patient, np.nan), mask=mask, draws=0), truth, labels * mask) < 0.6


def test_the_right_template_is_chosen_and_a_lesion_is_the_peak():
    patient, labels, _ = deformed(3)
    centre = np.unravel_index(ndimage.distance_transform_edt(labels == 3).argmax(), labels.shape)
    distance = np.linalg.norm(np.indices(labels.shape).T - centre, axis=-1).T
    others = [np.pad(phantom((80, 72), seed)[0], 8) for seed in (1, 2)]
    result = pj.register([others[0], TEMPLATE, others[1]], np.where(distance < 4, 0, patient), draws=0)
    assert result.template == 1
    assert distance.flat[result.abnormality.argmax()] < 5


def test_variation_is_learned_from_a_population():
    def learned(turn, size):
        patients = [deformed(seed, turn=turn * (-1) ** seed, size=size)[0] for seed in range(2)]
        return pj.learn_variation([pj.register(TEMPLATE, patient, draws=15) for patient in patients])

    calm, wild = learned(0.1, 0.5), learned(0.4, 2.0)
    assert wild.rotation == pytest.approx(0.4, rel=0.25)
    assert calm.rotation == pytest.approx(0.1, rel=0.4)
    assert wild.local > 2 * calm.local


def test_chains_that_disagree_are_reported():
    result = pj.register(TEMPLATE, deformed()[0], labels=LABELS, draws=30)
    result.draws.volumes[0, :, 2] += 500
    assert "chains disagree on label 2" in result.notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patient": np.full((40, 40), 7)}, "patient is constant"),
        ({"patient": np.random.default_rng(0).random((9, 9, 9))}, "2-D.*3-D"),
        ({"patient_affine": [[1, 0, 500], [0, 1, 0], [0, 0, 1]]}, "do not overlap"),
        ({"patient": np.nan * TEMPLATE}, "NaN or infinite everywhere"),
        ({"patient_affine": np.diag([0.001, 0.001, 1])}, "right unit"),
        ({"labels": LABELS[1:]}, "share a grid"),
        ({"labels": TEMPLATE}, "whole numbers"),
        ({"mask": 0 * LABELS}, "mask is empty"),
        ({"landmarks": [[500, 2]]}, "outside its image"),
        ({"patient_landmarks": [[5, 2]]}, "as many"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        pj.register(**{"template": TEMPLATE, "patient": TEMPLATE} | options)


def resampled_by_itk(moving, fixed, displacement):
    transform = itk.DisplacementFieldTransform(itk.ReadImage(displacement, itk.sitkVectorFloat64))
    return itk.GetArrayFromImage(itk.Resample(itk.ReadImage(moving, itk.sitkFloat32), itk.ReadImage(fixed), transform))


@pytest.mark.exhaustive
@pytest.mark.parametrize("shape", [(70, 64), (36, 40, 32)])
def test_itk_reads_the_displacement_between_oblique_mirrored_anisotropic_grids(shape, tmp_path):
    def affine(turn, sides, shape):
        matrix = Rotation.from_rotvec(np.multiply(turn, [len(shape) == 3, 0, 1])).as_matrix() * sides
        return nibabel.affines.from_matvec(matrix, [40, -25, 0] - matrix[:, : len(shape)] @ shape / 2)

    image, labels = phantom(shape)
    own, other = affine(0.3, (1, 1.1, 1.2), shape), affine(-0.2, (-1.3, 0.9, 1.4), shape)
    axes = [*range(len(shape)), 3]
    between = (np.linalg.inv(own) @ other)[np.ix_(axes, axes)]
    patient, truth = (ndimage.affine_transform(x, between, order=0) for x in deformed(0, image, labels, 0.1, 1.0)[:2])
    for name, values, where in (("t", 100 * image, own), ("l", 1.0 * labels, own), ("p", 100 * patient, other)):
        nibabel.save(nibabel.Nifti1Image(values.astype("f"), where), tmp_path / f"{name}.nii.gz")
    t, p, out = tmp_path / "t.nii.gz", tmp_path / "p.nii.gz", tmp_path / "out"
    assert (
        main([str(x) for x in ("register", t, p, "--labels", tmp_path / "l.nii.gz", "--draws", 4, "--out", out)]) == 0
    )
    warped, carried, shares = (nibabel.load(out / f"{name}.nii.gz") for name in ("warped", "labels", "probabilities"))
    np.testing.assert_allclose(warped.affine, other, atol=1e-5)
    np.testing.assert_allclose(resampled_by_itk(t, p, out / "displacement.nii.gz").T, warped.get_fdata(), atol=0.02)
    assert (
        np.corrcoef(resampled_by_itk(p, t, out / "inverse_displacement.nii.gz").T.ravel(), image.ravel())[0, 1] > 0.95
    )
    assert dice(carried.get_fdata(), truth) > 0.8
    assert shares.get_fdata()[..., 2].reshape(shape)[truth == 3].mean() > 0.7
    volume = (truth == 3).sum() * abs(np.linalg.det(other[np.ix_(axes, axes)]))
    assert pd.read_csv(out / "volumes.csv")["volume"].iloc[2] == pytest.approx(volume, rel=0.12)


def test_a_cohort_of_pictures_gets_one_table_and_keeps_other_results(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    iio.imwrite("atlas.png", np.uint8(255 * TEMPLATE))
    iio.imwrite("labels.png", np.uint8(LABELS))
    truths = {}
    for seed, name in enumerate(("=a", "b")):
        patient, truths[name], _ = deformed(seed)
        iio.imwrite(f"{name}.png", np.uint8(255 * patient))
    assert (
        main(["register", "atlas.png", "=a.png", "b.png", "--labels", "labels.png", "--draws", "25", "--out", "out"])
        == 0
    )
    table = pd.read_csv("out/volumes.csv")
    volumes = np.concatenate([np.bincount(truth.ravel())[1:] for truth in truths.values()])
    assert list(table["patient"].unique()) == ["'=a", "b"]
    assert ((table["low"] < volumes) & (volumes < table["high"])).all()
    by_itk = resampled_by_itk("atlas.png", "b.png", "out/b/displacement.nii.gz")
    np.testing.assert_allclose(by_itk, iio.imread("out/b/warped.png"), atol=0.6)
    assert (az.ess(xr.open_datatree("out/b/posterior.nc"), var_names="volume")["volume"] > 10).all()
    assert main(["register", "atlas.png", "=a.png", "--labels", "labels.png", "--draws", "0", "--out", "out/b"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert main(["register", "atlas.png", "b.png", "--labels", "labels.png", "--draws", "0", "--out", "out/b"]) == 0
    assert not (tmp_path / "out/b/uncertainty.tif").exists()
    assert (
        main(["register", "atlas.png", "b.png", "--labels", "labels.png", "--draws", "0", "--out", ".", "--overwrite"])
        == 1
    )
    assert "is an input" in capsys.readouterr().err


def test_a_pair_of_which_one_file_says_how_it_lies_is_refused(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    iio.imwrite("plain.png", np.uint8(255 * TEMPLATE))
    write_tiff(Path("sized.tif"), np.float32(TEMPLATE), 0.5)
    for name, affine in (("oriented.nii", np.eye(4)), ("bare.nii", None)):
        nibabel.save(nibabel.Nifti1Image(np.float32(TEMPLATE), affine), name)
    itk.WriteImage(itk.ReadImage("plain.png"), "converted.nii")
    nibabel.save(nibabel.Nifti1Image(np.float32(TEMPLATE), np.diag([0.3, 0.3, 1, 1])), "fine.nii")
    for template, patient, lacking in [
        ("sized.tif", "plain.png", "pixel size"),
        ("sized.tif", "converted.nii", "pixel size"),
        ("fine.nii", "converted.nii", "pixel size"),
        ("fine.nii", "plain.png", "pixel size"),
        ("oriented.nii", "bare.nii", "orientation"),
    ]:
        assert main(["register", template, patient, "--out", "out"]) == 1
        assert f"patient's file states no {lacking}" in capsys.readouterr().err
    assert (
        main(["register", "plain.png", "converted.nii", "--labels", "plain.png", "--draws", "0", "--out", "out"]) == 0
    )
    assert set(pd.read_csv("out/volumes.csv")["unit"]) == {"pixel"}
    assert abs(nibabel.load("out/displacement.nii.gz").get_fdata()).max() < 0.1


def test_a_poor_match_is_reported():
    for patient, is_poor in ((deformed()[0], False), (np.random.default_rng(0).random(TEMPLATE.shape), True)):
        assert any("POOR" in note for note in pj.register(TEMPLATE, patient, draws=0).notes) == is_poor


def turned(image, fill):
    """With its corners cut off, as by a rotation."""
    return np.where(ndimage.rotate(np.ones(image.shape), 12, reshape=False, order=0) > 0, image, fill)


def framed(image, fill):
    return np.pad(image[3:-3, 3:-3], 3, constant_values=fill)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: framed(1000 + 255 * x, 0),
        lambda x: framed(x, 1),
        lambda x: framed(1 - x, 0),
        lambda x: turned(1 - x, 0),
        lambda x: turned(1000 * x - 1000, -3024),
        lambda x: framed(x + 5, np.nan),
        lambda x: np.where(x > 0, x, np.nan),
        lambda x: np.where(np.random.default_rng(0).random(x.shape) < 0.02, np.nan, x),
    ],
    ids=["raised", "white", "slide", "turned slide", "CT", "NaN frame", "NaN background", "NaN pixels"],
)
def test_padding_and_nan_are_outside_either_image(change):
    patient, labels, truth = deformed()
    for pair in ((TEMPLATE, change(patient)), (change(TEMPLATE), patient)):
        result = pj.register(*pair, draws=0)
        assert error(result, truth, labels) < 0.5
        assert not result.notes
        assert np.isfinite(result.warped).all()


def test_a_constant_background_is_not_padding():
    for image in (TEMPLATE, TEMPLATE[8:-8, 8:-8], np.minimum(LABELS, 2), data_sets.shepp_logan_phantom()):
        assert without_padding(image[None])[1] is None


def test_the_public_model_is_the_one_that_is_searched():
    patient, _, _ = deformed()
    result = pj.register(TEMPLATE, patient, draws=0)
    logp = pj.registration_model(TEMPLATE, patient).compile_logp(mode=INTERPRETED)
    assert logp(result.fit.search.values) == pytest.approx(result.log_densities[0], rel=1e-4)


@pytest.mark.parametrize("tilt", [0.0, 0.2])
def test_slices_keep_their_sides_and_itk_reads_their_displacement(tilt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    patient, truth, _ = deformed()
    turn = nibabel.affines.from_matvec(Rotation.from_euler("x", tilt).as_matrix())
    mirror = nibabel.affines.from_matvec(np.diag([-1.0, 1, 1]), [len(patient) - 1, 0, 0])
    for name, values, where in (("t", TEMPLATE, turn), ("l", LABELS, turn), ("p", patient[::-1], turn @ mirror)):
        nibabel.save(nibabel.Nifti1Image(np.float32(values[:, None]), where), f"{name}.nii")
    assert main(["register", "t.nii", "p.nii", "--labels", "l.nii", "--draws", "0", "--out", "out"]) == 0
    assert dice(nibabel.load("out/labels.nii").get_fdata(), truth[::-1, None]) > 0.9
    by_itk = resampled_by_itk("t.nii", "p.nii", "out/displacement.nii.gz").T
    np.testing.assert_allclose(by_itk, nibabel.load("out/warped.nii").get_fdata(), atol=1e-3)


def test_landmarks_keep_their_names_and_are_paired_by_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    iio.imwrite("t.png", np.uint8(255 * TEMPLATE))
    Path("t.csv").write_text("name,row,column\n=tip,30,30\n007,60,50\nMean,45,40\n")
    Path("p.csv").write_text("name,row,column\n007,60,50\n=tip,30,30\n")
    options = ["--landmarks", "t.csv", "--patient-landmarks", "p.csv", "--draws", "0", "--out", "out"]
    assert main(["register", "t.png", "t.png", *options]) == 0
    table = pd.read_csv("out/landmarks.csv")
    assert list(table["name"]) == ["'=tip", "007"]
    np.testing.assert_allclose(table[["row", "column"]], [[30, 30], [60, 50]], atol=0.1)


def test_real_brains_are_matched_better_than_by_the_peers(data):
    scores = [score(x, pj.register(x.template[0], x.patient[0], draws=0).positions) for x in cases("brain2d")]
    assert np.mean(scores) > 0.88
