"""train, segment and demo, from Python and from the command line."""

import shutil
from dataclasses import replace

import arviz as az
import imageio.v3 as iio
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import roifile
import tifffile
from skimage import data as pictures
from skimage.draw import polygon2mask
from skimage.morphology import skeletonize

import pmjump as pj
from pmjump.analysis.scoring import centre_line_f1, f1_score
from pmjump.applications.micrographs import observation
from pmjump.applications.micrographs.demo import simulate
from pmjump.applications.running import memory
from pmjump.cli.main import main
from pmjump.io.images import read_image
from tests import STORED

BRIGHT = pj.GaussianTexture(np.array([80.0, 125.0]), np.array([18.0, 18.0]), np.zeros((2, 0)))
SHAPES = pj.Template.smooth(7.0, radius_spread=0.15)


def micrograph(seed, count=7, shape=(80, 96)):
    image, labels = simulate(np.random.default_rng(seed), BRIGHT, SHAPES, count, shape)
    return image.clip(0, 255).astype(np.uint8), labels


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("labelled")
    for seed in range(4):
        image, labels = micrograph(seed)
        iio.imwrite(path / f"{seed}.png", image)
        iio.imwrite(path / f"{seed}_labels.png", labels.astype(np.uint16))
        iio.imwrite(path / f"{seed}_prob.png", (255 / (1 + np.exp((102 - image.astype(float)) / 7))).astype(np.uint8))
    return path


