"""`track`: one posterior for how many targets there are, where, and of what type."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from pmjump.applications.running.chains import by_chain, in_slots, kept_draws, stored_tree
from pmjump.applications.running.progress import Progress, silent
from pmjump.applications.tracks.beams import Beams, beamwidths
from pmjump.applications.tracks.candidates import marks_of
from pmjump.applications.tracks.model import MOST_TRACKS, Frames, build, flying, level_range
from pmjump.applications.tracks.starts import Finder
from pmjump.applications.tracks.summary import list_tracks
from pmjump.distributions.scene.marks import Sampler
from pmjump.distributions.tracks.camera import Camera, checked_frames
from pmjump.distributions.tracks.motions import RigidBodyMotion, SmoothMotion
from pmjump.distributions.tracks.sensor_array import SensorArray
from pmjump.distributions.tracks.track import Track
from pmjump.io.checkpoint import Checkpoint
from pmjump.io.record import checkpoint_for
from pmjump.steppers.backends import one_thread
from pmjump.steppers.jump_diffusion.step import JumpDiffusion

CHAINS = 4
MOST_DRAWS = 10_000
MOST_STEPS = 10_000
_TUNE = 30
_MOVES = 60
_MOVES_PER_TRACK = 50


@dataclass(frozen=True)
class Tracking:
    """What `track` found.

    Attributes
    ----------
    tracks
        A row for each `track` and `step` at which it is more likely present than not: the direction cosines `u` and
        `v`, their standard deviations and correlation, the `probability` of presence, and `snr_db` at an element. With
        images, also `yaw`, `pitch` and `roll` in degrees with their deviations, and each type's probability.
    posterior
        The draws, for ArviZ. `present` is the number of targets at each step.
    """

    tracks: pd.DataFrame
    posterior: xr.DataTree
    beams: Beams

    @property
    def types(self) -> pd.DataFrame:
        """The probability of each type, with a row for each track."""
        return self.tracks.groupby("track").mean().filter(regex="^type_").rename(columns=lambda name: name[5:])


def track(
    y: Any,
    element_xy: Any,
    dt_s: float = 1.0,
    *,
    wavelengths: Any = 1.0,
    images: Any = None,
    camera: Camera | None = None,
    motion: SmoothMotion | None = None,
    flight: RigidBodyMotion | None = None,
    dynamic_range_db: float = 27.0,
    draws: int = 60,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    progress: Progress = silent,
) -> Tracking:
    """Detect and follow targets straight from an array's snapshots, and with images, recognise them.

    Signal levels and the noise level are inferred.

    Parameters
    ----------
    y
        Complex snapshots, as (steps, snapshots, elements) or (steps, frequencies, snapshots, elements).
    element_xy
        (elements, 2): east and north, in the unit of `wavelengths`.
    dt_s
        Seconds between steps.
    images, camera
        Frames of shape (steps, rows, columns), and the `Camera` that took them; by default one with 1.5 m pixels that
        knows the built-in aircraft.
    motion, flight
        The prior on directions, and the one that takes its place when there are images.
    dynamic_range_db
        Sources this far below the signals' total power are taken for errors in the array's calibration.
    draws
        In each of four chains.
    checkpoint
        A folder to which the chains stream, and from which the same call goes on.

    Examples
    --------
    >>> flights = pj.simulate_flights(snr_db=-10)
    >>> pj.track(flights["y"], flights["element_xy"], flights["dt_s"]).tracks
    """
    if np.ndim(element_xy) != 2 or np.shape(element_xy)[1] != 2:
        raise ValueError(f"element_xy must have shape (elements, 2), not {np.shape(element_xy)}.")
    if np.size(dt_s) != 1 or np.asarray(dt_s).dtype.kind not in "iuf" or not 0 < np.asarray(dt_s).item() < np.inf:
        raise ValueError(f"dt_s must be one positive number of seconds, not {dt_s}.")
    if not 2 <= draws <= MOST_DRAWS:
        raise ValueError(f"draws must be from 2 to {MOST_DRAWS}, not {draws}.")
    array = SensorArray(element_xy, wavelengths)
    motion = motion or SmoothMotion()
    y = array.checked(y).astype(complex)
    if len(y) > MOST_STEPS:
        raise ValueError(f"There are {len(y)} steps, and the limit is {MOST_STEPS}. Put more snapshots in each step.")
    if not (is_heard := y.any(axis=(0, 2, 3))).all():
        raise ValueError(f"The snapshots of frequency {np.argmin(is_heard)} are all zero. Leave it out.")
    target = smooth = Track(len(y), motion, float(np.asarray(dt_s).item()))
    frames = None
    types = list[str]()
    if images is not None:
        camera = camera or Camera(shape=np.shape(images)[1:])
        frames = Frames(camera, checked_frames(images, camera.shape))
        types = [mesh.name for mesh in camera.templates]
        if len(frames.images) != len(y) or (camera.aim is not None and np.shape(camera.aim) != (len(y), 2)):
            raise ValueError(f"There must be one image, and one pair of any aims, for each of the {len(y)} steps.")
        target = replace(smooth, motion=flight or RigidBodyMotion(), types=len(types))
    with one_thread():
        progress("searching, and compiling on first use", 0.0)
        unit = np.mean(abs(y) ** 2, axis=(0, 2, 3))
        y = y / np.sqrt(unit)[:, None, None]
        finder = Finder(Beams(array, y, motion), smooth, motion, level_range(y), dynamic_range_db)
        start = marks_of(finder.find(MOST_TRACKS + 1), smooth)
        if len(start["first"]) > MOST_TRACKS:
            raise ValueError(f"There are over {MOST_TRACKS} tracks. Cut the recording into parts, or check the speed.")
        model = build(array, y, finder.noise, finder.floor, target, frames)
        settings = repr((target, draws, seed, dynamic_range_db, types, camera and (camera.pixel, camera.field)))
        inputs = y, array.elements, array.waves, images, *((camera.clouds, camera.aim) if camera else ())
        store = checkpoint_for(checkpoint, settings, *inputs)
        points, statistics = _sample(
            model, flying(start, smooth, target) if frames else start, draws, seed, store, progress
        )
    scenes = [dict(model["tracks"].unpack(point["tracks"])) for point in points]
    [level] = model.replace_rvs_by_values([model["heard"]])
    read = Sampler([model.rvs_to_values[model["noise_z"]]], [level])
    noise = np.array([read(None, point["noise_z"])[0] for point in points]) * unit
    tree = _tree(scenes, noise, statistics, target)
    return Tracking(list_tracks(scenes, target, np.minimum(beamwidths(array), 100), types), tree, finder.beams)


def _sample(
    model: Any, start: dict[str, NDArray], draws: int, seed: int, store: Checkpoint | None, progress: Progress
) -> tuple[list[Any], pd.DataFrame]:
    point = model.initial_point() | {"tracks": model["tracks"].pack(**start)}
    step = JumpDiffusion(model=model, initial_point=point)
    seeds = np.random.SeedSequence(seed).spawn(CHAINS)
    options = {"tune": _TUNE, "draws": draws, "moves": _MOVES + _MOVES_PER_TRACK * len(start["first"])}
    rows = list(kept_draws(step, [point] * CHAINS, seeds, store, "sampling", progress, **options))
    return [point for point, _ in rows], pd.DataFrame([statistics for _, statistics in rows])


def _tree(scenes: list[dict[str, NDArray]], noise: NDArray, statistics: pd.DataFrame, target: Track) -> xr.DataTree:
    counts = np.array([len(scene["first"]) for scene in scenes])
    variables = {"tracks_count": counts, "noise": noise, "present": [target.present(one).sum(axis=0) for one in scenes]}
    axes = {"noise": ["frequency"], "present": ["step"]}
    draw = np.repeat(np.arange(len(scenes)), counts)
    for name, mark in scenes[0].items():
        variables[f"tracks_{name}"] = in_slots(np.concatenate([scene[name] for scene in scenes]), draw, len(scenes))
        axes[f"tracks_{name}"] = ["slot", "knot", "channel"][: mark.ndim]
    return stored_tree(
        {"dt_s": target.dt, "motion": repr(target.motion)},
        posterior=by_chain(CHAINS, variables, axes),
        sample_stats=by_chain(CHAINS, dict(statistics.items())),
        constant_data=xr.Dataset({"basis": (("step", "knot"), target.basis)}),
    )
