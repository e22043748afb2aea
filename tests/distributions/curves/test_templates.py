"""Templates, closed curves and textures."""

import numpy as np
import pymc as pm
import pytest

import pmjump as pj
from pmjump.applications.micrographs.demo import simulate


def test_only_simple_positive_outlines_have_density():
    curve = pj.ClosedCurve.dist((50, 50), pj.Template.smooth(8.0, vertices=12))
    outline = pm.draw(curve, random_seed=0)
    crossed = outline[[0, 1, 3, 2, *range(4, 12)]]
    densities = pm.logp(curve, np.array([outline, outline[::-1], crossed, outline + 100])).eval()
    assert np.isfinite(densities[0]) and np.isneginf(densities[1:]).all()


def test_the_density_is_normalised_given_simplicity():
    rough, smooth = (pj.Template.smooth(5.0, roughness=value, vertices=8) for value in (0.7, 0.6))
    assert rough.simple_probability < smooth.simple_probability - 0.03
    drawn = pm.draw(pj.ClosedCurve.dist((20, 20), rough, shape=(40_000, 8, 2)), random_seed=0)
    own, other = (pm.logp(pj.ClosedCurve.dist((20, 20), template), drawn).eval() for template in (rough, smooth))
    ratios = np.exp(other - own)
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / np.sqrt(len(ratios)) + 0.002


def test_a_template_is_recovered_from_outlines_in_either_direction():
    rng, truth = np.random.default_rng(0), pj.Template.smooth(12.0, radius_spread=0.2, roughness=0.1)
    outlines = 12 * np.exp(0.2 * rng.normal(size=(1500, 1, 1))) * truth.draw(rng, 1500)
    found = pj.Template.from_outlines([x[:: rng.choice([-1, 1])] for x in outlines])
    assert (found.radius, found.radius_spread) == pytest.approx((12, 0.2), rel=0.06)
    np.testing.assert_allclose(found.spectrum[2:4, 1, 1].real, truth.spectrum[2:4, 1, 1].real, rtol=0.15)


def test_mirror_symmetry_equals_adding_the_mirror_images():
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 400, endpoint=False)
    radii = 10 + rng.uniform(1, 2, (30, 1)) * np.cos(2 * angles) + np.sin(4 * angles)
    outlines = radii[..., None] * np.stack([np.sin(angles), np.cos(angles)], axis=-1)
    both = pj.Template.from_outlines([*outlines, *(outlines * [-1, 1])]).spectrum
    np.testing.assert_allclose(pj.Template.from_outlines(outlines, mirror=True).spectrum[1:-1], both[1:-1], atol=2e-4)


def test_a_template_from_labels_has_their_size():
    rows, columns = np.indices((60, 120))
    labels = sum(n * (np.hypot(rows - 30, columns - 30 * n) < 10) for n in (1, 2, 3))
    assert pj.Template.from_labels(labels).radius == pytest.approx(10, abs=0.3)


GRAIN = pj.GaussianTexture(np.array([0.0, 0.3]), np.array([1.0, 0.7]), np.array([[0.0, 0.0], [0.5, 0.3]]))


@pytest.fixture(scope="module")
def grainy():
    rng = np.random.default_rng(0)
    return [simulate(rng, GRAIN, pj.Template.smooth(25.0, radius_spread=0.1), 5, (200, 260)) for _ in range(2)]


def test_the_gaussian_field_and_its_neighbourhood_are_recovered(grainy):
    found = pj.GaussianTexture.fit(*zip(*grainy, strict=True))
    np.testing.assert_allclose(found.weights, GRAIN.weights, atol=0.03)
    np.testing.assert_allclose(found.deviations, GRAIN.deviations, atol=0.02)


def test_description_length_takes_neighbours_only_where_they_tell(grainy):
    (image, labels), _ = grainy
    shuffled = np.random.default_rng(0).permuted(image.ravel()).reshape(image.shape)
    assert pj.PseudolikelihoodTexture.fit([shuffled], [labels]).rings == 0
    assert pj.PseudolikelihoodTexture.fit([image], [labels]).rings >= 1


@pytest.mark.parametrize("kind", [pj.IndependentTexture, pj.PseudolikelihoodTexture, pj.GaussianTexture])
def test_evidence_points_the_right_way_on_new_and_on_simulated_images(grainy, kind):
    texture, (image, labels) = kind.fit([grainy[0][0]], [grainy[0][1]]), grainy[1]
    for pixels in (image, texture.simulate(np.random.default_rng(0), labels > 0)):
        [evidence] = np.diff(texture.log_densities(pixels), axis=0)
        assert evidence[labels == 0].mean() < -0.01 and evidence[labels > 0].mean() > 0.01


def test_the_papers_model_finds_the_objects_from_plain_sample():
    template = pj.Template.smooth(13.0, radius_spread=0.15)
    image, labels = simulate(np.random.default_rng(1), GRAIN, template, 4, (100, 120))
    with pm.Model():
        outline = pj.ClosedCurve.dist(image.shape, template)
        cells = pj.Scene("cells", count=pm.Poisson.dist(12), marks={"outline": outline})
        pj.GibbsTexture("image", cells, GRAIN, observed=image)
        idata = pm.sample(
            100, tune=200, chains=2, cores=1, step=pj.JumpDiffusion([cells]), random_seed=0, progressbar=False
        )
        simulated = pm.sample_posterior_predictive(idata.sel(draw=[0]), random_seed=0, progressbar=False)
    assert (idata.posterior["cells_count"] == 4).mean() > 0.9
    found = pj.consensus(idata.posterior["cells_outline"].values[0], image.shape)
    assert np.mean((found.pixel_probability > 0.5) != (labels > 0)) < 0.025
    assert simulated.posterior_predictive["image"].shape == (2, 1, *image.shape)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.full((20, 20), np.nan), "400 NaN"),
        (np.zeros((20, 20, 3)), "Choose one plane"),
        (np.zeros((20, 30)), "frame"),
    ],
)
def test_a_bad_image_is_refused(image, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        cells = pj.Scene("cells", count=pm.Poisson.dist(2), marks={"outline": pj.ClosedCurve.dist((20, 20))})
        pj.GibbsTexture("image", cells, GRAIN, observed=image)
