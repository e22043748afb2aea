"""The PyMC model behind `track`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from pmjump._scene import Scene
from pmjump.distributions.tracks.camera import Camera, OpticalImages
from pmjump.distributions.tracks.motions import RigidBodyMotion
from pmjump.distributions.tracks.sensor_array import ArraySnapshots, SensorArray
from pmjump.distributions.tracks.track import Track
from pmjump.ops.graphs import as_data

MOST_TRACKS = 24
_EXPECTED_TRACKS = 2.0
# In dB: the faintest source, after beamforming a snapshot; and the brightest, at one element.
_FAINTEST_BEAM = -3.0
_BRIGHTEST = 70.0


def level_range(y: NDArray) -> tuple[float, float]:
    return _FAINTEST_BEAM - 10 * np.log10(y.shape[-1]), _BRIGHTEST


@dataclass(frozen=True)
class Frames:
    camera: Camera
    images: NDArray


def _level(name: str, typical: NDArray, samples: int) -> Any:
    """Log-normal about `typical`, within a factor of e². Its variable is in units of what the samples can tell."""
    root = as_data(np.sqrt(samples))
    centre = as_data(typical)
    return pm.Deterministic(name, centre * pm.math.exp(pm.Normal(f"{name}_z", 0, 2 * root, shape=centre.shape) / root))


def build(array: SensorArray, y: NDArray, noise: NDArray, floor: NDArray, track: Track, frames: Frames | None) -> Any:
    """`noise` is a first estimate for each frequency, and `floor` the least that is believed."""
    with pm.Model() as model:
        marks = track.marks(snr_db=pm.Uniform.dist(*map(as_data, level_range(y))))
        targets = Scene("tracks", pm.Poisson.dist(_EXPECTED_TRACKS), marks, max_count=2 * MOST_TRACKS).marks
        present = track.present(targets)
        snr = present * 10 ** (targets.snr_db[:, None] / 10)
        heard = pm.Deterministic("heard", pm.math.maximum(_level("noise", noise, y[:, 0].size), as_data(floor)))
        ArraySnapshots("y", array, track.directions(targets), snr, heard, observed=y)
        if frames:
            # The frames' borders show sky.
            sky = np.concatenate([frames.images[:, [0, -1]].ravel(), frames.images[:, :, [0, -1]].ravel()])
            grain = _level("image_noise", np.array([max(np.sqrt(np.mean(sky**2)), 0.01)]), frames.images.size)[0]
            types = targets.get("type", 0 * targets.first)
            OpticalImages("images", frames.camera, track.states(targets), present, types, grain, observed=frames.images)
    return model


def flying(marks: dict[str, NDArray], smooth: Track, track: Track) -> dict[str, NDArray]:
    """Marks of level flights at a middling height, along the directions of these smooth tracks."""
    motion = track.motion
    paths = []
    assert isinstance(motion, RigidBodyMotion)
    for directions, present in zip(smooth.states(marks), smooth.present(marks), strict=True):
        rising = np.sqrt(np.maximum(1 - np.square(directions).sum(axis=1, keepdims=True), 0.02))
        places = np.column_stack([directions / rising, np.ones(len(rising))])
        moves = np.gradient(places, axis=0) if len(places) > 1 else places
        height = motion.speed * track.dt / (np.linalg.norm(moves[present], axis=1).mean() + 1e-9)
        inside = np.multiply([motion.low[2], motion.high[2]], (1.05, 0.95))
        places = np.clip(places * np.clip(height, *inside), np.add(motion.low, 1), np.subtract(motion.high, 1))
        yaw = np.unwrap(np.arctan2(moves[present, 1], moves[present, 0]))
        paths.append(
            track.through(int(present.argmax()), np.column_stack([places[present], yaw, np.zeros((len(yaw), 2))]))
        )
    kinds = {"type": np.zeros(len(paths))} if track.types != 1 else {}
    return marks | kinds | {"path": np.reshape(paths, (-1, *track.shape))}
