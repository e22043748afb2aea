"""A template from outside the package gets all that the built-in ones do."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pmjump as pj
from tests.exactness import LIMIT, worst_error
from tests.sphere import CENTRE, RADIUS, Ball, Sphere

QUIET = {"progressbar": False, "random_seed": 1, "cores": 1, "compute_convergence_checks": False}
SPHERE = Sphere(1.5, 4.0)
TEXTURE = pj.GaussianTexture(np.array([0.0, 1.0]), np.full(2, 0.7), np.zeros((2, 0)))


def volume_of(balls, shape):
    inside = np.any([Ball("ball", 4.0).rasterise({"ball": np.array(ball)}, shape) for ball in balls], axis=0)
    return inside + np.random.default_rng(0).normal(0, 0.7, shape)


def model_of(volume, count, **options):
    with pm.Model() as model:
        scene = pj.Scene("s", count, {"ball": SPHERE.dist(np.array(volume.shape, float))})
        pj.GibbsTexture("volume", scene, TEXTURE, observed=volume, **options)
    return model


class TestBalls:
    def test_they_are_counted_in_a_noisy_volume(self):
        # The first two touch.
        balls = np.array([[5, 6, 5, 3], [5, 6, 11, 3], [12, 15, 6, 2.5], [6, 16, 18, 3.5], [13, 5, 19, 2.5]])
        with model_of(volume_of(balls, (18, 22, 24)), pm.Poisson.dist(3)):
            idata = pm.sample(60, tune=200, chains=2, jump={"moves": 200}, **QUIET)
            predicted = pm.sample_posterior_predictive(idata.sel(draw=slice(5)), progressbar=False, random_seed=0)
        assert pj.count_probabilities(idata)["probability"][5] > 0.9
        found = pj.catalogue(idata).query("probability > 0.9")[[f"ball[{entry}]" for entry in range(4)]].to_numpy()
        np.testing.assert_allclose(found[np.argmin(abs(found - balls[:, None]).sum(axis=2), axis=1)], balls, atol=0.5)
        mean = predicted.posterior_predictive["volume"].mean(["chain", "draw"]).to_numpy()
        assert mean[4:7, 5:8, 4:7].mean() == pytest.approx(1, abs=0.2)
        assert mean[12:, 12:, 14:].mean() == pytest.approx(0, abs=0.1)

    @pytest.fixture(scope="class")
    @classmethod
    def check(cls):
        volume = volume_of([[3, 3, 3, 2.5], [3, 4, 6, 2]], (7, 8, 9))
        return pj.MoveCheck(
            model_of(volume, pm.Categorical.dist([0.1, 0.3, 0.35, 0.25]), temperature=150.0), reference_draws=4000
        )

    @pytest.mark.parametrize(("move", "beside"), [("split", ["langevin"]), ("birth", []), ("langevin", [])])
    def test_their_moves_pass_the_statistical_check(self, check, move, beside):
        check.require(move, beside=beside, draws=1500, moves=200 if move == "split" else 30)


def test_a_region_that_reads_ordinary_marks_is_passed_by_name():
    volume = volume_of([[3, 3, 3, 2.5]], (7, 8, 9))
    ball = np.array([[3, 3, 3, 2.5]])
    with pm.Model() as model:
        scene = pj.Scene("s", pm.Poisson.dist(1), {"ball": pm.Uniform.dist(0, [7, 8, 9, 4])})
        with pytest.raises(ValueError, match="region="):
            pj.GibbsTexture("volume", scene, TEXTURE, observed=volume)
        with pytest.raises(ValueError, match="planes, rows, columns"):
            pj.GibbsTexture("volume", scene, TEXTURE, region=Ball("ball", 4.0), observed=volume[0])
        pj.GibbsTexture("volume", scene, TEXTURE, region=Ball("ball", 4.0), observed=volume)
    logp = model.compile_logp(model.observed_RVs)
    distance = np.linalg.norm(np.moveaxis(np.indices(volume.shape), 0, -1) - ball[0, CENTRE], axis=-1)
    expected = (np.clip(ball[0, RADIUS] + 0.5 - distance, 0, 1) * (volume - 0.5) / 0.7**2).sum()
    assert logp({"s": scene.pack(ball=ball)}) - logp({"s": scene.pack(ball=ball[:0])}) == pytest.approx(expected)


def test_a_mark_distribution_may_depend_on_an_earlier_mark_and_need_not_be_hashable():
    class Shifted(pj.MarkDistribution):
        shape = ()
        __hash__ = None

        def draw(self, rng, size, shift):
            return rng.normal(shift, 1, size)

        def logp(self, value, shift):
            return -0.5 * (value - shift) ** 2 - pt.log(2 * np.pi) / 2

    with pm.Model():
        pj.Scene("s", pm.Poisson.dist(2), {"a": pm.Normal.dist(1, 1), "b": lambda a: Shifted().dist(2 * a)})
        posterior = pm.sample(2000, tune=200, chains=1, **QUIET).posterior.sel(chain=0)
    series = [posterior["s_count"], (posterior["s_a"] * posterior["s_b"]).sum("slot")]
    assert worst_error(np.transpose(series), [2, 2 * 4]) < LIMIT
