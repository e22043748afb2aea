"""`locate`: one traced shape in an image, with no starting guess, as in HANDS."""

from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage, special

import pmjump as pj
from pmjump.distributions.evidence import Remembered, log_ratios
from pmjump.ops.regions import covered_pixels

_GUESSES, _STARTS, _COARSE_PIXELS = 8000, 12, 6000
# The whole object's evidence is worth this many nats at each stage. After each, the worse half of the chains stop.
_GAINS = (150, 400, 1000, 2500)
_TUNE, _MOVES = 30, 500


def _guesses(evidence: NDArray, patch: NDArray, template: Any, rng: np.random.Generator) -> NDArray:
    """For each range of directions, the best of many shapes from the prior, put on the patch at about its size."""
    shapes, stride = template.draw(rng, _GUESSES), 1 + int(np.sqrt(evidence.size / _COARSE_PIXELS))
    radii = np.sqrt(patch.sum() / pj.outline_area(shapes)) * rng.lognormal(-0.08, 0.1, _GUESSES)
    centres = ndimage.center_of_mass(patch) + 0.3 * radii[:, None] * rng.normal(size=(_GUESSES, 2))
    outlines = np.clip(centres, 0, np.subtract(evidence.shape, 1))[:, None] + radii[:, None, None] * shapes
    coarse = ndimage.uniform_filter(evidence, stride)[::stride, ::stride]
    order = np.argsort(-(covered_pixels(outlines / stride, coarse.shape) @ coarse.ravel()))
    turns = np.angle((shapes @ [1j, 1]) @ (template.mean @ [-1j, 1]))
    return outlines[order[np.unique((turns[order] / (2 * np.pi) % 1 * _STARTS).astype(int), return_index=True)[1]]]


def _edge_evidence(densities: NDArray) -> tuple[NDArray, NDArray]:
    """The evidence less most of its local mean, and its largest patch.

    What the object is joined to, such as an arm to a hand, then draws the outline far less than the edges do.
    """
    # A rim cannot follow a shape with thin parts, so rim and core count alike.
    inside = special.expit(special.logsumexp(densities[1:], axis=0) - densities[0])
    [evidence] = log_ratios(pj.GivenTexture().log_densities(inside), 0)
    patches = ndimage.label(ndimage.gaussian_filter(evidence, 1) > 0)[0]
    if not patches.any():
        raise ValueError("No part of the image looks like the inside of the object. Check the image and the texture.")
    patch = patches == 1 + np.argmax(np.bincount(patches.ravel())[1:])
    return 0.5 * evidence - 0.45 * ndimage.gaussian_filter(evidence, 0.25 * np.sqrt(patch.sum() / np.pi)), patch


def locate(
    image: ArrayLike, texture: pj.Texture, template: pj.TracedTemplate, *, draws: int = 100, seed: Any = 0
) -> NDArray:
    """Draws of the one outline that the image holds, as (draws, points, 2).

    Chains from several poses are cooled together, and the best is kept. Their mean is the estimate. Its
    temperature is not calibrated, so their spread shows which parts are unsure, and not by how much.
    """
    rng, densities = np.random.default_rng(seed), Remembered(texture).log_densities(np.asarray(image, dtype=float))
    evidence, patch = _edge_evidence(densities)
    guesses, gain, inside = (
        _guesses(evidence, patch, template, rng),
        np.maximum(evidence, 0).sum(),
        special.expit(evidence),
    )
    with pm.Model(model=None):
        outline, temperature = pj.ClosedCurve.dist(evidence.shape, template), pm.Data("temperature", 1.0)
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
    return np.array([scene.unpack(point["shape"]).outline[0] for point, _ in chains[0]])
