"""Simulated flights, as both sensors record them."""

import numpy as np
from numpy.typing import NDArray

import pmjump as pj

_OVERHEAD = pj.RigidBodyMotion(low=(-4e3, -4e3, 6e3), high=(4e3, 4e3, 9e3))


def simulate_flights(
    targets: int = 2,
    steps: int = 60,
    *,
    snr_db: float = -10.0,
    snapshots: int = 4,
    dt_s: float = 1.0,
    array: pj.SensorArray | None = None,
    camera: pj.Camera | None = None,
    image_noise: float = 1.0,
    motion: pj.RigidBodyMotion = _OVERHEAD,
    seed: int | np.random.Generator | None = 0,
) -> dict[str, NDArray]:
    """Flights that each last at least half the recording. `np.savez` stores them for the command.

    Returns
    -------
    `y`, `element_xy`, `wavelengths` and `dt_s`, from the paper's cross unless an `array` is given. With a `camera`,
    also `images` and `pixel_m`. The truth is `states` (targets, steps, 6), `uv`, which is NaN where a target is
    absent, and `types`.
    """
    rng = np.random.default_rng(seed)
    array = array or pj.SensorArray.cross()
    track = pj.Track(steps, motion, dt_s)
    marks = {
        "first": rng.integers(0, steps // 4 + 1, targets),
        "last": steps - 1 - rng.integers(0, steps // 4 + 1, targets),
    }
    marks["path"] = track.draw_paths(rng, *track.used(marks["first"], marks["last"]))
    states = track.states(marks)
    directions = track.directions(marks)
    present = track.present(marks)
    y = array.simulate(directions, np.where(present, 10 ** (snr_db / 10), 0), snapshots, seed=rng)
    recording = {"y": y[:, 0] if y.shape[1] == 1 else y, "element_xy": array.elements, "wavelengths": array.wavelengths}
    recording |= {"dt_s": np.array(dt_s), "states": states, "uv": np.where(present[..., None], directions, np.nan)}
    if camera is not None:
        types = rng.integers(len(camera.templates), size=targets)
        images = camera.simulate(states, present, types, image_noise, rng)
        recording |= {"images": images, "pixel_m": np.array(camera.pixel), "types": types}
    return recording
