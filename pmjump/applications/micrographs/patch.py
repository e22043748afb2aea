"""Segmenting as much of an image as fits in memory at once: all of a small one, or a tile of a large one."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from skimage.transform import resize

from pmjump.analysis.consensus import Consensus, consensus
from pmjump.applications.micrographs.field_of_view import FieldOfView, edge_of, filled, kept_inside
from pmjump.applications.micrographs.intensity import without_hot_pixels, zoomed
from pmjump.applications.micrographs.measurements import class_table, measure_draws, object_table
from pmjump.applications.micrographs.sampling import LEAST_AREA, ChainLengths
from pmjump.applications.micrographs.trained import MicrographModel
from pmjump.applications.micrographs.unlabelled import infer_model
from pmjump.applications.running.progress import Progress, silent
from pmjump.distributions.curves.kernels.polygons import shifted
from pmjump.distributions.curves.kernels.regions import covered_pixels
from pmjump.steppers.backends import Backend


@dataclass(frozen=True)
class ImageSettings:
    """What is decided once for a whole image. A model sees (values - `low`) / `span`, enlarged `zoom` times."""

    model: MicrographModel | None
    draws: int
    pixel_size: float | None
    diameter: float | None
    backend: Backend
    sign: float | None = None
    zoom: float = 1.0
    low: Any = 0.0
    span: Any = 1.0


@dataclass(frozen=True)
class ImagePart:
    """Pixels, any probability map of them, and which are outside the field of view."""

    pixels: NDArray
    probability: NDArray | None
    outside: NDArray

    def within(self, window: tuple[slice, ...] | tuple[NDArray, ...]) -> "ImagePart":
        probability = None if self.probability is None else np.array(self.probability[window])
        return ImagePart(np.array(self.pixels[window]), probability, self.outside[window])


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
        flat: dict[str, NDArray] = {}
        for name, value in vars(self).items():
            parts = {"": value} if isinstance(value, np.ndarray) else value
            flat |= {
                f"{name}/{key}": np.array(x.tolist() if isinstance(x, pd.Series) and x.dtype.kind == "O" else x)
                for key, x in parts.items()
            }
        return flat

    @classmethod
    def of(cls, arrays: dict[str, NDArray]) -> "Patch":
        values: dict[str, Any] = {}
        for field in fields(cls):
            parts = {key.partition("/")[2]: x for key, x in arrays.items() if key.startswith(f"{field.name}/")}
            values[field.name] = (
                pd.DataFrame(parts) if field.name in ("objects", "explanations") else parts.get("", parts)
            )
        return cls(**values)

    def put_back(self, field: FieldOfView) -> "Patch":
        """From the box of the field of view to the whole array."""
        on_edge = self.labels[edge_of(field.outside)]
        objects = self.objects.assign(touches_frame=np.isin(self.objects["label"], on_edge))
        return replace(
            self,
            labels=field.put_back(self.labels),
            pixel_probability=field.put_back(self.pixel_probability),
            restored=field.put_back(self.restored, np.nan),
            objects=moved(objects, field.corner),
            explanations=moved(self.explanations, field.corner),
            rows=self.rows | {"outline": self.rows["outline"] + field.corner.astype(np.float32)},
        )


def moved(table: pd.DataFrame, corner: NDArray) -> pd.DataFrame:
    top, left = corner
    return table.assign(row=table["row"] + top, column=table["column"] + left)


def _consensus(draws: list[NDArray], outside: NDArray) -> Consensus:
    """Of the parts of outlines that lie in the field of view."""
    if not outside.any():
        return consensus(draws, outside.shape, least_area=LEAST_AREA)
    inside = (~outside).astype(np.float32)
    outlines = np.concatenate(draws)
    is_seen = covered_pixels(outlines, outside.shape) @ inside.ravel() >= LEAST_AREA
    visible = np.where(is_seen[:, None, None], kept_inside(outlines, outside), np.nan)
    ends = np.cumsum([len(draw) for draw in draws])
    found = consensus(np.split(visible, ends[:-1]), outside.shape, least_area=LEAST_AREA)
    cover = (found.cover @ sparse.diags_array(inside.ravel())).tocsr()
    return replace(
        found, outlines=outlines[found.position], cover=cover, pixel_probability=found.pixel_probability * inside
    )


def segment_patch(part: ImagePart, settings: ImageSettings, seed: Any, progress: Progress = silent) -> Patch:
    rng = np.random.default_rng(seed)
    pixels = filled(part.pixels, part.outside)
    model = settings.model
    pixel_size = settings.pixel_size
    if model is None:
        model, observed = infer_model(pixels, part.outside, settings.diameter, settings.sign)
    else:
        values = without_hot_pixels(pixels) if part.probability is None else filled(part.probability, part.outside)
        observed = zoomed((values - settings.low) / settings.span, settings.zoom)
    lengths = ChainLengths(tune=max(ChainLengths.tune, settings.draws // 2), draws=settings.draws)
    sampler = model.sampler(settings.backend)
    radius = model.template.radius
    outside = resize(part.outside, observed.shape[:2], order=0)
    sampled = sampler.run(observed, model.weighting, model.density, lengths, rng, progress, radius, outside)
    scale = np.divide(pixels.shape[:2], observed.shape[:2])
    outlines = [(shifted(one, model.calibration.boundary_shift) + 0.5) * scale - 0.5 for one in sampled.outlines]
    found = _consensus(outlines, part.outside)
    evidence = resize(sampled.evidence, found.shape, order=1)
    detections = model.calibration.detect(found, evidence, radius * scale.mean(), part.outside)
    measured = measure_draws(
        found, pixels, part.outside, model.calibration.boundary_error * scale.mean(), pixel_size, rng
    )
    objects = object_table(found, detections, measured, pixel_size)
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
    return Patch(
        detections.labels,
        found.pixel_probability,
        found.restore(pixels),
        np.array(detections.count_variance),
        found.draw,
        objects,
        found.explanations(detections.listed),
        {name: np.asarray(values, np.float32) for name, values in (rows | dict(measured.items())).items()},
        {
            str(name): np.reshape(column.to_numpy(), (lengths.chains, -1))
            for name, column in pd.DataFrame(sampled.statistics).items()
        },
    )
