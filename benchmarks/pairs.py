"""The image pairs for registration, and how a map is scored on them. Peers use this without pmjump."""

from typing import NamedTuple

import imageio.v3 as iio
import nibabel
import numpy as np
import pandas as pd
from scipy import ndimage

from benchmarks import DATA


class Case(NamedTuple):
    """Images have their channels first. The truths are label images, landmarks, or None."""

    template: np.ndarray
    patient: np.ndarray
    template_truth: np.ndarray | None
    patient_truth: np.ndarray | None


def _read(folder, name):
    if (scan := folder / f"{name}.nii.gz").exists():
        return np.ascontiguousarray(nibabel.load(scan).dataobj)
    return iio.imread(folder / f"{name}.png")


def cases(name):
    folder = DATA / "anatomy" / name

    def truth(subject):
        if name.startswith("brain"):
            return _read(folder, f"{subject}_labels")
        return None if name == "t1t2" else pd.read_csv(folder / f"{subject}_landmarks.csv").to_numpy()

    def image(subject):
        return np.array([_read(folder, subject + end) for end in (("_t1", "_t2") if name == "t1t2" else ("",))], "f")

    return [Case(*map(image, pair), *map(truth, pair)) for pair in pd.read_csv(folder / "pairs.csv").to_numpy()]


def dice(labels, truth):
    return np.mean(
        [
            2 * ((labels == k) & (truth == k)).sum() / ((labels == k).sum() + (truth == k).sum())
            for k in np.unique(truth[truth > 0])
        ]
    )


def score(case, positions):
    """Dice, the landmarks' mean error, or the last channel's squared difference as a share of that before."""
    if case.template_truth is None:
        warped = ndimage.map_coordinates(case.template[-1], positions, order=1)
        return np.square(warped - case.patient[-1]).sum() / np.square(case.template[-1] - case.patient[-1]).sum()
    if case.template_truth.shape == case.template.shape[1:]:
        return dice(ndimage.map_coordinates(case.template_truth, positions, order=0), case.patient_truth)
    found = [ndimage.map_coordinates(axis, case.patient_truth.T, order=1) for axis in positions]
    return np.linalg.norm(np.transpose(found) - case.template_truth, axis=1).mean()
