"""The model of membranes: a scene of ribbons, seen in a map of where membranes are likely.

Its constants were chosen by hand. Lengths are in pixels.
"""

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike, NDArray

import pmjump as pj

WIDTH = 4.0
ARC_LENGTH = 5.0
MOST_ARCS = 12
_TURNING = 0.35
# A network that is unsure of a line's place spreads its probability, so a ribbon pays from a third on.
_OFFSET = 0.7
_TEMPERATURE = 1.5


def membrane_model(band: ArrayLike, mean_count: float, *, max_count: int | None = None) -> pm.Model:
    """The PyMC model that `trace` samples: a scene "membranes" of ribbons, and the observed "band".

    A ribbon is 4 pixels wide. Its mark "arcs" counts up to 12 arcs of about 5 pixels, and the first ``arcs + 1`` points
    of its mark "path" are in use.

    Parameters
    ----------
    band
        Each pixel's probability of lying on a membrane, as from `MembraneModel.band`.
    mean_count
        The prior's mean number of ribbons.
    max_count
        The scene's slots. By default, enough for the prior.

    Examples
    --------
    >>> with pj.membrane_model(trained.band(image), mean_count=50):
    ...     idata = pm.sample()
    """
    with pm.Model(model=None) as model:
        data = {name: pm.Data(name, value) for name, value in model_data(band, mean_count).items()}
        path = pj.OpenCurve.dist(
            data["frame"], arc_length=ARC_LENGTH, width=WIDTH, turning=_TURNING, most_arcs=MOST_ARCS, margin=WIDTH
        )
        marks = {"path": path, "arcs": pm.DiscreteUniform.dist(1, MOST_ARCS)}
        scene = pj.Scene("membranes", count=pm.Poisson.dist(data["mean_count"]), marks=marks, max_count=max_count)
        pj.GibbsTexture(
            "band",
            scene,
            pj.GivenTexture(),
            temperature=_TEMPERATURE,
            offset=_OFFSET,
            overlap=1,
            observed=data["pixels"],
        )
    return model


def model_data(band: ArrayLike, mean_count: float) -> dict[str, NDArray]:
    """The image is data, so that one compiled model serves a batch."""
    pixels = np.asarray(band, dtype=float)
    frame = np.array(pixels.shape[:2], dtype=float)
    return {"frame": frame, "mean_count": np.array(mean_count, dtype=float), "pixels": pixels}
