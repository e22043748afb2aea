"""`track`: one posterior for how many targets there are, where, and of what type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import xarray as xr
from numpy.typing import ArrayLike, NDArray

import pmjump as pj
from pmjump.applications.running.chains import by_chain, in_slots, kept_draws, stored_tree
from pmjump.applications.running.progress import Progress, silent
from pmjump.applications.tracks.geometry import (
    aliases,
    beamwidths,
    require_plausible_spacing,
    require_sources_above_horizon,
)
from pmjump.applications.tracks.initialise.beams import Beams
from pmjump.applications.tracks.initialise.candidates import marks_of
from pmjump.applications.tracks.initialise.marks import in_the_sky, level_flights, other_directions
from pmjump.applications.tracks.initialise.starts import TrackSearch
from pmjump.applications.tracks.model import MOST_TRACKS, tracking_model
from pmjump.applications.tracks.recording import checked_frames, checked_interval, checked_snapshots
from pmjump.applications.tracks.summary import list_tracks
from pmjump.io.checkpoint import Checkpoint, checkpoint_for
from pmjump.ops import INTERPRETED
from pmjump.steppers import Draw, one_thread

CHAINS = 4
MOST_DRAWS = 10_000
_TUNE = 30
_MOVES = 60
_MOVES_PER_TRACK = 50
# Chosen on one radar's recording of two reflectors.
_DYNAMIC_RANGE_DB = 27.0
# Stands in for the infinite beamwidth along an axis that the array does not observe.
_WIDEST_BEAM = 100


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
    notes
        What the user should know: tracks that the array cannot tell from another direction.
    """

    tracks: pd.DataFrame
    posterior: xr.DataTree
    beams: Beams
    notes: Sequence[str] = ()

    @property
    def types(self) -> pd.DataFrame:
        """The probability of each type, with a row for each track."""
        shares = self.tracks.groupby("track").mean().filter(regex="^type_")
        return shares.rename(columns=lambda name: name.removeprefix("type_"))


def track(
    y: ArrayLike,
    element_xy: ArrayLike,
    dt_s: ArrayLike = 1.0,
    *,
    wavelengths: ArrayLike = 1.0,
    images: ArrayLike | None = None,
    camera: pj.Camera | None = None,
    motion: pj.SmoothMotion | None = None,
    flight: pj.RigidBodyMotion | None = None,
    dynamic_range_db: float = _DYNAMIC_RANGE_DB,
    draws: int = 60,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    progress: Progress = silent,
) -> Tracking:
    """Detect and follow targets straight from an array's snapshots, and with images, recognise them.

    Signal levels and the noise level are inferred. `tracking_model` gives the PyMC model.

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
    if not 2 <= draws <= MOST_DRAWS:
        raise ValueError(f"draws must be from 2 to {MOST_DRAWS}, not {draws}.")
    array, y = checked_snapshots(y, element_xy, wavelengths)
    motion = motion or pj.SmoothMotion()
    smooth = pj.Track(len(y), motion, checked_interval(dt_s))
    target = smooth
    types = list[str]()
    if images is not None:
        camera = camera or pj.Camera(shape=np.shape(images)[1:])
        images = checked_frames(images, camera, len(y))
        types = [mesh.name for mesh in camera.templates]
        target = replace(smooth, motion=flight or pj.RigidBodyMotion(), types=len(types))
    with one_thread():
        progress("searching, and compiling on first use", 0.0)
        shifts = aliases(array, motion)
        require_plausible_spacing(array, motion, shifts)
        require_sources_above_horizon(array, y)
        power = np.mean(abs(y) ** 2, axis=(0, 2, 3))
        y = y / np.sqrt(power)[:, None, None]
        search = TrackSearch(Beams(array, y, motion), smooth, motion, dynamic_range_db)
        found = [in_the_sky(candidate, smooth, shifts, motion) for candidate in search.find(MOST_TRACKS + 1)]
        if len(found) > MOST_TRACKS:
            raise ValueError(f"There are over {MOST_TRACKS} tracks. Cut the recording into parts, or check the speed.")
        start = marks_of(found, smooth) if images is None else level_flights(marks_of(found, smooth), smooth, target)
        used = None if images is None else camera
        model = tracking_model(
            array, y, target, noise=search.noise, noise_floor=search.floor, camera=used, images=images
        )
        settings = repr((target, draws, seed, dynamic_range_db, types, camera and (camera.pixel, camera.field)))
        optics = (camera.clouds, camera.aim) if camera else ()
        store = checkpoint_for(checkpoint, settings, y, array.elements, array.waves, images, *optics)
        drawn = _sample(model, start, draws, seed, store, progress)
    scenes = [dict(model["tracks"].unpack(point["tracks"])) for point, _ in drawn]
    tree = _tree(scenes, _noise_levels(model, drawn) * power, pd.DataFrame([row for _, row in drawn]), target)
    tracks = list_tracks(scenes, target, np.minimum(beamwidths(array), _WIDEST_BEAM), types)
    return Tracking(tracks, tree, search.beams, _ambiguities(tracks, shifts, motion))


def _sample(
    model: pm.Model, start: dict[str, NDArray], draws: int, seed: int, store: Checkpoint | None, progress: Progress
) -> list[Draw]:
    point = model.initial_point() | {"tracks": model["tracks"].pack(**start)}
    step = pj.JumpDiffusion(model=model, initial_point=point)
    seeds = np.random.SeedSequence(seed).spawn(CHAINS)
    moves = _MOVES + _MOVES_PER_TRACK * len(start["first"])
    return list(
        kept_draws(step, [point] * CHAINS, seeds, store, "sampling", progress, tune=_TUNE, draws=draws, moves=moves)
    )


def _noise_levels(model: pm.Model, drawn: Sequence[Draw]) -> NDArray:
    [heard] = model.replace_rvs_by_values([model["heard"]])
    level = pytensor.function([model.rvs_to_values[model["noise_z"]]], heard, mode=INTERPRETED)
    return np.array([level(point["noise_z"]) for point, _ in drawn])


def _ambiguities(tracks: pd.DataFrame, shifts: NDArray, motion: pj.SmoothMotion) -> list[str]:
    return [
        f"track {number} would sound the same with {u:+.2f} added to u and {v:+.2f} to v, since the elements are over "
        "half a wavelength apart; the one nearer the zenith is listed"
        for number, rows in tracks.groupby("track")
        for u, v in other_directions(rows[["u", "v"]].to_numpy(), shifts, motion)
    ]


def _tree(scenes: list[dict[str, NDArray]], noise: NDArray, statistics: pd.DataFrame, target: pj.Track) -> xr.DataTree:
    counts = np.array([len(scene["first"]) for scene in scenes])
    variables: dict[str, ArrayLike] = {
        "tracks_count": counts,
        "noise": noise,
        "present": [target.present(one).sum(axis=0) for one in scenes],
    }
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