@pytest.fixture(scope="module")
def stored(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "cells.model"
    assert run("train", folder, "--out", path, "--texture", "independent") == 0
    return path


@pytest.fixture(scope="module")
def model(stored):
    return pj.MicrographModel.load(stored)


class TestSegment:
    def test_counts_and_areas(self, model):
        image, labels = micrograph(10)
        result = pj.segment(image, model)
        assert result.low <= result.count == 7 <= result.high
        assert f1_score([(labels, result.labels)]) == 1
        assert result.objects["area"].sum() == pytest.approx((labels > 0).sum(), rel=0.05)
        np.testing.assert_array_equal(result.labels, pj.segment(image, model).labels)

    @pytest.mark.parametrize("image", [np.random.default_rng(0).normal(80, 18, (80, 96)), np.zeros((40, 40))])
    def test_an_empty_image_has_no_objects(self, model, image, tmp_path):
        assert pj.segment(image, model).count == 0
        np.save(tmp_path / "blank.npy", image)
        assert run("segment", tmp_path / "blank.npy", "--out", tmp_path) == 0
        assert pd.read_csv(tmp_path / "counts.csv")["count"].tolist() == [0]

    def test_a_saturated_pixel_changes_nothing(self, model):
        image, labels = micrograph(10)
        image = image.astype(np.uint16)
        image[5, 5] = 65535
        assert [f1_score([(labels, pj.segment(image, used).labels)]) for used in (model, None)] == [1, 1]

    def test_an_inverted_mask_is_refused(self):
        image, labels = micrograph(0)
        with pytest.raises(ValueError, match="invert"):
            pj.train([image], [labels == 0], texture="independent")

    def test_objects_cut_by_the_frame_are_found(self, model):
        rows, columns = np.indices((60, 60))
        labels = sum(
            n * (np.hypot(rows - r, columns - c) < 8)
            for n, (r, c) in enumerate([(0, 30), (30, 60), (57, 2), (30, 25)], 1)
        )
        result = pj.segment(BRIGHT.simulate(np.random.default_rng(0), labels > 0), model)
        assert f1_score([(labels, result.labels)]) == 1
        assert result.objects["touches_frame"].sum() == 3

    def test_draws_carry_into_a_model_of_groups(self, model, tmp_path):
        shapes = [pj.Template.smooth(radius, radius_spread=0.15) for radius in (7.0, 7.0 * 1.2**0.5)]
        cases = [simulate(np.random.default_rng(5), BRIGHT, template, 25, (150, 170)) for template in shapes]
        results = [pj.segment(image, model) for image, _ in cases]
        results[1].posterior.to_netcdf(tmp_path / "b.nc")
        areas = pj.Measurements.read([results[0], tmp_path / "b.nc"])
        with pm.Model():
            level = pm.Normal("level", 5, 2, shape=2)
            areas.observe("area", pm.LogNormal.dist(level[areas.image], 0.3))
            fitted = (
                pm.sample(1000, tune=300, chains=1, random_seed=0, quiet=True)
                .posterior["level"]
                .mean(["chain", "draw"])
            )
        true_levels = [np.log(np.bincount(labels.ravel())[1:]).mean() for _, labels in cases]
        assert np.diff(fitted) == pytest.approx(np.diff(true_levels), abs=0.03)

    def test_a_full_scene_is_enlarged(self, stored, monkeypatch):
        monkeypatch.setattr(observation, "_LEAST_CAPACITY", 2)
        monkeypatch.setattr(observation, "outlines_of", lambda labels, vertices: np.empty((0, vertices, 2)))
        assert pj.segment(micrograph(10)[0], pj.MicrographModel.load(stored)).count == 7

    def test_a_pixel_size_rescales_the_image_unless_it_is_absurd(self, model):
        image, sized = np.kron(micrograph(11)[0], np.ones((2, 2))), replace(model, pixel_size=1.0)
        assert pj.segment(image, sized, pixel_size=0.5).count == 7
        with pytest.raises(ValueError, match="pixel size"):
            pj.segment(image, sized, pixel_size=1e-3)

    def test_a_diameter_rescales_the_image(self, model):
        image, _ = micrograph(11)
        result = pj.segment(np.kron(image, np.ones((3, 3))), model, diameter=42, pixel_size=0.5)
        assert result.count == 7
        assert result.objects["area"].sum() == pytest.approx(
            pj.segment(image, model).objects["area"].sum() * 9 / 4, rel=0.02
        )

    @pytest.mark.parametrize(
        ("image", "message"),
        [
            (np.full((20, 20), np.nan), "400 NaN"),
            (np.zeros((20, 20, 3)), "Choose one plane"),
            (np.zeros(20), "shape"),
            (np.broadcast_to(0, (20_000, 20_000)), "limit"),
        ],
    )
    def test_a_bad_image_is_refused(self, model, image, message):
        with pytest.raises(ValueError, match=message):
            pj.segment(image, model)


class TestCommands:
    def test_any_depth_and_container_gives_the_same_objects_and_the_pixel_size(self, stored, tmp_path):
        image = micrograph(3)[0]
        iio.imwrite(tmp_path / "plain.png", image)
        sized = {"imagej": True, "resolution": (4, 4), "metadata": {"unit": "um"}}
        tifffile.imwrite(tmp_path / "deep.tif", image.astype(np.uint16) * 257, **sized)
        np.save(tmp_path / "float.npy", image / np.float32(255))
        out = tmp_path / "out"
        assert run("segment", tmp_path, "--out", out, "--model", stored, "--workers", 1) == 0
        plain, *others = (read_image(out / f"{name}_labels.tif") for name in ("plain", "deep", "float"))
        assert [f1_score([(plain.pixels, other.pixels)]) for other in others] == [1, 1]
        assert others[0].pixel_size == az.from_netcdf(out / "deep.nc").attrs["pixel_size"] == 0.25
        areas = pd.read_csv(out / "objects.csv").groupby("image")["area"].sum()
        assert 16 * areas["deep"] == pytest.approx(areas["plain"], rel=0.02)

    def test_work_that_cannot_fit_in_memory_is_refused(self, folder, tmp_path, monkeypatch, capsys):
        monkeypatch.setattr(memory, "memory_limit", lambda: 2e9)
        assert run("segment", folder / "0.png", "--out", tmp_path, "--draws", 10**6) == 1
        assert "fewer draws" in capsys.readouterr().err
        for work in (pj.segment, lambda image: pj.register(image, image)):
            with pytest.raises(MemoryError, match=r"there is 2\.0 GB"):
                work(np.broadcast_to(np.uint8(0), (16_000, 16_000) if work is pj.segment else (380,) * 3))

    def test_the_files_agree(self, folder, stored, tmp_path):
        assert run("segment", *folder.glob("[01]*.png"), "--out", tmp_path, "--model", stored, "--animate") == 0
        counts = pd.read_csv(tmp_path / "counts.csv").sort_values("image")
        assert counts[["image", "count"]].to_numpy().tolist() == [[0, 7], [1, 7]]
        assert len(pd.read_csv(tmp_path / "objects.csv")) == 14
        labels = tifffile.imread(tmp_path / "0_labels.tif")
        assert pd.read_csv(tmp_path / "0_objects.csv")["label"].tolist() == np.unique(labels)[1:].tolist()
        for roi in roifile.roiread(tmp_path / "0_rois.zip"):
            np.testing.assert_array_equal(
                polygon2mask(labels.shape, roi.coordinates()[:, ::-1] - 0.5), labels == int(roi.name)
            )
        assert az.from_netcdf(tmp_path / "0.nc").posterior["objects_count"].median() == 7
        assert iio.imread(tmp_path / "0_overlay.png").std() > 10 and len(iio.imread(tmp_path / "0_chain.gif")) > 10

    def test_names_stay_apart_and_stay_text(self, folder, stored, tmp_path):
        for seed, name in enumerate(["a/x.png", "b/x.png", "=1+$_{.png"]):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            shutil.copy(folder / f"{seed}.png", tmp_path / name)
        assert run("segment", *sorted(tmp_path.rglob("*.png")), "--out", tmp_path / "out", "--model", stored) == 0
        assert pd.read_csv(tmp_path / "out/counts.csv")["image"].tolist() == ["'=1+$_{", "a/x", "b/x"]
        assert (tmp_path / "out/b/x_labels.tif").exists()

    def test_nothing_is_lost_by_a_second_run(self, folder, stored, tmp_path, capsys):
        def segment(image, *more):
            return run("segment", image, "--out", tmp_path / "out", "--model", stored, *more)

        assert [segment(folder / f"{seed}.png") for seed in (0, 1, 0)] == [0, 0, 0]
        assert pd.read_csv(tmp_path / "out/counts.csv")["image"].tolist() == [1, 0]
        assert segment(shutil.copy(folder / "2.png", tmp_path / "0.png")) == 1
        (tmp_path / "out/1_objects.csv").write_text("edited")
        assert segment(folder / "1.png") == 1 and "--overwrite" in capsys.readouterr().err
        assert (tmp_path / "out/1_objects.csv").read_text() == "edited"
        assert segment(folder / "1.png", "--overwrite") == 0

    def test_edits_in_the_table_over_all_images_are_kept(self, folder, stored, tmp_path, capsys):
        arguments, table = ("segment", folder / "0.png", "--out", tmp_path, "--model", stored), tmp_path / "counts.csv"
        assert run(*arguments) == run(*arguments, "--seed", 1) == 0
        pd.read_csv(table).assign(count=5, note="checked").to_csv(table, index=False)
        edited = table.read_text()
        assert (run(*arguments, "--seed", 1), run(*arguments), table.read_text()) == (0, 1, edited)
        assert "were edited" in capsys.readouterr().err and not list(tmp_path.glob("*earlier*"))
        (tmp_path / ".counts.csv.json").unlink()
        assert run(*arguments) == 0 and (tmp_path / "counts-earlier-1.csv").read_text() == edited
        assert pd.read_csv(table)["count"].tolist() == [7]

    def test_a_given_map(self, folder, tmp_path, capsys):
        assert run("train", folder, "--out", tmp_path / "m", "--texture", "given") == 0
        assert run("segment", folder / "0.png", "--out", tmp_path, "--model", tmp_path / "m") == 0
        assert "0: 7 objects" in capsys.readouterr().out
        assert (
            run(
                "segment",
                shutil.copy(folder / "0.png", tmp_path / "z.png"),
                "--out",
                tmp_path,
                "--model",
                tmp_path / "m",
            )
            == 1
        )
        assert "z_prob.png" in capsys.readouterr().err

    def test_errors_name_the_cause(self, folder, stored, tmp_path, capsys):
        (tmp_path / "broken.png").write_text("no image")
        cases = {
            "absent.png does not exist": ("segment", tmp_path / "absent.png"),
            "cannot be read as an image": ("segment", tmp_path / "broken.png"),
            "is not a model": ("segment", folder / "0.png", "--model", folder / "1.png"),
            "NAME_labels": ("train", tmp_path),
        }
        for message, arguments in cases.items():
            assert run(*arguments, "--out", tmp_path / "out") == 1
            assert message in capsys.readouterr().err
        assert run("train", folder, "--out", stored) == 1 and not (tmp_path / "out").exists()

    def test_demo(self, tmp_path, capsys):
        assert run("demo", "--out", tmp_path) == 0
        assert pd.read_csv(tmp_path / "counts.csv")["count"].tolist() == [9, 24]
        assert "coins: 24 objects (90% interval" in capsys.readouterr().out

    def test_dark_objects_without_labels(self):
        assert pj.segment(255 - pictures.coins(), diameter=45).count == 24

    def test_a_model_of_format_1_opens(self):
        image, labels = micrograph(12)
        result = pj.segment(image, pj.MicrographModel.load(STORED / "format-1.model"))
        assert f1_score([(labels, result.labels)]) == 1


class TestNetwork:
    @pytest.mark.slow
    def test_channels_and_partial_labels(self, tmp_path):
        def two_channels(image, seed):
            return np.dstack([np.random.default_rng(seed).normal(size=image.shape), image])

        images, labels = zip(*(micrograph(seed, 12, (96, 128)) for seed in range(4)), strict=True)
        partial = [np.where(np.arange(128) < 80, one, -1) for one in labels]
        pj.train([two_channels(x, 0) for x in images], partial, steps=120).save(tmp_path / "m")
        image, truth = micrograph(20)
        result = pj.segment(two_channels(image, 1), pj.MicrographModel.load(tmp_path / "m"))
        assert f1_score([(truth, result.labels)]) == 1
        assert (result.objects["mean_intensity_1"] > 110).all()

    @pytest.mark.exhaustive
    def test_classes_tell_a_third_texture_apart(self):
        def with_classes(seed):
            image, labels = micrograph(seed, 12, (96, 128))
            stripes = 60 * (np.indices(labels.shape)[0] // 3 % 2)
            classes = np.where(labels > 0, 1 + labels % 2, 0)
            return image + stripes * (classes == 2), labels, classes

        images, labels, classes = zip(*map(with_classes, range(4)), strict=True)
        image, _, truth = with_classes(20)
        found = pj.segment(image, pj.train(images, labels, classes=classes, steps=250)).objects
        assert len(found) == 12 and (found["class_probability"] > 0.9).all()
        assert (
            found["class"].tolist()
            == truth[found["row"].round().astype(int), found["column"].round().astype(int)].tolist()
        )

    @pytest.mark.slow
    def test_membranes_from_the_command_line(self, tmp_path, capsys):
        rows, columns = np.indices((64, 96))
        masks = [abs((rows - 8 * np.sin(columns / 12 + seed)) % 30 - 15) < 1.6 for seed in range(3)]
        for seed, mask in enumerate(masks):
            iio.imwrite(tmp_path / f"{seed}.png", BRIGHT.simulate(np.random.default_rng(seed), mask).astype(np.uint8))
            if seed:
                iio.imwrite(tmp_path / f"{seed}_membranes.png", mask * np.uint8(255))
        assert run("train", tmp_path, "--membranes", "--steps", 120, "--out", tmp_path / "m") == 0
        assert pj.MembraneModel.load(tmp_path / "m").settings["steps"] == 120
        (tmp_path / "bad.png").touch()
        arguments = tmp_path / "0.png", "--model", tmp_path / "m", "--out", tmp_path / "out", "--workers", 1
        assert run("trace", tmp_path / "bad.png", *arguments) == 1 and "kept" not in capsys.readouterr().out
        lines = tmp_path / "out/0_centre_lines.tif"
        assert centre_line_f1([(skeletonize(masks[0]), tifffile.imread(lines) > 0)]) > 0.95
        padded = pj.trace(np.pad(iio.imread(tmp_path / "0.png"), 8), pj.MembraneModel.load(tmp_path / "m"))
        np.testing.assert_array_equal(padded.centre_lines, np.pad(tifffile.imread(lines) > 0, 8))
        assert run("trace", *arguments) == 0 and "of membrane, kept" in capsys.readouterr().out
        lines.write_text("edited")
        assert [run(command, *arguments) for command in ("trace", "segment")] == [1, 1]
        assert lines.read_text() == "edited" and not list(tmp_path.rglob(".unfinished*"))
