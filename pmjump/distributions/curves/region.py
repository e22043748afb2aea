"""Which marks of a scene say what part of an image an object covers, and with which texture."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pmjump.distributions.curves.closed import ClosedCurveRV
from pmjump.distributions.curves.kernels.ribbons import ribbon
from pmjump.distributions.curves.open import OpenCurveRV


@dataclass(frozen=True)
class Footprint:
    """The names of the closed and the open curve, either of which may be missing, and the ribbon's width."""

    outline: str | None
    path: str | None
    width: float

    @classmethod
    def of(cls, scene: Any) -> "Footprint":
        outlines = scene.marks_from(ClosedCurveRV)
        paths = scene.marks_from(OpenCurveRV)
        if max(len(outlines), len(paths)) != 1:
            raise ValueError("The scene must have one pj.ClosedCurve mark, one pj.OpenCurve mark, or one of each.")
        discrete = {column.name for column in scene.layout.columns if column.discrete and not column.shape}
        if paths and "arcs" not in discrete:
            raise ValueError("An open curve needs a mark 'arcs', such as pm.DiscreteUniform.dist(1, most_arcs).")
        if paths and outlines and "closed" not in discrete:
            raise ValueError("A scene of open and closed curves needs a mark 'closed', such as pm.Bernoulli.dist(0.5).")
        width = scene.law_of(paths[0])[0].width if paths else 0.0
        return cls(next(iter(outlines), None), next(iter(paths), None), width)

    def is_closed(self, marks: Mapping[str, Variable]) -> Any:
        return marks["closed"] if self.outline and self.path else int(self.path is None)

    def polygon(self, marks: Mapping[str, Variable]) -> Variable:
        shapes = [marks[self.outline]] if self.outline else []
        shapes += [ribbon(marks[self.path], marks["arcs"], self.width)] if self.path else []
        if len(shapes) == 1:
            return shapes[0]
        size = max(shape.type.shape[0] for shape in shapes)
        return pt.where(
            marks["closed"], *(shape[np.minimum(np.arange(size), shape.type.shape[0] - 1)] for shape in shapes)
        )
