"""`locate`: one traced shape in an image, with no starting guess, as in HANDS."""

from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage, special

import pmjump as pj
from pmjump.distributions.curves.kernels.regions import covered_pixels
from pmjump.distributions.textures.log_ratios import Remembered, log_ratios

_GUESSES = 8000
_STARTS = 12
_COARSE_PIXELS = 20_000
_SPREADS = (0.3, 0.15, 0.07, 0.04)
# The whole object's evidence is worth this many nats at each stage. After each, the worse half of the chains stop.
_GAINS = (150, 400, 1000, 2500)
_TUNE = 30
_MOVES = 500


def _guesses(evidence: NDArray, patch: NDArray, template: Any, rng: np.random.Generator) -> NDArray:
    """For each direction, the best of shapes from the prior, put ever nearer to the best poses so far."""
    stride = 1 + int(np.sqrt(evidence.size / _COARSE_PIXELS))
    mean = template.mean @ [1j, 1]
    coarse = ndimage.uniform_filter(evidence, stride)[::stride, ::stride]
    size = np.sqrt(patch.sum() / pj.outline_area(template.mean))
    centres = np.full(_STARTS, np.array(ndimage.center_of_mass(patch)) @ [1j, 1])
    factors = 0.9 * size * np.exp(2j * np.pi * np.arange(_STARTS) / _STARTS)
    best = np.empty((0, len(mean)))
    for spread in _SPREADS:
        shapes = template.draw(rng, _GUESSES) @ [1j, 1]
        parent = rng.integers(len(centres), size=_GUESSES)
        shifts, changes = spread * rng.normal(size=(2, _GUESSES, 2)) @ [1j, 1]
        factor = factors[parent] * np.exp(0.4 * changes) / (shapes @ mean.conj() / len(mean))
        points = np.vstack([best, (centres[parent] + size * shifts)[:, None] + factor[:, None] * shapes])
        outlines = np.stack([points.imag, points.real], axis=-1)
        order = np.argsort(-(covered_pixels(outlines / stride, coarse.shape) @ coarse.ravel()))
        directions = (np.angle(points[order] @ mean.conj()) / (2 * np.pi) % 1 * _STARTS).astype(int)
        chosen = order[np.unique(directions, return_index=True)[1]]
        best = points[chosen]
        centres = points[chosen].mean(axis=1)
        factors = points[chosen] @ mean.conj() / len(mean)
    return outlines[chosen]


def _edge_evidence(densities: NDArray) -> tuple[NDArray, NDArray]:
    """The evidence less most of its local mean where that is positive, and its largest patch.

    What the object is joined to, such as an arm to a hand, then draws the outline far less than the edges do.
    """
    # A rim cannot follow a shape with thin parts, so rim and core count alike.
    inside = special.expit(special.logsumexp(densities[1:], axis=0) - densities[0])
    [evidence] = log_ratios(pj.GivenTexture().log_densities(inside), 0)
    patches = ndimage.label(ndimage.gaussian_filter(evidence, 1) > 0)[0]
    if not patches.any():
        raise ValueError("No part of the image looks like the inside of the object. Check the image and the texture.")
    patch = patches == 1 + np.argmax(np.bincount(patches.ravel())[1:])
    around = ndimage.gaussian_filter(evidence, 0.25 * np.sqrt(patch.sum() / np.pi))
    return 0.5 * evidence - 0.45 * np.maximum(around, 0), patch


def locate(
    image: ArrayLike, texture: pj.Texture, template: pj.TracedTemplate, *, draws: int = 100, seed: Any = 0
) -> NDArray:
    """Draws of the one outline that lies within the image, as (draws, points, 2).

    Chains from several poses are cooled together, and the best is kept. Their mean is the estimate. Its
    temperature is not calibrated, so their spread shows which parts are unsure, and not by how much.
    """
    rng = np.random.default_rng(seed)
    densities = Remembered(texture).log_densities(np.asarray(image, dtype=float))
    evidence, patch = _edge_evidence(densities)
    # A border of background keeps the outline from leaving the frame for free.
    border = round(np.sqrt(patch.sum()))
    evidence = np.pad(evidence, border, constant_values=evidence.min())
    patch = np.pad(patch, border)
    guesses = _guesses(evidence, patch, template, rng)
    gain = np.maximum(evidence, 0).sum()
    inside = special.expit(evidence)
    with pm.Model(model=None):
        outline = pj.ClosedCurve.dist(evidence.shape, template)
        temperature = pm.Data("temperature", 1.0)
        scene = pj.Scene("shape", count=pm.DiscreteUniform.dist(1, 1), marks={"outline": outline})
        pj.GibbsTexture("image", scene, pj.GivenTexture(), temperature=temperature, overlap=0, observed=inside)
        points = [{"shape": scene.pack(outline=[guess])} for guess in guesses]
        step = pj.JumpDiffusion([scene], births="none", split_merge=False, initial_point=points[0])
    for nats in _GAINS:
        temperature.set_value(max(1.0, gain / nats))
        length = draws if nats == _GAINS[-1] else _TUNE // 3
        chains = [list(step.iterate(x, tune=_TUNE, draws=length, seed=rng, moves=_MOVES))[_TUNE:] for x in points]
        chains.sort(key=lambda chain: -np.mean([statistics["jump_logp"] for _, statistics in chain]))
        points = [chain[-1][0] for chain in chains[: max(1, len(chains) // 2)]]
    return np.array([scene.unpack(point["shape"]).outline[0] for point, _ in chains[0]]) - border
