"""Large images and many: python -m benchmarks.scale {slide SIDE..., seams, throughput} [MODEL]

Without a model file, a network is first trained on simulated images.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage
from skimage import draw

import pmjump as pj
from benchmarks.running import pmjump
from pmjump.analysis.scoring import f1_score


def slide(side, seed=0, spacing=82):
    """Bright ellipses in noise, one for each `spacing` squared pixels, and their labels. Some abut."""
    rng, labels = np.random.default_rng(seed), np.zeros((side, side), np.int32)
    for label in range(1, round((side / spacing) ** 2) + 1):
        pixels = draw.ellipse(*rng.uniform(0, side, 2), *rng.uniform(8, 15, 2), labels.shape, rng.uniform(0, np.pi))
        if (labels[pixels] > 0).mean() < 0.05:
            labels[pixels] = label
    image = ndimage.gaussian_filter(np.float32(90) * (labels > 0), 1) + 15 * rng.standard_normal(
        labels.shape, np.float32
    )
    return (image + 60).clip(0, 255).astype(np.uint8), labels


def trained(path):
    if not path.exists():
        pj.train(*zip(*(slide(192, seed, 40) for seed in range(4)), strict=True), steps=200).save(path)
    return path


def slides(folder, model, *sides):
    for side in sides:
        image, labels = slide(side)
        tifffile.imwrite(folder / f"{side}.tif", image, compression="zlib", tile=(512, 512))
        seconds, memory = pmjump("segment", folder / f"{side}.tif", "--model", model, "--out", folder)
        score = f1_score([(labels, tifffile.imread(folder / f"{side}_labels.tif").astype(int))])
        print(
            f"{side}², {len(np.unique(labels)) - 1} objects: {seconds:.0f} s, {memory:.1f} GB, F1 {score:.3f}",
            flush=True,
        )


def seams(folder, model):
    image, labels = slide(768, spacing=40)
    for tile in (None, 256):
        found = pj.segment(image, pj.MicrographModel.load(model), tile=tile)
        print(f"tile {tile}: F1 {f1_score([(labels, found.labels)]):.4f}")


def throughput(folder, model):
    for seed in range(40):
        tifffile.imwrite(folder / f"{seed}.tif", slide(320, seed, 45)[0])
    pmjump("segment", folder / "0.tif", "--model", model, "--out", folder / "warm")
    one, two = (
        pmjump("segment", folder, "--model", model, "--out", folder / f"out{n}", "--workers", n)[0] for n in (1, 2)
    )
    print(f"40 images: {one:.0f} s with one worker and {two:.0f} s with two, {one / two:.2f} times the throughput")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        task, *rest = sys.argv[1:]
        model = Path(rest.pop()) if rest and not rest[-1].isdigit() else Path(name) / "cells.model"
        {"slide": slides, "seams": seams, "throughput": throughput}[task](Path(name), trained(model), *map(int, rest))
