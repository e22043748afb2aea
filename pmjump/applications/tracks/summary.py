"""From draws of a scene of tracks to one list of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

import pmjump as pj
from pmjump.applications.tracks.initialise.candidates import STEPS_BEYOND_LIFE

_CANDIDATE_DRAWS = 24
# Chosen by hand, in squared beamwidths: a track that only passes near a listed one's continuation is second in line.
_BEYOND_COST = 0.3
_ANGLES = ("yaw", "pitch", "roll")


@dataclass(frozen=True)
class _Scene:
    """`places` is (targets, steps, axes), in beamwidths."""

    marks: dict[str, NDArray]
    states: NDArray
    directions: NDArray
    present: NDArray
    places: NDArray


def _distance(one: _Scene, other: _Scene) -> float:
    """Between two scenes, counting a step that a track has alone as a beamwidth's error."""
    squares = np.minimum(np.square(one.places[:, None] - other.places).sum(axis=-1), 1)
    savings = np.where(one.present[:, None] & other.present, 1 - squares, 0).sum(axis=-1)
    return (one.present.sum() + other.present.sum()) / 2 - savings[linear_sum_assignment(-savings)].sum()


def _matches(reference: _Scene, scene: _Scene, near: NDArray) -> Iterator[tuple[int, int, int]]:
    """Step by step, so that draws which swap two tails still agree on where the targets were."""
    costs = np.square(reference.places[:, None] - scene.places).sum(axis=-1)
    costs += np.where(reference.present[:, None], 0, _BEYOND_COST)
    costs = np.where(near[:, None] & scene.present, np.minimum(costs, 1), 1)
    for step in np.flatnonzero((costs < 1).any(axis=(0, 1))):
        for listed, own in zip(*linear_sum_assignment(costs[..., step]), strict=True):
            if costs[listed, own, step] < 1:
                yield listed, int(step), own


def list_tracks(
    draws: Sequence[dict[str, NDArray]], track: pj.Track, beamwidths: NDArray, types: Sequence[str]
) -> pd.DataFrame:
    """A row for each step at which a track is more likely present than not. The most typical draw names the tracks."""
    scenes = []
    for marks in draws:
        directions = track.directions(marks)
        scenes.append(_Scene(marks, track.states(marks), directions, track.present(marks), directions / beamwidths))
    some = scenes[:: max(1, len(scenes) // _CANDIDATE_DRAWS)]
    reference = min(some, key=lambda one: sum(_distance(one, other) for other in some))
    first = reference.marks["first"] - STEPS_BEYOND_LIFE
    last = reference.marks["last"] + STEPS_BEYOND_LIFE
    near = track.present(reference.marks | {"first": first, "last": last})
    angles = _ANGLES if isinstance(track.motion, pj.RigidBodyMotion) else ()
    rows = []
    for scene in scenes:
        kinds = scene.marks.get("type", np.zeros(len(scene.states)))
        for listed, step, own in _matches(reference, scene, near):
            orientation = scene.states[own, step, -len(angles) :] if angles else ()
            rows.append(
                (listed, step, *scene.directions[own, step], scene.marks["snr_db"][own], kinds[own], *orientation)
            )
    columns = ["track", "step", "u", "v", "snr_db", "type", *angles]
    seen = pd.DataFrame(np.reshape(rows, (-1, len(columns))), columns=columns)
    return _table(seen.astype({"track": int, "step": int}), len(scenes), track.dt, angles, types)


def _table(seen: pd.DataFrame, draws: int, dt: float, angles: Sequence[str], types: Sequence[str]) -> pd.DataFrame:
    def mean(values: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
        return values.groupby([seen["track"], seen["step"]]).mean()

    by_step = seen.groupby(["track", "step"])
    table = by_step[["u", "v"]].mean()
    off = seen[["u", "v"]] - by_step[["u", "v"]].transform("mean")
    table[["u_sd", "v_sd"]] = np.sqrt(mean(off**2))
    table["uv_correlation"] = (mean(off["u"] * off["v"]) / table["u_sd"] / table["v_sd"]).fillna(0)
    table["probability"] = by_step.size() / draws
    table["snr_db"] = by_step["snr_db"].mean()
    for angle in angles:
        cosine = mean(np.cos(seen[angle]))
        sine = mean(np.sin(seen[angle]))
        table[angle] = np.degrees(np.arctan2(sine, cosine))
        table[f"{angle}_sd"] = np.degrees(np.sqrt(-2 * np.log(np.minimum(np.hypot(sine, cosine), 1))))
    for number, name in enumerate(types):
        table[f"type_{name}"] = mean(seen["type"] == number)
    table = table[table["probability"] > 0.5].reset_index()
    order = table.groupby("track")["step"].min().sort_values(kind="stable").index
    table["track"] = table["track"].map({old: new for new, old in enumerate(order, start=1)}).astype(int)
    return table.assign(time_s=table["step"] * dt).sort_values(["track", "step"], ignore_index=True)
