"""The PyMC model behind `track`."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pytensor.tensor import TensorVariable

import pmjump as pj
from pmjump.applications.tracks.recording import sky
from pmjump.ops import as_data

MOST_TRACKS = 24
_EXPECTED_TRACKS = 2.0
# In dB, chosen by hand: the faintest source, after beamforming a snapshot; and the brightest, at one element.
_FAINTEST_BEAM = -3.0
_BRIGHTEST = 70.0
_LEAST_IMAGE_NOISE = 0.01


def level_range(array: pj.SensorArray) -> tuple[float, float]:
    """The prior's bounds on `snr_db`."""
    return _FAINTEST_BEAM - 10 * np.log10(len(array.elements)), _BRIGHTEST


def _level(name: str, typical: ArrayLike, samples: int) -> TensorVariable:
    """Log-normal about `typical`, within a factor of e². Its variable is in units of what the samples can tell."""
    root = as_data(np.sqrt(samples))
    centre = as_data(typical)
    return pm.Deterministic(name, centre * pt.exp(pm.Normal(f"{name}_z", 0, 2 * root, shape=centre.shape) / root))


def tracking_model(
    array: pj.SensorArray,
    y: ArrayLike,
    target: pj.Track | None = None,
    *,
    noise: ArrayLike | None = None,
    noise_floor: ArrayLike = 0.0,
    camera: pj.Camera | None = None,
    images: ArrayLike | None = None,
) -> pm.Model:
    """The model that `track` samples: a scene `tracks` of targets above the horizon, and the levels of noise.

    Each target has the marks of `target`, and `snr_db`. `heard` is the noise power that the snapshots are judged by. A
    birth from the prior seldom lands on a faint target, which is why `track` starts its chains from a search.

    Parameters
    ----------
    array, y
        A far-field array with two axes, and its snapshots as `ArraySnapshots` takes them.
    target
        The prior on one target; by default, `Track`'s own.
    noise, noise_floor
        A first estimate of the noise power at each frequency, by default all of the power, and the least that is
        believed.
    camera, images
        Frames of shape (steps, rows, columns), and what took them. `target` then needs a `RigidBodyMotion`, and as many
        types as the camera has templates.

    Examples
    --------
    >>> with pj.tracking_model(pj.SensorArray.cross(), y):
    ...     idata = pm.sample()
    """
    y = array.checked(y)
    target = target or pj.Track(len(y))
    _require_matching_parts(target, y, camera, images)
    noise = np.mean(abs(y) ** 2, axis=(0, 2, 3)) if noise is None else np.broadcast_to(noise, y.shape[1])
    with pm.Model(model=None) as model:
        marks = target.marks(snr_db=pm.Uniform.dist(*map(as_data, level_range(array))))
        targets = pj.Scene("tracks", pm.Poisson.dist(_EXPECTED_TRACKS), marks, max_count=2 * MOST_TRACKS).marks
        present = target.present(targets)
        directions = target.directions(targets)
        is_below_horizon = present & (pt.square(directions).sum(axis=-1) > 1)
        pm.Potential("horizon", pt.where(is_below_horizon.any(), -np.inf, 0.0))
        snr = pt.where(present, 10 ** (targets.snr_db[:, None] / 10), 0)
        heard = pm.Deterministic("heard", pt.maximum(_level("noise", noise, y[:, 0].size), as_data(noise_floor)))
        pj.ArraySnapshots("y", array, directions, snr, heard, observed=y)
        if camera is not None and images is not None:
            frames = camera.checked(images)
            typical = max(np.sqrt(np.mean(sky(frames) ** 2)), _LEAST_IMAGE_NOISE)
            image_noise = _level("image_noise", [typical], frames.size)[0]
            types = targets.get("type", pt.zeros_like(targets.first))
            pj.OpticalImages("images", camera, target.states(targets), present, types, image_noise, observed=frames)
    return model


def _require_matching_parts(target: pj.Track, y: NDArray, camera: pj.Camera | None, images: ArrayLike | None) -> None:
    if target.steps != len(y):
        raise ValueError(f"The target has {target.steps} steps, but the snapshots have {len(y)}.")
    if (camera is None) != (images is None):
        raise ValueError("Give both camera and images, or neither.")
    types = target.types if isinstance(target.types, int) else len(target.types)
    if camera and not (isinstance(target.motion, pj.RigidBodyMotion) and types == len(camera.templates)):
        raise ValueError(f"With images, the target needs a pj.RigidBodyMotion and types={len(camera.templates)}.")
