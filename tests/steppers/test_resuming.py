"""A run that is stopped, in any way, loses nothing and goes on to the same draws."""

import errno
import signal
from functools import cache, partial
from itertools import islice

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pmjump as pj
from benchmarks.problems import pulses
from pmjump.applications.micrographs.training import network
from pmjump.io import archive
from pmjump.io.checkpoint import Checkpoint
from pmjump.steppers import resuming
from pmjump.steppers.jump_diffusion import ensemble
from tests.applications.test_anatomy import LABELS, TEMPLATE, deformed

SIGNAL = 3 * np.exp(-0.5 * ((np.arange(120) - 60) / 6) ** 2) + np.random.default_rng(0).normal(size=120)


@cache
def problem():
    model = pulses(SIGNAL, 5, free=True)
    return model, pj.JumpDiffusion(model=model, temperature=3)


def run(folder, **options):
    model, step = problem()
    return pj.sample_to_disk(folder, **{"draws": 20, "tune": 40, "chains": 2, "step": step, "model": model} | options)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return run(tmp_path_factory.mktemp("whole"))


@pytest.mark.parametrize("stop", [1, 9, 40, 47])
def test_a_chain_goes_on_from_any_draw(stop, tmp_path):
    model, step = problem()

    def chain(store):
        return step.iterate(model.initial_point(), tune=40, draws=15, seed=1, store=store)

    stopped = chain(Checkpoint(tmp_path))
    list(islice(stopped, stop))
    stopped.close()
    np.testing.assert_equal(list(chain(Checkpoint(tmp_path))), list(chain(None)))


def test_ctrl_c_returns_the_draws_so_far(whole, tmp_path, monkeypatch):
    calls, draw = iter(range(10**6)), ensemble.Ensemble.draw

    def interrupted(*arguments):
        if next(calls) == 100:
            signal.raise_signal(signal.SIGINT)
        return draw(*arguments)

    monkeypatch.setattr(ensemble.Ensemble, "draw", interrupted)
    xr.testing.assert_equal(run(tmp_path).posterior.to_dataset(), whole.posterior.to_dataset().isel(draw=slice(10)))
    xr.testing.assert_equal(run(tmp_path).posterior.to_dataset(), whole.posterior.to_dataset())


@pytest.mark.parametrize("full_at", [31, 32, 175])
def test_a_full_disk_damages_nothing(full_at, whole, tmp_path, monkeypatch):
    calls, save = iter(range(10**6)), np.savez

    def filling(file, **arrays):
        if next(calls) >= full_at:
            file.write(b"half a file")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(file, **arrays)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(resuming, "_SECONDS_BETWEEN_SAVES", -1)
        patch.setattr(archive.np, "savez", filling)
        run(tmp_path)
    xr.testing.assert_equal(run(tmp_path).posterior.to_dataset(), whole.posterior.to_dataset())
    with pytest.raises(FileExistsError, match="random_seed"):
        run(tmp_path, random_seed=1)


def test_a_folder_is_refused_to_another_model_whose_empty_scene_is_alike(tmp_path):
    def sample(width):
        with pm.Model():
            scene = pj.Scene("s", pm.Poisson.dist(0.5), {"x": pm.Normal.dist()})
            pm.Normal("y", scene.sum(lambda x: x / width), observed=1.0)
            return pj.sample_to_disk(tmp_path, 2, tune=0, chains=1, random_seed=np.int64(1))

    assert sample(2.0)["observed_data/y"] == 1
    with pytest.raises(FileExistsError, match="priors, likelihood or data"):
        sample(6.0)


def stopped_and_resumed(work, stage, share, folder):
    """The result after a stop at this share of a stage, and the shares of the stage that it then reported."""

    def stop(name, done):
        if name == stage and done > share:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        work(checkpoint=folder, progress=stop)
    assert list(folder.rglob("*.npz"))
    shares = []
    return work(checkpoint=folder, progress=lambda name, done: name == stage and shares.append(done)), shares


@pytest.mark.parametrize("share", [0.1, 0.48])
def test_a_registration_goes_on_to_the_same_draws(share, tmp_path):
    work = partial(pj.register, TEMPLATE, deformed()[0], labels=LABELS, draws=10)
    resumed, _ = stopped_and_resumed(work, "drawing deformations", share, tmp_path)
    xr.testing.assert_equal(resumed.posterior, work().posterior)


def test_a_tracking_goes_on_to_the_same_draws(tmp_path):
    flights = pj.simulate_flights(1, 20, snr_db=-5)
    work = partial(pj.track, flights["y"], flights["element_xy"], draws=3)
    xr.testing.assert_equal(stopped_and_resumed(work, "sampling", 0.4, tmp_path)[0].posterior, work().posterior)


def test_a_training_goes_on_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(network, "_SECONDS_BETWEEN_SAVES", -1)
    work = partial(pj.train_membranes, [TEMPLATE], [LABELS == 1], steps=8)
    resumed, shares = stopped_and_resumed(work, "training", 0.6, tmp_path)
    assert shares == [0.75, 0.875, 1.0]
    np.testing.assert_equal(resumed.network.weights, work().network.weights)
