"""Tiles, workers, and batches that survive bad files, kills and reruns."""

import signal
import socket
import subprocess
import sys
import time

import imageio.v3 as iio
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr

import pmjump as pj
from pmjump.analysis.scoring import f1_score
from pmjump.applications.micrographs import segment as segmenting
from tests import STORED
from tests.applications.test_micrographs import micrograph, run

MODEL = STORED / "format-1.model"


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for seed in range(8):
        iio.imwrite(folder / f"{seed}.png", micrograph(seed)[0])
    assert run("segment", folder, "--out", folder / "alone", "--model", MODEL, "--workers", 1) == 0
    return folder


def same_results(one, other):
    for name in ("counts.csv", "objects.csv"):
        tables = [
            pd.read_csv(folder / name).sort_values("image", kind="stable", ignore_index=True) for folder in (one, other)
        ]
        pd.testing.assert_frame_equal(*tables)
    assert sorted(path.name for path in one.iterdir()) == sorted(path.name for path in other.iterdir())


def started(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", *map(str, arguments)], **{"stderr": subprocess.DEVNULL} | options)


def wait_for(condition):
    deadline = time.time() + 200
    while not condition():
        assert time.time() < deadline
        time.sleep(0.05)


def test_no_object_is_lost_cut_or_doubled_at_a_seam_and_tiles_resume(tmp_path, monkeypatch):
    (image, labels), model = micrograph(0, 60, (200, 260)), pj.MicrographModel.load(MODEL)
    options = {"tile": 100, "draws": 8, "checkpoint": tmp_path}
    tiled = pj.segment(image, model, **options)
    assert (tiled.count, f1_score([(labels, tiled.labels)])) == (60, 1.0)
    assert tiled.low <= tiled.posterior["posterior/objects_count"].median() == 60 <= tiled.high
    np.testing.assert_allclose(np.bincount(tiled.labels.ravel())[1:], tiled.objects["area"], rtol=0.12)
    assert (
        tiled.labels[*tiled.objects[["row", "column"]].round().astype(int).T.values] == tiled.objects["label"]
    ).all()
    np.testing.assert_allclose(np.sort(pj.Measurements.read([tiled], on_frame=True).label), np.arange(1, 61))
    next(tmp_path.glob("*/tile-3.npz")).unlink()
    redone, work = [], segmenting.segment_patch
    monkeypatch.setattr(segmenting, "segment_patch", lambda *task: redone.append(1) or work(*task))
    xr.testing.assert_equal(pj.segment(image, model, **options).posterior, tiled.posterior)
    assert len(redone) == 1


def test_a_cluster_that_loses_a_worker_gives_the_same_results(images, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, out, local = f"tcp://127.0.0.1:{port}", tmp_path / "out", ("--host", "127.0.0.1", "--no-dashboard")
    cluster = [started("dask", "scheduler", "--port", port, "--dashboard-address", "127.0.0.1:0", *local)]
    cluster += [started("dask", "worker", address, "--nthreads", 1, "--no-nanny", *local) for _ in range(2)]
    try:
        command = started("pmjump", "segment", images, "--out", out, "--model", MODEL, "--scheduler", address)
        cluster.append(command)
        wait_for(lambda: len(list(out.glob("[0-9].nc"))) >= 2 or command.poll() is not None)
        cluster[1].kill()
        assert command.wait(200) == 0
    finally:
        for process in cluster:
            process.kill()
            process.wait()
    same_results(out, images / "alone")


@pytest.mark.parametrize(("how", "workers"), [(signal.SIGKILL, 1), (signal.SIGINT, 2)])
def test_a_stopped_batch_goes_on_and_keeps_what_was_finished(how, workers, images, tmp_path, capsys):
    arguments = "segment", images, "--out", tmp_path, "--model", MODEL, "--workers"
    command = started("pmjump", *arguments, workers)
    wait_for((tmp_path / "counts.csv").exists)
    command.send_signal(how)
    assert command.wait(60) == (130 if how == signal.SIGINT else -how)
    assert run(*arguments, 1) == 0
    assert "0: 7 objects" in (said := capsys.readouterr().out) and "kept" in said
    same_results(tmp_path, images / "alone")


def test_a_bad_file_is_reported_and_other_settings_are_run_afresh(images, tmp_path, capsys):
    (tmp_path / "bad.tif").write_bytes(b"II*\0")
    arguments = "segment", tmp_path / "bad.tif", images / "0.png", "--out", tmp_path / "out", "--model", MODEL
    assert run(*arguments) == 1
    assert "bad.tif cannot be read" in capsys.readouterr().err
    assert tifffile.imread(tmp_path / "out/0_labels.tif").max() == 7
    assert run(*arguments, "--seed", 1) == 1
    assert "kept" not in capsys.readouterr().out


def test_help_loads_no_heavy_library():
    report = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pmjump", "--help"], capture_output=True, text=True
    )
    assert "register" in report.stdout and " numpy" not in report.stderr
