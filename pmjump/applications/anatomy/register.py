"""`register`, and learning normal variation from its results."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pmjump.applications.anatomy.fitting import best_fit
from pmjump.applications.anatomy.maps import unfolded
from pmjump.applications.anatomy.model import anatomy_model
from pmjump.applications.anatomy.pair import Pair, Subject
from pmjump.applications.anatomy.registration import Registration
from pmjump.applications.anatomy.spread import DEFAULT_DRAWS, MOST_DRAWS, Spread
from pmjump.applications.anatomy.variation import Variation
from pmjump.applications.running.progress import Progress, silent
from pmjump.distributions.deformations.kernels.lattice import enlarged
from pmjump.io.record import checkpoint_for
from pmjump.steppers.backends import Backend, one_thread
from pmjump.steppers.cascade.target import leading


def checked_pairs(
    template: Any,
    patient: Any,
    *,
    labels: Any = None,
    landmarks: Any = None,
    patient_landmarks: Any = None,
    mask: Any = None,
    spacing: Any = 1.0,
    template_affine: Any = None,
    patient_affine: Any = None,
    ignore_origin: bool = False,
    channel_axis: int | None = None,
) -> list[Pair]:
    subject = Subject.checked("patient", patient, channel_axis, patient_affine, spacing, patient_landmarks, mask=mask)
    strata: Any = [(template, template_affine, landmarks, labels)]
    if isinstance(template, list | tuple):
        lists = [[None] * len(template) if given is None else given for given in strata[0]]
        if not template or any(not isinstance(given, list | tuple) or len(given) != len(template) for given in lists):
            raise ValueError("With a list of templates, give their labels, landmarks and affines as lists as long.")
        strata = zip(*lists, strict=True)
    pairs = [
        Pair(Subject.checked("template", image, channel_axis, affine, spacing, points, regions), subject)
        for image, affine, points, regions in strata
    ]
    for pair in [] if ignore_origin else pairs:
        pair.require_overlap()
    return pairs


def register(
    template: Any,
    patient: Any,
    *,
    labels: Any = None,
    landmarks: Any = None,
    patient_landmarks: Any = None,
    mask: Any = None,
    spacing: Any = 1.0,
    template_affine: Any = None,
    patient_affine: Any = None,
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
        Nonzero on the patient's pixels that are to be matched. The others may be NaN.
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
        fits = [
            best_fit(anatomy_model(len(pair.patient.shape), backend), pair, variation or Variation()) for pair in pairs
        ]
        log_densities = np.array(
            [fit.comparable_log_density() for fit in fits] if len(fits) > 1 else [-fits[0].search.energy]
        )
        fit = fits[np.argmax(log_densities)]
        positions = unfolded(enlarged(fit.nodes(1.0), fit.pair.patient.shape))
        draws = DEFAULT_DRAWS[len(positions)] if draws is None else draws
        store = checkpoint_for(checkpoint if draws else None, positions, fit.pair.patient.normalised, seed, draws)
        spread = Spread(fit, positions, draws, seed, store, progress) if draws else None
    return Registration(positions, log_densities, fit, spread, channel_axis)


def learn_variation(registrations: Sequence[Registration]) -> Variation:
    """The groups' standard deviations in a population, from its registrations to one template, made with draws.

    Each is MacKay's update of the evidence: the posterior means' sum of squares, over the number of coordinates that
    the data decide. Registering again with the result, and repeating, leads to the empirical Bayes estimate.
    """
    if len(registrations) < 2 or len({len(r.positions) for r in registrations}) > 1:
        raise ValueError("Variation is learned from two or more registrations, all 2-D or all 3-D.")
    totals = {name: np.zeros(2) for name in ("translation", "rotation", "scaling", "shear", "local")}
    for registration in registrations:
        fit = registration.fit
        draws = registration.posterior["posterior"]
        start = fit.load()
        used = fit.variation.resolved(fit.model.ndim)
        priors = fit.search.target.prior_spreads(1.0, fit.search.values)
        for name, total in totals.items():
            values = draws[name].to_numpy()
            centre = start[name] if name == "translation" else 0
            standard = (values - centre) / priors[name][leading(values.shape[2:])]
            decided = np.clip(1 - standard.var(axis=(0, 1)), 0.01, 1).sum()
            total += getattr(used, name) ** 2 * np.square(standard.mean(axis=(0, 1))).sum(), decided
    return replace(used, **{name: float(np.sqrt(total[0] / total[1])) for name, total in totals.items()})
