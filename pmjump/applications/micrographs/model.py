"""The paper's model of a micrograph: a scene of outlines, seen through textures."""

import numpy as np
import pymc as pm

import pmjump as pj
from pmjump.applications.micrographs.observation import Observation


def micrograph_model(observation: Observation, *, max_count: int | None = None) -> pm.Model:
    """The PyMC model that `segment` samples: a scene "objects" with the mark "outline", and the observed "image".

    If the texture tells classes apart, objects also have a mark "kind", from 0. All that depends on the image is
    `pm.Data`, so ``pm.set_data(other.data)`` turns the model to another observation without compiling again.

    Parameters
    ----------
    observation
        From `MicrographModel.observe`.
    max_count
        The scene's slots. By default, somewhat more than the observation's starting scenes need.

    Examples
    --------
    >>> with pj.micrograph_model(trained.observe(image)):
    ...     idata = pm.sample()
    """
    if not isinstance(observation, Observation):
        raise TypeError("micrograph_model takes an image as a trained model sees it. Pass trained.observe(image).")
    texture = observation.texture
    with pm.Model(model=None) as model:
        data = {name: pm.Data(name, np.asarray(value, dtype=float)) for name, value in observation.data.items()}
        outline = pj.ClosedCurve.dist(data["frame"], observation.template, radius=data["radius"], margin=data["margin"])
        marks = {"outline": outline}
        if texture.classes > 1:
            marks["kind"] = pm.DiscreteUniform.dist(0, texture.classes - 1)
        # A geometric count lets each image say how crowded it is.
        count = pm.NegativeBinomial.dist(mu=data["mean_count"], alpha=1)
        scene = pj.Scene("objects", count=count, marks=marks, max_count=max_count or observation.capacity)
        weights = {name: data[name] for name in ("temperature", "offset", "smoothing")}
        pj.GibbsTexture("image", scene, texture, observed=data["pixels"], **weights)
    return model
