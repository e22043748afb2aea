"""A small model's posterior by importance sampling from its prior, which owes nothing to the loop or its moves."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray

from pmjump.distributions.scene.layout import Layout, Marked
from pmjump.distributions.scene.scene import SceneVariable
from pmjump.ops.graphs import evaluate

type PerObject = Callable[[Marked], Mapping[str, ArrayLike]]

_ENTRIES_OF_A_MARK = 3
_NEGLIGIBLE_PROBABILITY = 1e-7
_LEAST_DRAWS_OF_A_COUNT = 200
_LEAST_EFFECTIVE_DRAWS = 200
# A count rarer than this may go unvisited by a right chain, whose Monte Carlo error would then read as zero.
_LEAST_COMPARED_PROBABILITY = 0.01


@dataclass(frozen=True)
class Summaries:
    """Functions of a scene that ignore the order of its objects."""

    layout: Layout
    per_object: PerObject | None

    def __call__(self, rows: NDArray, counts: NDArray) -> pd.DataFrame:
        """A row for each scene. `rows` are the marks of their objects, one scene after another."""
        values = {
            f"{column.name}[{entry}]" if column.shape else column.name: rows[:, column.start + entry]
            for column in self.layout.columns
            for entry in range(min(column.size, _ENTRIES_OF_A_MARK))
        }
        if rows.shape[1] > len(values):
            values["spread of all marks"] = rows.std(axis=1)
        objects = pd.DataFrame(
            {**values, **(self.per_object(self.layout.split(rows)) if self.per_object else {})}, dtype=float
        )
        scene_of = np.repeat(np.arange(len(counts)), counts)
        by_scene = objects.groupby(scene_of)
        parts = [
            by_scene.sum().add_prefix("sum of "),
            (objects**2).groupby(scene_of).sum().add_prefix("sum of squared "),
            (by_scene.max() - by_scene.min()).add_prefix("range of "),
        ]
        return pd.concat(parts, axis=1).reindex(range(len(counts)), fill_value=0.0).assign(count=counts)


class Reference:
    def __init__(
        self, model: pm.Model, scene: SceneVariable, summaries: Summaries, draws: int, rng: np.random.Generator
    ) -> None:
        """`draws` are those of the likeliest count under the prior; other counts get fewer."""
        prior = scene.prior
        value = model.rvs_to_values[scene]
        of_count, of_marks, _ = prior.divide(scene.parameters)
        log_probabilities, *mark_parameters = evaluate(
            [prior.log_count_prior(pt.arange(prior.capacity + 1), of_count), *of_marks]
        )
        probabilities = np.exp(log_probabilities)
        others = [*model.observed_RVs, *model.potentials]
        log_weight = prior.log_joint_terms(prior.layout.objects(value), scene.parameters)
        weigh = pm.compile([value], log_weight + model.logp(others) if others else log_weight, on_unused_input="ignore")
        self.scenes = []
        log_weights = []
        for count in np.flatnonzero(probabilities > _NEGLIGIBLE_PROBABILITY).tolist():
            size = max(_LEAST_DRAWS_OF_A_COUNT, round(draws * np.sqrt(probabilities[count] / probabilities.max())))
            rows = prior.marks.draw_rows(rng, size * count, mark_parameters)
            scenes = list(rows.reshape(size, count, prior.layout.width))
            self.scenes += scenes
            log_weights += [
                log_probabilities[count] - np.log(size) + weigh(prior.layout.pack(one, prior.capacity))
                for one in scenes
            ]
        self.log_weights = np.nan_to_num(log_weights, nan=-np.inf, neginf=-np.inf)
        self.counts = np.array([len(one) for one in self.scenes])
        self.table = summaries(np.vstack(self.scenes), self.counts)

    def weights(self, counts: Collection[int]) -> NDArray:
        """Given that the count is among these."""
        log_weights = np.where(np.isin(self.counts, list(counts)), self.log_weights, -np.inf)
        with np.errstate(invalid="ignore"):
            weights = np.exp(log_weights - log_weights.max())
        weights /= weights.sum()
        if not 1 / (weights**2).sum() >= _LEAST_EFFECTIVE_DRAWS:
            raise ValueError(
                f"Prior draws say too little of the posterior at the counts {sorted(counts)} to check against. "
                "Weaken the data, with fewer points, more noise or a higher temperature, or raise reference_draws."
            )
        return weights

    def compared_counts(self, weights: NDArray) -> NDArray:
        return np.flatnonzero(np.bincount(self.counts, weights) > _LEAST_COMPARED_PROBABILITY)
