"""The arrays that `track` is given, checked."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pmjump as pj

MOST_STEPS = 10_000
# Chosen by hand. Snapshots of zeros lower the estimate of the noise by their share, and above this false tracks appear.
_MOST_SILENT = 0.05
# Chosen by hand: how far the sky may lie from 0, and the target from 1, beyond what the noise explains.
_SKY_WITHIN = 0.25
_BRIGHTEST_PIXEL = 2.0
_STANDARD_ERRORS = 6
# Chosen by hand: a template is at least this many pixels long, and at most this many frames.
_FEWEST_PIXELS = 1
_MOST_FRAMES = 10


def checked_interval(dt_s: ArrayLike) -> float:
    seconds = np.asarray(dt_s)
    if seconds.size != 1 or seconds.dtype.kind not in "iuf" or not 0 < seconds.item() < np.inf:
        raise ValueError(f"dt_s must be one positive number of seconds, not {seconds}.")
    return float(seconds.item())


def checked_snapshots(y: ArrayLike, element_xy: ArrayLike, wavelengths: ArrayLike) -> tuple[pj.SensorArray, NDArray]:
    """The array, and its snapshots as (steps, frequencies, snapshots, elements), less any elements that are dead."""
    positions = np.asarray(element_xy)
    if positions.ndim != 2 or positions.shape[1] != 2:
        raise ValueError(f"element_xy must have shape (elements, 2), not {positions.shape}.")
    array = pj.SensorArray(positions, wavelengths)
    snapshots = array.checked(y).astype(complex)
    if len(snapshots) > MOST_STEPS:
        raise ValueError(
            f"There are {len(snapshots)} steps, and the limit is {MOST_STEPS}. Put more snapshots in each step."
        )
    if not (is_heard := snapshots.any(axis=(0, 2, 3))).all():
        raise ValueError(f"The snapshots of frequency {np.argmin(is_heard)} are all zero. Leave it out.")
    if (is_silent := ~snapshots.any(axis=3)).mean() > _MOST_SILENT:
        step = np.argmax(is_silent.any(axis=(1, 2)))
        raise ValueError(
            f"{is_silent.mean():.0%} of the snapshots are all zero, first at step {step}, "
            "and would pass for a lack of noise. Leave out padding, and cut the recording at its gaps."
        )
    is_live = snapshots.any(axis=(0, 1, 2))
    if is_live.all():
        return array, snapshots
    return pj.SensorArray(positions[is_live], wavelengths), snapshots[..., is_live]


def sky(frames: NDArray) -> NDArray:
    """The pixels of the frames' borders, which show no target."""
    return np.concatenate([frames[:, [0, -1]].ravel(), frames[:, :, [0, -1]].ravel()])


def checked_frames(images: ArrayLike, camera: pj.Camera, steps: int) -> NDArray:
    frames = camera.checked(images)
    if len(frames) != steps or (camera.aim is not None and len(camera.aim) != steps):
        raise ValueError(f"There must be one image, and one pair of any aims, for each of the {steps} steps.")
    border = sky(frames)
    error = _STANDARD_ERRORS * border.std()
    brightest = abs(frames.mean(axis=0)).max()
    is_sky_dark = abs(np.median(border)) < _SKY_WITHIN + error / np.sqrt(border.size)
    if not is_sky_dark or brightest > _BRIGHTEST_PIXEL + error / np.sqrt(steps):
        raise ValueError(
            f"The images' sky is at {np.median(border):.3g} and their target reaches {brightest:.3g}. "
            "Scale them so that the sky is 0, and a pixel that the target fills is 1."
        )
    for mesh in camera.templates:
        length = np.ptp(mesh.vertices, axis=0).max() / camera.pixel
        if not _FEWEST_PIXELS <= length <= _MOST_FRAMES * max(camera.shape):
            raise ValueError(
                f"The type {mesh.name!r} would be {length:.3g} pixels long, in frames of {max(camera.shape)}. "
                "Give the mesh and the width of a pixel in metres."
            )
    return frames
