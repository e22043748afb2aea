"""The best estimate: the cascade's search, and what is tried when the images turn out to be unlike."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pmjump.applications.anatomy.compiled import CompiledModel
from pmjump.applications.anatomy.maps import transformed
from pmjump.applications.anatomy.model import Variation
from pmjump.applications.anatomy.pair import Pair
from pmjump.applications.anatomy.search.intensities import Overlay, with_edges
from pmjump.applications.anatomy.search.shell import within_shell
from pmjump.distributions.deformations import Lattice, enlarged, interpolate, reduced
from pmjump.steppers.cascade import Point, Search

# All of these were chosen by hand. A fit is judged once its search has reached this scale.
_JUDGED_AT_SCALE = 4.0
_MOST_SUMMARISED_PIXELS = 700_000
# Unexplained shares of variance: above the first a shell is looked for, and above the second contrasts are unlike.
_DOUBTFUL = 0.4
_UNLIKE = 0.7
# A shell is taken off if that leaves no more than this share of the misfit.
_BETTER_PEELED = 0.8
# Histograms are matched only if they are this far apart, since anatomy alone makes them differ a little.
_BRIGHTNESS_GAP = 0.08
# The sensor's settings for unlike contrasts, before and after the template's intensities are mapped.
_FREE_CONTRAST = {"gain_contrast": 0.02, "offset_weight": 0.0}
_MAPPED_CONTRAST = {"gain_contrast": 0.05, "offset_weight": 0.02}
# Windows that match worse than like images do are matching partly by chance, so they count for less.
_LOCALLY_UNEXPLAINED_IF_ALIKE = 0.18
_HIGHEST_TEMPERATURE = 8.0


class Fit:
    """A search, begun on the coarse scales. `data` is what the model holds beyond the pair.

    `pair` is what is compared, which may be the `original` without a shell or with a channel of edges.
    """

    def __init__(self, model: CompiledModel, pair: Pair, variation: Variation, **data: ArrayLike) -> None:
        self.model = model
        self.pair = pair
        self.variation = variation
        self.original = pair
        self.data = data
        self.notes = list[str]()
        self.search = Search(self.model.step.target, self.load(), self.model.step.steps)
        scales = self.model.grid.scales()
        coarse = [scale for scale in scales if scale >= min(_JUDGED_AT_SCALE, scales[0])]
        self.finer = scales[len(coarse) :]
        self.search.run(coarse, starts=[{"translation": np.zeros(self.model.ndim)}])
        self.unexplained = self.overlay().unexplained()

    def load(self) -> Point:
        return self.model.load(self.pair, self.variation, **self.data)

    @property
    def template(self) -> NDArray:
        """With its intensities as they are compared."""
        return np.asarray(self.data.get("template", self.pair.template.normalised))

    @property
    def temperature(self) -> NDArray:
        return np.asarray(self.data.get("temperature", 1.0))

    @property
    def summary_scale(self) -> float:
        """The finest at which maps of misfit are quick to make."""
        return max(1.0, (self.pair.patient.image[0].size / _MOST_SUMMARISED_PIXELS) ** (1 / self.model.ndim))

    def change(self, **data: ArrayLike) -> None:
        self.data |= data
        self.model.set(**data)

    def comparable_log_density(self) -> float:
        """Of the patient as given, under the usual sensor, whatever the search did to the images."""
        channels = len(self.original.patient.image)
        start = self.model.load(self.original, self.variation, template=self.template[:channels])
        stage = self.search.target.stage(1.0, start)
        energy, _ = stage.evaluate(stage.values(self.search.values))
        return -energy

    def nodes(self, scale: float) -> NDArray:
        """The map into the template's indices, with only the modes of `scale`."""
        self.model.use_grid(self.pair)
        return transformed(self.pair.placement, self.model.nodes(self.search.values, scale))

    def overlay(self, template: NDArray | None = None, scale: float = 0.0, modes: float = 0.0) -> Overlay:
        """The images at `scale`, under the map's `modes`. Both are the search's scale by default."""
        pair = self.pair
        scale = max(1.0, scale or self.search.scale)
        shape = pair.lattice.coarsened(scale).shape
        own_shape = pair.template.shape
        own = Lattice.of(own_shape, pair.template.spacing / pair.unit).spaced(scale * min(pair.lattice.spacing))
        shrinking = np.diag([*((np.array(own.shape) - 1) / (np.array(own_shape) - 1)), 1])
        nodes = transformed(shrinking, self.nodes(modes or self.search.scale))
        seen = reduced(pair.template.normalised if template is None else template, own.shape)
        mask = pair.patient.visible
        visible = np.ones(shape, bool) if mask is None else reduced(mask[None], shape)[0] > 0.5
        return Overlay(interpolate(seen, enlarged(nodes, shape)), reduced(pair.patient.normalised, shape), visible)


def _peeled(fit: Fit) -> Iterator[Fit]:
    """A fit with the shell taken off one image, for each image that has one."""
    for subject in (fit.pair.patient, fit.pair.template):
        if (core := within_shell(subject.normalised, Lattice.of(subject.shape, subject.spacing))) is not None:
            peeled = replace(subject, image=np.maximum(subject.normalised, 0) * core)
            pair = Pair(fit.pair.template, peeled) if subject.role == "patient" else Pair(peeled, fit.pair.patient)
            rival = Fit(fit.model, pair, fit.variation)
            rival.notes.append(f"only the {subject.role} has an outer shell, such as a skull, so it was left out")
            yield rival


def _finish_alike(fit: Fit) -> Fit:
    if (overlay := fit.overlay(scale=fit.search.scale / 2)).brightness_gap() > _BRIGHTNESS_GAP:
        fit.change(template=overlay.equalised(fit.template))
        fit.search.run([fit.search.scale])
    fit.search.run(fit.finer)
    return fit


def _fit_unlike(first: Fit) -> Fit:
    fit = Fit(
        first.model,
        Pair(with_edges(first.pair.template), with_edges(first.pair.patient)),
        first.variation,
        **_FREE_CONTRAST,
    )
    fit.notes.append("the images differ in contrast, so the template's intensities were mapped to the patient's")
    for scale in (fit.search.scale, *fit.finer):
        template = fit.overlay(scale=fit.search.scale / 2).remapped(fit.pair.template.normalised)
        temperature = (fit.overlay(template).unexplained_locally() / _LOCALLY_UNEXPLAINED_IF_ALIKE) ** 2
        fit.change(template=template, temperature=np.clip(temperature, 1, _HIGHEST_TEMPERATURE), **_MAPPED_CONTRAST)
        fit.search.run([scale])
    return fit


def best_fit(model: CompiledModel, pair: Pair, variation: Variation) -> Fit:
    fit = Fit(model, pair, variation)
    if fit.unexplained > _DOUBTFUL:
        bound = _BETTER_PEELED * min(fit.unexplained, _UNLIKE)
        fit = next((rival for rival in _peeled(fit) if rival.unexplained < bound), fit)
        fit.load()
    fit = _finish_alike(fit) if fit.unexplained <= _UNLIKE else _fit_unlike(fit)
    fit.original = pair
    return fit
