"""The part of the plane in which curves are placed."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorLike


def require_positive(name: str, value: TensorLike) -> None:
    if isinstance(value, int | float | tuple | np.ndarray) and not np.all(np.asarray(value) > 0):
        raise ValueError(f"{name} must be positive, not {value}.")


def frame_limits(frame: TensorLike, margin: TensorLike) -> list[Variable]:
    """The low and the high corner of an image with a margin."""
    require_positive("frame", frame)
    frame, margin = (pt.as_tensor(x).astype("float64") for x in (frame, margin))
    if frame.type.shape not in ((2,), (None,)):
        raise ValueError("frame must be the image's (rows, columns). For a colour image, leave out the channels.")
    return [pt.zeros(2) - 0.5 - margin, frame - 0.5 + margin]


def frame_between(low: Variable, high: Variable) -> Variable:
    """The image's shape, from its `frame_limits`."""
    return pt.round(low + high + 1)
