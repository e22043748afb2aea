"""Small models, one for each way in which the step method evaluates a density."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pmjump as pj

T = np.linspace(0, 10, 21)
Y = 1.8 * np.exp(-0.5 * (T - 4) ** 2) + np.exp(-0.5 * (T - 6) ** 2)
SOME = np.array([0.1, 0.25, 0.3, 0.25, 0.1])
FRAME = (14, 18)


def bump(t, height, centre):
    return height * pt.exp(-0.5 * (t - centre) ** 2)


def _count():
    return pm.Categorical.dist(SOME)


def windowed():
    marks = {"height": pm.Gamma.dist(3, 3), "centre": pm.Uniform.dist(0, 10)}
    scene = pj.Scene("s", count=_count(), marks=marks)
    signal = scene.sum(bump, over={"t": T}, window=lambda centre: (centre - 4, centre + 4))
    pm.Normal("y", signal, 1.2, observed=Y)


def ordered():
    scene = pj.Scene("s", count=_count(), marks={"height": pm.Gamma.dist(3, 3), "centre": pm.Normal.dist(0, 1)})
    marks = scene.sorted("centre")
    pm.Potential("rising", -0.5 * ((marks.height - 0.5 * pt.arange(scene.count) - marks.centre) ** 2).sum())


def typed():
    marks = {
        "kind": pm.Categorical.dist([0.5, 0.3, 0.2]),
        "height": lambda kind: pm.LogNormal.dist(0.3 * kind - 0.5, 0.4),
        "phase": pm.VonMises.dist(2.5, 1.0),
    }
    scene = pj.Scene("s", count=_count(), marks=marks)
    signal = scene.sum(lambda kind, height, phase: height * pt.cos(0.3 * (kind + 1) * T + phase))
    pm.Poisson("y", pt.exp(0.25 * signal), observed=np.round(Y))


def repelling():
    scene = pj.Scene("s", count=_count(), marks={"place": pm.Uniform.dist(0, 3, shape=2)})
    repulsion = scene.sum_pairs(
        lambda a, b: -2 * pt.maximum(1 - ((a.place - b.place) ** 2).sum() / 2, 0),
        window=lambda place: ((place[0] - 0.75, place[0] + 0.75), (place[1] - 0.75, place[1] + 0.75)),
    )
    pm.Potential("terms", repulsion + scene.sum(lambda place: 0.5 * place[0] - 0.3 * place[1]))


def starry():
    rows, columns = np.arange(6.0), np.arange(8.0)
    marks = {"flux": pm.Gamma.dist(3, 2), "row": pm.Uniform.dist(0, 5), "column": pm.Uniform.dist(0, 7)}
    scene = pj.Scene("s", count=_count(), marks=marks)
    image = scene.sum(
        lambda y, x, flux, row, column: flux * pt.exp(-0.5 * ((y - row) ** 2 + (x - column) ** 2)),
        over={"y": rows, "x": columns},
        window=lambda row, column: ((row - 3, row + 3), (column - 3, column + 3)),
    )
    pm.Normal("image", image, 1.5, observed=2 * np.exp(-0.3 * ((rows[:, None] - 2) ** 2 + (columns - 5) ** 2)))


def blobs():
    """Three axes, for the windows of both a sum and its pairs."""
    axes = {"z": np.arange(4.0), "y": np.arange(5.0), "x": np.arange(6.0)}
    scene = pj.Scene("s", count=_count(), marks={"flux": pm.Gamma.dist(3, 2), "place": pm.Uniform.dist(0, [3, 4, 5])})

    def within(reach):
        return lambda place: [(place[axis] - reach, place[axis] + reach) for axis in range(3)]

    def blob(z, y, x, flux, place):
        return flux * pt.exp(-((z - place[0]) ** 2 + (y - place[1]) ** 2 + (x - place[2]) ** 2))

    z, y, x = np.meshgrid(*axes.values(), indexing="ij")
    observed = 2 * np.exp(-0.5 * ((z - 1) ** 2 + (y - 3) ** 2 + (x - 2) ** 2))
    pm.Normal("volume", scene.sum(blob, over=axes, window=within(2.2)), 1.5, observed=observed)
    pm.Potential(
        "apart",
        scene.sum_pairs(lambda a, b: -pt.maximum(1 - ((a.place - b.place) ** 2).sum() / 4, 0), window=within(1)),
    )


def outlined():
    template = pj.Template.smooth(3.0, radius_spread=0.25, roughness=0.2, vertices=8)
    scene = pj.Scene("s", count=_count(), marks={"outline": pj.ClosedCurve.dist(FRAME, template)})
    rows, columns = np.indices(FRAME)
    probability = 0.35 + 0.45 * np.exp(-((rows - 7) ** 2) / 20 - (columns - 8) ** 2 / 40)
    pj.GibbsTexture("image", scene, pj.GivenTexture(), temperature=16.0, observed=probability)


def _ridge():
    rows, columns = np.indices(FRAME)
    return 0.4 + 0.45 * np.exp(-((rows - 7) ** 2) / 10 - (columns - 8) ** 2 / 60)


def _membrane():
    path = pj.OpenCurve.dist(FRAME, arc_length=3.5, width=1.5, turning=0.4, most_arcs=5)
    return {"arcs": pm.DiscreteUniform.dist(1, 5), "path": path}


def membranous():
    scene = pj.Scene("s", count=_count(), marks=_membrane())
    pj.GibbsTexture("image", scene, pj.GivenTexture(), temperature=10.0, observed=_ridge())


def open_or_closed():
    """Three arcs that turn freely are often three sides of a square, and so can close."""
    template = pj.Template.smooth(3.3, radius_spread=0.1, roughness=0.25, vertices=8)
    marks = {
        "closed": pm.Categorical.dist([0.9, 0.1]),
        "arcs": pm.DiscreteUniform.dist(3, 3),
        "path": pj.OpenCurve.dist(FRAME, arc_length=4.6, width=1.5, turning=1.0, most_arcs=3),
        "outline": pj.ClosedCurve.dist(FRAME, template),
    }
    scene = pj.Scene("s", count=_count(), marks=marks)
    pj.GibbsTexture(
        "image", scene, pj.GivenTexture(), membranes=pj.GivenTexture(0.1), temperature=20.0, observed=_ridge()
    )


def classed():
    kite = np.array([[0, 3], [1, 1], [2, -1], [0, -2], [-2, -1.0]])
    outline = pj.ClosedCurve.dist(FRAME, pj.TracedTemplate.from_outline(kite, flexibility=0.3))
    scene = pj.Scene("s", count=_count(), marks={"kind": pm.Bernoulli.dist(0.4), "outline": outline})
    textures = [pj.GaussianTexture(np.array([0.4, mean]), np.full(2, 0.2), np.zeros((2, 0))) for mean in (0.6, 0.75)]
    pj.GibbsTexture("image", scene, textures, temperature=25.0, observed=_ridge())


ALL = (membranous, open_or_closed, classed, windowed, ordered, typed, repelling, starry, blobs, outlined)


@cache
def built(define):
    with pm.Model() as model:
        define()
    return model
