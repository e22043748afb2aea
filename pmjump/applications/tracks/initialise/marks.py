"""From the tracks that the search found to marks at which a chain can start."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

import pmjump as pj
from pmjump.applications.tracks.initialise.candidates import Candidate

# Just inside the horizon.
_LONGEST_DIRECTION = 0.9999
# Keeps the range of a target on the horizon finite.
_LEAST_SQUARED_RISE = 0.02


def other_directions(directions: NDArray, aliases: NDArray, motion: pj.SmoothMotion) -> list[NDArray]:
    """The aliases by which these directions, as (steps, 2), can be shifted and stay in the sky and the prior's box."""
    return [
        shift
        for shift in aliases
        if np.linalg.norm(shifted := directions + shift, axis=1).max() < 1
        and np.all((motion.low <= shifted) & (shifted <= motion.high))
    ]


def in_the_sky(candidate: Candidate, track: pj.Track, aliases: NDArray, motion: pj.SmoothMotion) -> Candidate:
    """Of the paths that sound alike, the one nearest the zenith; drawn in wherever it is below the horizon."""
    basis = track.basis[candidate.first : candidate.last + 1]
    shifts = [np.zeros(2), *other_directions(basis @ candidate.path, aliases, motion)]
    path = min((candidate.path + shift for shift in shifts), key=lambda path: np.square(basis @ path).sum())
    lengths = np.linalg.norm(basis @ path, axis=1, keepdims=True)
    if lengths.max() > _LONGEST_DIRECTION:
        path = track.through(candidate.first, basis @ path / np.maximum(lengths, 1))
        path *= min(1, _LONGEST_DIRECTION / np.linalg.norm(basis @ path, axis=1).max())
    return replace(candidate, path=path)


def level_flights(marks: dict[str, NDArray], smooth: pj.Track, rigid: pj.Track) -> dict[str, NDArray]:
    """Marks of level flights at a middling height, along the directions of these smooth tracks."""
    motion = rigid.motion
    assert isinstance(motion, pj.RigidBodyMotion)
    *_, lowest = motion.low
    *_, highest = motion.high
    paths = []
    for directions, present in zip(smooth.states(marks), smooth.present(marks), strict=True):
        rise = np.sqrt(np.maximum(1 - np.square(directions).sum(axis=1, keepdims=True), _LEAST_SQUARED_RISE))
        places = np.column_stack([directions / rise, np.ones(len(rise))])
        moves = (np.gradient(places, axis=0) if len(places) > 1 else places)[present]
        height = motion.speed * rigid.dt / (np.linalg.norm(moves, axis=1).mean() + 1e-9)
        places *= np.clip(height, 1.05 * lowest, 0.95 * highest)
        places = np.clip(places, np.add(motion.low, 1), np.subtract(motion.high, 1))
        east, north, _ = moves.T
        yaw = np.unwrap(np.arctan2(north, east))
        states = np.column_stack([places[present], yaw, np.zeros((len(yaw), 2))])
        paths.append(rigid.through(int(present.argmax()), states))
    types = {"type": np.zeros(len(paths))} if rigid.types != 1 else {}
    return marks | types | {"path": np.reshape(paths, (-1, *rigid.shape))}
