"""`locate`: one traced shape in an image, with no starting guess, as in HANDS."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage, special

import pmjump as pj
from pmjump.distributions.curves import covered_pixels
from pmjump.distributions.textures import require_image
from pmjump.steppers import Draw

# All of these were chosen by hand.
_GUESSES = 8000
_DIRECTIONS = 12
_COARSE_PIXELS = 20_000
# The first poses are this share of the patch's size. In each round, guesses lie this many sizes from the best poses,
# and differ from them in log size and angle by a share of that.
_FIRST_SIZE = 0.9
_GUESS_DEVIATIONS = (0.3, 0.15, 0.07, 0.04)
_POSE_SHARE = 0.4
# The weights of a pixel's log ratio and of its local mean, and the width of that mean as a share of the patch's radius.
_OWN_WEIGHT = 0.5
_LOCAL_WEIGHT = 0.45
_LOCAL_WIDTH = 0.25
# The whole object's log likelihood ratio is tempered to this many nats at each stage. After each, the worse half of the
# chains stop.
_STAGE_NATS = (150, 400, 1000, 2500)
_TUNE = 30
_DRAWS_TO_RANK = 10
_MOVES = 500
# From (row, column) to a complex number.
_COMPLEX = np.array([1j, 1])


def location_model(probability: ArrayLike, template: pj.TracedTemplate, temperature: float = 1.0) -> pm.Model:
    """The model that `locate` samples: a scene `shape` of exactly one `outline`, under a `GibbsTexture`.

    Parameters
    ----------
    probability
        (rows, columns): for each pixel, the probability that it lies inside the object, judged by itself.
    temperature
        Divides the log likelihood. It is a `pm.Data` of that name, which `locate` lowers by stages.
    """
    with pm.Model(model=None) as model:
        outline = pj.ClosedCurve.dist(np.shape(probability), template)
        tempering = pm.Data("temperature", float(temperature))
        scene = pj.Scene("shape", count=pm.DiscreteUniform.dist(1, 1), marks={"outline": outline})
        pj.GibbsTexture("image", scene, pj.GivenTexture(), temperature=tempering, overlap=0, observed=probability)
    return model


def _guesses(log_ratios: NDArray, patch: NDArray, template: pj.TracedTemplate, rng: np.random.Generator) -> NDArray:
    """For each direction, the best of shapes from the prior, put ever nearer to the best poses so far."""
    stride = 1 + int(np.sqrt(log_ratios.size / _COARSE_PIXELS))
    mean = template.mean @ _COMPLEX
    coarse = ndimage.uniform_filter(log_ratios, stride)[::stride, ::stride]
    size = np.sqrt(patch.sum() / pj.outline_area(template.mean))
    centres = np.full(_DIRECTIONS, np.array(ndimage.center_of_mass(patch)) @ _COMPLEX)
    factors = _FIRST_SIZE * size * np.exp(2j * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS)
    best = np.empty((0, len(mean)))
    for deviation in _GUESS_DEVIATIONS:
        shapes = template.draw(rng, _GUESSES) @ _COMPLEX
        parent = rng.integers(len(centres), size=_GUESSES)
        shifts, changes = deviation * rng.normal(size=(2, _GUESSES, 2)) @ _COMPLEX
        factor = factors[parent] * np.exp(_POSE_SHARE * changes) / (shapes @ mean.conj() / len(mean))
        points = np.vstack([best, (centres[parent] + size * shifts)[:, None] + factor[:, None] * shapes])
        outlines = np.stack([points.imag, points.real], axis=-1)
        order = np.argsort(-(covered_pixels(outlines / stride, coarse.shape) @ coarse.ravel()))
        directions = (np.angle(points[order] @ mean.conj()) / (2 * np.pi) % 1 * _DIRECTIONS).astype(int)
        _, first_of_each = np.unique(directions, return_index=True)
        chosen = order[first_of_each]
        best = points[chosen]
        centres = best.mean(axis=1)
        factors = best @ mean.conj() / len(mean)
    return outlines[chosen]


def _edge_log_ratios(log_densities: NDArray) -> tuple[NDArray, NDArray]:
    """Each pixel's log ratio of inside to outside, less most of its local mean where positive; and the largest patch.

    What the object is joined to, such as an arm to a hand, then draws the outline far less than the edges do.
    """
    background, *regions = log_densities
    # A rim cannot follow a shape with thin parts, so rim and core count alike.
    probability = special.expit(special.logsumexp(regions, axis=0) - background)
    outside, inside = pj.GivenTexture().log_densities(probability)
    log_ratios = inside - outside
    patches, count = ndimage.label(ndimage.gaussian_filter(log_ratios, 1) > 0)
    if not count:
        raise ValueError("No part of the image looks like the inside of the object. Check the image and the texture.")
    patch = patches == 1 + np.argmax(np.bincount(patches.ravel())[1:])
    around = ndimage.gaussian_filter(log_ratios, _LOCAL_WIDTH * np.sqrt(patch.sum() / np.pi))
    return _OWN_WEIGHT * log_ratios - _LOCAL_WEIGHT * np.maximum(around, 0), patch


def _mean_logp(chain: Sequence[Draw]) -> float:
    return float(np.mean([statistics["jump_logp"] for _, statistics in chain]))


def locate(
    image: ArrayLike,
    texture: pj.Texture,
    template: pj.TracedTemplate,
    *,
    draws: int = 100,
    seed: int | np.random.Generator | None = 0,
) -> NDArray:
    """Draws of the one outline that lies within the image, as (draws, points, 2).

    Chains of a `location_model` start from several poses and are cooled together, and the best is kept. The mean of its
    draws is the estimate. Its temperature is not calibrated, so their spread shows which parts are unsure, and not by
    how much.
    """
    rng = np.random.default_rng(seed)
    pixels = np.asarray(image, dtype=float)
    require_image(pixels, texture.channels)
    log_ratios, patch = _edge_log_ratios(texture.log_densities(pixels))
    # A border of background keeps the outline from leaving the frame for free.
    border = round(np.sqrt(patch.sum()))
    log_ratios = np.pad(log_ratios, border, constant_values=log_ratios.min())
    guesses = _guesses(log_ratios, np.pad(patch, border), template, rng)
    model = location_model(special.expit(log_ratios), template)
    scene = model["shape"]
    points = [{"shape": scene.pack(outline=[guess])} for guess in guesses]
    step = pj.JumpDiffusion([scene], births="none", split_merge=False, initial_point=points[0], model=model)
    for nats in _STAGE_NATS:
        model.set_data("temperature", max(1.0, np.maximum(log_ratios, 0).sum() / nats))
        length = draws if nats == _STAGE_NATS[-1] else _DRAWS_TO_RANK
        chains = [list(step.iterate(x, tune=_TUNE, draws=length, seed=rng, moves=_MOVES))[_TUNE:] for x in points]
        chains.sort(key=_mean_logp, reverse=True)
        points = [point for *_, (point, _) in chains[: max(1, len(chains) // 2)]]
    return np.array([scene.unpack(point["shape"]).outline[0] for point, _ in chains[0]]) - border
