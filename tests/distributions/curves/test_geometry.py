"""Seeded property tests of the polygon kernels, against fine rasters."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from matplotlib.path import Path

import pmjump as pj
from pmjump.distributions.curves.kernels.polygons import are_simple

SHAPE, FINE = (12, 16), 40
TEMPLATE = pj.Template.smooth(roughness=0.4, vertices=16)


def outlines(seed, size):
    rng = np.random.default_rng(seed)
    return rng.uniform(-1, SHAPE, (size, 1, 2)) + rng.uniform(2, 6, (size, 1, 1)) * TEMPLATE.draw(rng, size)


def inside(outline, fine=FINE):
    centres = (np.indices(np.multiply(SHAPE, fine)).reshape(2, -1).T + 0.5) / fine - 0.5
    return Path(outline).contains_points(centres).reshape(np.multiply(SHAPE, fine))


def slopes(function, outline):
    nudges = 1e-6 * np.eye(outline.size).reshape(-1, *outline.shape)
    return np.reshape([(function(outline + d) - function(outline - d)) / 2e-6 for d in nudges], outline.shape)


def test_region_integral_and_its_drift_also_across_the_frame():
    image, outline = np.random.default_rng(0).normal(size=SHAPE), pt.dmatrix()
    integral = pj.region_integral(outline, image)
    both = pytensor.function([outline], [integral, pytensor.grad(integral, outline)])
    for polygon in outlines(1, 12):
        expected = np.kron(image, np.ones((FINE, FINE)))[inside(polygon)].sum() / FINE**2
        assert both(polygon)[0] == pytest.approx(expected, abs=0.05)
        np.testing.assert_allclose(both(polygon)[1], slopes(lambda x: both(x)[0], polygon), atol=1e-5)


def test_overlap_area_and_its_gradient():
    one, other = pt.dmatrices(2)
    area = pj.overlap_area(one, other)
    both = pytensor.function([one, other], [area, pytensor.grad(area, one)])
    rng = np.random.default_rng(2)
    for a, b in (rng.uniform(4.5, 7, (2, 1, 2)) + 2 * TEMPLATE.draw(rng, 2) for _ in range(12)):
        assert both(a, b)[0] == pytest.approx((inside(a) & inside(b)).sum() / FINE**2, abs=0.05)
        np.testing.assert_allclose(both(a, b)[1], slopes(lambda x, b=b: both(x, b)[0], a), atol=1e-5)
    assert both(a, a)[0] == pytest.approx(pj.outline_area(a), rel=1e-5)


def test_coverage_counts_pixel_centres():
    polygons = outlines(3, 20)
    np.testing.assert_array_equal(pj.coverage(polygons, SHAPE), sum(inside(x, 1).astype(int) for x in polygons))


def test_simplicity_agrees_with_a_test_of_all_pairs_of_edges():
    polygons = pj.Template.smooth(roughness=0.8, vertices=10).draw_unconditioned(np.random.default_rng(4), 300)

    def simple(polygon):
        edges = [Path(polygon[[i - 1, i]]) for i in range(10)]
        pairs = ((i, j) for i in range(10) for j in range(i + 2, 10 - (i == 0)))
        return pj.outline_area(polygon) > 0 and not any(edges[i].intersects_path(edges[j], False) for i, j in pairs)

    expected = [simple(polygon) for polygon in polygons]
    assert 30 < sum(expected) < 270
    np.testing.assert_array_equal(are_simple(polygons), expected)
