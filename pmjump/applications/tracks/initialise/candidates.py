"""Tracks that a search holds, and other ways to connect them where they meet."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import pmjump as pj

# Chosen by hand: tracks meet if they come within this many beamwidths, at most this many steps beyond their lives.
_NEAR = 1.5
STEPS_BEYOND_LIFE = 12
# Steps on either side of a meeting at which a track may have followed the wrong target.
_CONFUSED = 6


@dataclass(frozen=True)
class Candidate:
    first: int
    last: int
    path: NDArray
    snr_db: float


class Trial(NamedTuple):
    """Tracks to try, and the positions of those among them that are new."""

    candidates: list[Candidate]
    changed: list[int]


def marks_of(candidates: list[Candidate], track: pj.Track) -> dict[str, NDArray]:
    marks = {name: np.array([getattr(c, name) for c in candidates], float) for name in ("first", "last", "snr_db")}
    return marks | {"path": np.reshape([c.path for c in candidates], (-1, *track.shape))}


def _spliced(head: Candidate, tail: Candidate, step: int, track: pj.Track) -> list[Candidate]:
    """One track along `head` before `step` and `tail` after it, or none if that leaves nothing."""
    parts = (
        np.arange(head.first, min(head.last + 1, step - _CONFUSED)),
        np.arange(max(tail.first, step + _CONFUSED), tail.last + 1),
    )
    steps = np.concatenate(parts)
    if len(steps) < 2:
        return []
    known = np.concatenate([track.basis[part] @ one.path for part, one in zip(parts, (head, tail), strict=True)])
    states = np.transpose([np.interp(np.arange(steps[0], steps[-1] + 1), steps, axis) for axis in known.T])
    return [replace(head, first=int(steps[0]), last=int(steps[-1]), path=track.through(steps[0], states))]


def rearrangements(found: list[Candidate], track: pj.Track, widths: NDArray) -> Iterator[Trial]:
    """Lists with two tracks that meet joined, or their tails swapped, or one dropped."""
    for one, other in combinations(found, 2):
        steps = np.arange(
            max(0, max(one.first, other.first) - STEPS_BEYOND_LIFE),
            min(track.steps, min(one.last, other.last) + STEPS_BEYOND_LIFE),
        )
        distances = np.linalg.norm(track.basis[steps] @ (one.path - other.path) / widths, axis=1)
        if not (distances < _NEAR).any():
            continue
        step = steps[distances.argmin()]
        rest = [c for c in found if c is not one and c is not other]
        there = _spliced(one, other, step, track)
        back = _spliced(other, one, step, track)
        for new in (there + back, there, back, [one], [other]):
            yield Trial(rest + new, list(range(len(rest), len(rest) + len(new))))
