"""Segmenting as much of an image as fits in memory at once: all of a small one, or a tile of a large one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from skimage.transform import resize

from pmjump.applications.micrographs.calibration import Candidates, consensus_in_view
from pmjump.applications.micrographs.field_of_view import FieldOfView, ImagePart, edge_of, filled
from pmjump.applications.micrographs.measurements import class_table, measure_draws, object_table
from pmjump.applications.micrographs.sampling import ChainLengths, Seed
from pmjump.applications.micrographs.trained import MicrographModel, Rescaling
from pmjump.applications.micrographs.unlabelled import infer_model
from pmjump.applications.running.progress import Progress, silent
from pmjump.distributions.curves import shifted_outwards
from pmjump.steppers import Backend

_ARRAYS = ("labels", "pixel_probability", "restored", "count_variance", "draw")


@dataclass(frozen=True)
class ImageSettings:
    """What is decided once for a whole image. Without a model, `polarity` is +1 for bright objects and -1 for dark."""

    model: MicrographModel | None
    draws: int
    pixel_size: float | None
    diameter: float | None
    backend: Backend
    polarity: float | None = None
    rescaling: Rescaling = field(default_factory=Rescaling)


@dataclass(frozen=True)
class Patch:
    """As in `Segmentation`. `rows` describe every drawn outline, and `draw` says whose each is."""

    labels: NDArray
    pixel_probability: NDArray
    restored: NDArray
    count_variance: NDArray
    draw: NDArray
    objects: pd.DataFrame
    explanations: pd.DataFrame
    rows: dict[str, NDArray]
    statistics: dict[str, NDArray]

    def arrays(self) -> dict[str, NDArray]:
        """For a checkpoint, which holds no Python objects."""
        groups = {
            **{name: {"": getattr(self, name)} for name in _ARRAYS},
            "objects": _columns(self.objects),
            "explanations": _columns(self.explanations),
            "rows": self.rows,
            "statistics": self.statistics,
        }
        return {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray]) -> Self:
        def group(prefix: str) -> dict[str, NDArray]:
            return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}

        return cls(
            **{name: arrays[f"{name}/"] for name in _ARRAYS},
            objects=pd.DataFrame(group("objects/")),
            explanations=pd.DataFrame(group("explanations/")),
            rows=group("rows/"),
            statistics=group("statistics/"),
        )

    def put_back(self, view: FieldOfView) -> "Patch":
        """From the box of the field of view to the whole array."""
        on_edge = self.labels[edge_of(view.outside)]
        objects = self.objects.assign(touches_frame=np.isin(self.objects["label"], on_edge))
        return replace(
            self,
            labels=view.put_back(self.labels),
            pixel_probability=view.put_back(self.pixel_probability),
            restored=view.put_back(self.restored, np.nan),
            objects=moved(objects, view.corner),
            explanations=moved(self.explanations, view.corner),
            rows=self.rows | {"outline": self.rows["outline"] + view.corner.astype(np.float32)},
        )


def moved(table: pd.DataFrame, corner: NDArray) -> pd.DataFrame:
    top, left = corner
    return table.assign(row=table["row"] + top, column=table["column"] + left)


def _columns(table: pd.DataFrame) -> dict[str, NDArray]:
    return {str(name): np.array(x.tolist() if x.dtype.kind == "O" else x) for name, x in table.items()}


def segment_patch(part: ImagePart, settings: ImageSettings, seed: Seed, progress: Progress = silent) -> Patch:
    rng = np.random.default_rng(seed)
    pixels = filled(part.pixels, part.outside)
    model = settings.model
    if model is None:
        model, observed = infer_model(pixels, part.outside, settings.diameter, settings.polarity)
    else:
        observed = settings.rescaling.applied(part)
    observation = model.observation(observed, part.outside, settings.backend)
    lengths = ChainLengths(tune=max(ChainLengths.tune, settings.draws // 2), draws=settings.draws)
    sampled = model.sampler(settings.backend).run(observation, lengths, rng, progress)

    calibration = model.calibration
    scale = np.divide(pixels.shape[:2], observed.shape[:2])
    outlines = [(shifted_outwards(draw, calibration.boundary_shift) + 0.5) * scale - 0.5 for draw in sampled.outlines]
    found = consensus_in_view(outlines, part.outside)
    log_ratio = resize(observation.log_ratio, found.shape, order=1)
    detections = calibration.detect(Candidates(found, log_ratio, model.template.radius * scale.mean(), part.outside))
    boundary_error = calibration.boundary_error * scale.mean()
    measured = measure_draws(found, pixels, part.outside, boundary_error, settings.pixel_size, rng)
    objects = object_table(found, detections, measured, part.outside, settings.pixel_size)
    if model.texture.classes > 1:
        kinds = np.concatenate(sampled.kinds)[found.position]
        objects = objects.join(class_table(found, detections, kinds, model.texture.classes))
        measured["class"] = 1 + kinds
    label_of = np.zeros(len(found.probability) + 1)
    label_of[detections.listed] = 1 + np.arange(len(detections.listed))
    rows = {
        "outline": found.outlines,
        "label": label_of[found.candidate],
        "probability": np.append(detections.probability, 0.0)[found.candidate],
    }
    statistics = _columns(pd.DataFrame(sampled.statistics))
    return Patch(
        labels=detections.labels,
        pixel_probability=found.pixel_probability,
        restored=found.restore(pixels),
        count_variance=np.array(detections.count_variance),
        draw=found.draw,
        objects=objects,
        explanations=found.explanations(detections.listed),
        rows={name: values.astype(np.float32) for name, values in (rows | _columns(measured)).items()},
        statistics={name: values.reshape(-1, lengths.draws) for name, values in statistics.items()},
    )
