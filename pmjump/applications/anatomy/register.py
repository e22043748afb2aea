"""`register`, and learning normal variation from its results."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from pmjump.applications.anatomy.compiled import compiled_model
from pmjump.applications.anatomy.maps import unfolded
from pmjump.applications.anatomy.model import Variation
from pmjump.applications.anatomy.pair import Pair
from pmjump.applications.anatomy.registration import Registration
from pmjump.applications.anatomy.search.fitting import best_fit
from pmjump.applications.anatomy.subject import Subject
from pmjump.applications.anatomy.uncertainty.draws import DEFAULT_DRAWS, MOST_DRAWS, PosteriorDraws
from pmjump.applications.running.progress import Progress, silent
from pmjump.distributions.deformations import enlarged
from pmjump.io.checkpoint import checkpoint_for
from pmjump.steppers import Backend, one_thread
from pmjump.steppers.cascade import leading

# One value, or with a list of templates a list of them.
type ForEachTemplate = ArrayLike | Sequence[ArrayLike | None] | None

_LEARNED_GROUPS = ("translation", "rotation", "scaling", "shear", "local")
# A coordinate that the data say nothing of still counts for this much, so that no group's total is 0.
_LEAST_DECIDED = 0.01


def _listed(given: ForEachTemplate, template: ForEachTemplate) -> list[ArrayLike | None]:
    if not isinstance(template, list | tuple):
        return [cast("ArrayLike | None", given)]
    if template and given is None:
        return [None] * len(template)
    if not template or not isinstance(given, list | tuple) or len(given) != len(template):
        raise ValueError("With a list of templates, give their labels, landmarks and affines as lists as long.")
    return list(given)


def checked_pairs(
    template: ForEachTemplate,
    patient: ArrayLike,
    *,
    labels: ForEachTemplate = None,
    landmarks: ForEachTemplate = None,
    patient_landmarks: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    spacing: ArrayLike = 1.0,
    template_affine: ForEachTemplate = None,
    patient_affine: ArrayLike | None = None,
    ignore_origin: bool = False,
    channel_axis: int | None = None,
) -> list[Pair]:
    """The patient with each template. The arguments are those of `register`."""
    subject = Subject.checked("patient", patient, channel_axis, patient_affine, spacing, patient_landmarks, mask=mask)
    strata = zip(*(_listed(given, template) for given in (template, template_affine, landmarks, labels)), strict=True)
    pairs = [
        Pair(Subject.checked("template", np.asanyarray(image), channel_axis, affine, spacing, points, regions), subject)
        for image, affine, points, regions in strata
    ]
    if not ignore_origin:
        for pair in pairs:
            pair.require_overlap()
    return pairs


def register(
    template: ForEachTemplate,
    patient: ArrayLike,
    *,
    labels: ForEachTemplate = None,
    landmarks: ForEachTemplate = None,
    patient_landmarks: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    spacing: ArrayLike = 1.0,
    template_affine: ForEachTemplate = None,
    patient_affine: ArrayLike | None = None,
    ignore_origin: bool = False,
    channel_axis: int | None = None,
    draws: int | None = None,
    variation: Variation | None = None,
    seed: int = 0,
    backend: Backend = "numba",
    checkpoint: str | Path | None = None,
    progress: Progress = silent,
) -> Registration:
    """Deform a 2-D or 3-D template onto a patient, and say how far the result can be trusted.

    NaN, and a constant border of padding, are outside an image. `registration_model` gives the PyMC model.

    Parameters
    ----------
    template
        An image, or a list of them, one for each stratum, of which the most probable is used. With a list, `labels`,
        `landmarks` and `template_affine` are lists too.
    labels, landmarks
        The template's label image, and its points as (points, axes) indices, to carry over.
    patient_landmarks
        The patient's points that match `landmarks`. They are data, each good to half a pixel.
    mask
        Nonzero on the patient's pixels that are to be matched.
    spacing
        Of both images' pixels, where no affine is given.
    template_affine, patient_affine
        From an index and a 1 to the world, as in NIfTI. The grids may differ in any way.
    ignore_origin
        Accept images that lie apart in the world. The search starts from their centroids in any case.
    channel_axis
        The axis of both images that holds their channels.
    draws
        In each of four chains: 300 in 2-D and 50 in 3-D by default, and 0 for the best estimate alone.
    variation
        The groups' priors, as from `learn_variation`.
    backend
        With "jax", the search and the chains run on JAX's default device, which is the GPU if there is one.
    checkpoint
        A folder to which the chains stream, and from which the same call goes on.

    Examples
    --------
    >>> result = pj.register(atlas, scan, labels=atlas_labels)
    >>> result.labels, result.uncertainty, result.volumes
    """
    if draws is not None and not 0 <= draws <= MOST_DRAWS:
        raise ValueError(f"draws must be from 0 to {MOST_DRAWS}, not {draws}.")
    pairs = checked_pairs(
        template,
        patient,
        labels=labels,
        landmarks=landmarks,
        patient_landmarks=patient_landmarks,
        mask=mask,
        spacing=spacing,
        template_affine=template_affine,
        patient_affine=patient_affine,
        ignore_origin=ignore_origin,
        channel_axis=channel_axis,
    )
    with one_thread():
        progress("searching, and compiling on first use", 0.0)
        ndim = len(pairs[0].patient.shape)
        fits = [best_fit(compiled_model(ndim, backend), pair, variation or Variation()) for pair in pairs]
        log_densities = [fit.comparable_log_density() if len(fits) > 1 else -fit.search.energy for fit in fits]
        fit = fits[np.argmax(log_densities)]
        positions = unfolded(enlarged(fit.nodes(1.0), fit.pair.patient.shape))
        length = DEFAULT_DRAWS[ndim] if draws is None else draws
        drawn = None
        if length:
            store = checkpoint_for(checkpoint, positions, fit.pair.patient.normalised, seed, length)
            drawn = PosteriorDraws(fit, positions, length, seed, store, progress)
    return Registration(positions, np.array(log_densities), fit, drawn, channel_axis)


def learn_variation(registrations: Sequence[Registration]) -> Variation:
    """The groups' standard deviations in a population, from its registrations to one template, made with draws.

    Each is MacKay's update of the evidence: the posterior means' sum of squares, over the number of coordinates that
    the data decide. Registering again with the result, and repeating, leads to the empirical Bayes estimate.
    """
    if len(registrations) < 2 or len({len(r.positions) for r in registrations}) > 1:
        raise ValueError("Variation is learned from two or more registrations, all 2-D or all 3-D.")
    squares = dict.fromkeys(_LEARNED_GROUPS, 0.0)
    decided = dict.fromkeys(_LEARNED_GROUPS, 0.0)
    for registration in registrations:
        fit = registration.fit
        draws = registration.posterior["posterior"]
        start = fit.load()
        used = fit.variation.resolved(fit.model.ndim)
        priors = fit.search.target.prior_spreads(1.0, fit.search.values)
        for name in _LEARNED_GROUPS:
            values = draws[name].to_numpy()
            centre = start[name] if name == "translation" else 0
            standard = (values - centre) / priors[name][leading(values.shape[2:])]
            squares[name] += getattr(used, name) ** 2 * np.square(standard.mean(axis=(0, 1))).sum()
            decided[name] += np.clip(1 - standard.var(axis=(0, 1)), _LEAST_DECIDED, 1).sum()
    return replace(used, **{name: float(np.sqrt(squares[name] / decided[name])) for name in _LEARNED_GROUPS})
