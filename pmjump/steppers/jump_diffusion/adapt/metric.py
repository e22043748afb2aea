"""Learning each coordinate's precision as a function of the object's own coordinates.

At equilibrium the variance of the gradient is the mean curvature. Unlike the spread of the coordinates
over objects, it says how well each object is known.
"""

import numpy as np
from numpy.typing import NDArray

from pmjump.steppers.jump_diffusion.loop.state import Metric

_KNOTS = 24
_CANDIDATE_FEATURES = 8
_RIDGE = 1e-7
_NO_MATRIX = np.zeros((0, 0))
# Successive rows are often the same object, hardly moved.
_ROWS_PER_INDEPENDENT_ROW = 10


def constant_metric(precision: NDArray) -> Metric:
    return Metric(knot_spacing=1.0, precision=np.tile(precision, (_KNOTS, 1)), dense=_NO_MATRIX)


def dense_metric(precision: NDArray) -> Metric:
    metric = constant_metric(np.zeros(len(precision)))
    metric.dense = precision
    return metric


def learn_dense_precision(coordinates: NDArray, gradients: NDArray) -> NDArray | None:
    """Of one object: the geometric mean of its gradient's covariance and its coordinates' inverse covariance.

    For a normal target that is exact even if the chain has crossed only a part of it.
    """
    scales = np.sqrt(gradients.std(axis=0) / np.where(np.ptp(coordinates, axis=0) > 0, coordinates.std(axis=0), np.nan))
    if not (scales > 0).all() or not np.isfinite(scales).all():
        return None

    def covariance(rows: NDArray) -> NDArray:
        matrix = np.atleast_2d(np.cov(rows.T))
        return matrix + _RIDGE * np.diag(np.diag(matrix))

    def power(matrix: NDArray, exponent: float) -> NDArray:
        values, vectors = np.linalg.eigh(matrix)
        return vectors * np.maximum(values, _RIDGE**2 * values.max()) ** exponent @ vectors.T

    spread = covariance(coordinates * scales)
    root = power(spread, 0.5)
    inverse_root = power(spread, -0.5)
    return (
        inverse_root
        @ power(root @ covariance(gradients / scales) @ root, 0.5)
        @ inverse_root
        * np.outer(scales, scales)
    )


def learn_metric(coordinates: NDArray, gradients: NDArray, least: NDArray) -> Metric:
    """Regress log precision on the one coordinate that predicts it best, such as a peak's height."""
    squares = (gradients - np.median(gradients, axis=0)) ** 2
    logs = np.log(squares + 0.01 * least)
    features = coordinates[:, :_CANDIDATE_FEATURES]
    features = np.clip(features, *np.quantile(features, [0.005, 0.995], axis=0))
    centred = features - features.mean(axis=0)
    spread = features.std(axis=0) + 1e-12
    effects = (centred / spread).T @ (logs - logs.mean(axis=0)) / len(logs)
    noise = logs.var(axis=0) * _ROWS_PER_INDEPENDENT_ROW / len(logs)
    effects *= effects**2 / (effects**2 + 4 * noise + 1e-12)
    feature = int(np.argmax((effects**2).sum(axis=1)))
    slopes = effects[feature] / spread[feature]

    residual = squares * np.exp(-np.outer(centred[:, feature], slopes))
    level = np.minimum(residual, np.quantile(residual, 0.99, axis=0)).mean(axis=0)
    knots = np.linspace(centred[:, feature].min(), centred[:, feature].max() + 1e-9, _KNOTS)
    return Metric(
        feature=feature,
        first_knot=knots[0] + features[:, feature].mean(),
        knot_spacing=knots[1] - knots[0],
        precision=np.maximum(level * np.exp(np.outer(knots, slopes)), least),
        dense=_NO_MATRIX,
    )
