"""`demo`: two built-in images, segmented."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from skimage import data

import pmjump as pj
from pmjump.applications.micrographs.intensity import normalised
from pmjump.applications.micrographs.observation import LikelihoodWeights
from pmjump.applications.micrographs.results import TABLES, result_folder, summary_of, write_results
from pmjump.applications.micrographs.segment import Segmentation, segment
from pmjump.applications.micrographs.trained import MicrographModel
from pmjump.applications.running.batch import shared_tables
from pmjump.applications.running.progress import Progress, silent
from pmjump.io.images import Image

SIMULATED_COUNT = 9
TRUE_COUNTS = {"simulated": SIMULATED_COUNT, "coins": 24}
_SHAPE = (200, 300)
# The same mean and variance in both regions: only the grain differs.
_TEXTURE = pj.GaussianTexture(np.zeros(2), np.sqrt([1.0, 0.53]), np.array([[0.0, 0.0], [0.42, 0.42]]))


def simulate(
    rng: np.random.Generator, texture: pj.Texture, template: pj.Template, count: int, shape: tuple[int, int]
) -> tuple[NDArray, NDArray]:
    """An image and its labels, with `count` objects that lie apart and clear of the frame."""
    labels = np.zeros(shape, int)
    for _ in range(1000 * count):
        radius = template.radius * np.exp(template.radius_spread * rng.normal())
        outline = rng.uniform(0, shape) + radius * template.draw(rng, 1)
        inside = pj.coverage(outline, shape) > 0
        clear = (outline > 1).all() and (outline < np.subtract(shape, 2)).all()
        if clear and not labels[pj.coverage(outline + 0.25 * (outline - outline.mean(axis=1)), shape) > 0].any():
            labels[inside] = labels.max() + 1
            if labels.max() == count:
                return texture.simulate(rng, labels > 0), labels
    raise ValueError(f"{count} objects of radius {template.radius:g} do not fit in an image of shape {shape}.")


def demo(out: str | Path | None = None, *, seed: int = 0, progress: Progress = silent) -> dict[str, Segmentation]:
    """Segment a simulated micrograph, whose objects differ from the background in texture alone, and a photograph.

    The first uses textures fitted to another simulated image. The second, scikit-image's coins, has no labels.
    With `out`, the results are also written to that folder.
    """
    rng = np.random.default_rng(seed)
    template = pj.Template.smooth(19.0, radius_spread=0.15, roughness=0.15)
    (known, labels), (unknown, _) = (simulate(rng, _TEXTURE, template, SIMULATED_COUNT, _SHAPE) for _ in range(2))
    texture = pj.GaussianTexture.fit([normalised(known)], [labels])
    model = MicrographModel(texture, template, LikelihoodWeights(1.0, smoothing=1.0), SIMULATED_COUNT / labels.size)
    cases = {"simulated": (unknown, model), "coins": (data.coins(), None)}
    results = {}
    for name, (image, case_model) in cases.items():

        def report(stage: str, share: float, name: str = name) -> None:
            progress(f"{stage} {name}", share)

        if out is None:
            results[name] = segment(image, case_model, seed=seed, progress=report)
            continue
        # The simulated image follows the seed, and is named after it.
        stored = f"{name}-{seed}" if seed and case_model else name
        folder = result_folder(Path(out), stored, image, {"seed": seed})
        with shared_tables(Path(out), TABLES) as tables, folder.claimed():
            folder.require_room()
            for table in tables.values():
                table.require_room(stored)
            results[name] = segment(image, case_model, seed=seed, progress=report)
            write_results(folder, stored, Image(image, None), results[name])
            for table_name, rows in summary_of(folder).rows.items():
                tables[table_name].put(stored, rows)
    return results
