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

import pmjump as pj
from benchmarks.anatomy import with_skull
from benchmarks.cascade import phantom
from benchmarks.pairs import cases, dice, score
from pmjump.cli.main import main
from pmjump.io.images import write_tiff
from pmjump.io.landmarks import read_landmarks

TEMPLATE, LABELS = (np.pad(x, 8) for x in phantom((80, 72)))


def deformed(seed=0, image=TEMPLATE, labels=LABELS, turn=0.2, size=1.5):
    rng, centre = np.random.default_rng(seed), np.reshape(image.shape, (-1, *[1] * image.ndim)) / 2
    wobble = ndimage.gaussian_filter(rng.normal(size=(image.ndim, *image.shape)), (0, *[8] * image.ndim), mode="wrap")
    matrix = Rotation.from_euler("z", turn).as_matrix()[: image.ndim, : image.ndim]
    truth = np.tensordot(matrix, np.indices(image.shape) - centre, 1) + centre + 1 + size * wobble / wobble.std()
    return ndimage.map_coordinates(image, truth, order=1), ndimage.map_coordinates(labels, truth, order=0), truth


def error(result, truth, where):
    return np.linalg.norm(result.positions - truth, axis=0)[where > 0].mean()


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
    result.spread.volumes[0, :, 2] += 500
    assert "chains disagree on label 2" in result.notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patient": np.full((40, 40), 7)}, "patient is constant"),
        ({"patient": np.random.default_rng(0).random((9, 9, 9))}, "2-D.*3-D"),
        ({"patient_affine": [[1, 0, 500], [0, 1, 0], [0, 0, 1]]}, "do not overlap"),
        ({"patient": np.where(LABELS == 1, np.nan, TEMPLATE)}, "NaN"),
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
    for pair, lacking in ((["sized.tif", "plain.png"], "pixel size"), (["oriented.nii", "bare.nii"], "orientation")):
        assert main(["register", *pair, "--out", "out"]) == 1
        assert f"patient's file states no {lacking}" in capsys.readouterr().err


def test_a_poor_match_is_reported():
    for patient, is_poor in ((deformed()[0], False), (np.random.default_rng(0).random(TEMPLATE.shape), True)):
        assert any("POOR" in note for note in pj.register(TEMPLATE, patient, draws=0).notes) == is_poor


@pytest.mark.parametrize(
    "text", ["row,column\n1.5,2\n3,4\n", "\ufeffColumn; Row\r\n2;1,5\r\n4;3\r\n;\r\n", " \tX\tY\n1\t2\t1.5\n2\t4\t3\n"]
)
def test_landmark_tables_are_read_as_spreadsheets_save_them(text, tmp_path):
    (path := tmp_path / "points.csv").write_bytes(text.encode())
    assert read_landmarks(path, 2).tolist() == [[1.5, 2], [3, 4]]


def test_real_brains_are_matched_better_than_by_the_peers(data):
    scores = [score(x, pj.register(x.template[0], x.patient[0], draws=0).positions) for x in cases("brain2d")]
    assert np.mean(scores) > 0.88
