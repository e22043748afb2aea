"""Accuracy, error bars and time on the labelled micrographs: python -m benchmarks.micrographs TEXTURE [SET ...]

TEXTURE may also be "none", for no labels. A model is trained on each set's train folder and scored on its test folder.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import pmjump as pj
from benchmarks import DATA
from pmjump.analysis.scoring import f1_score, matched_labels
from pmjump.applications.micrographs.initialise import basins
from pmjump.applications.micrographs.intensity import normalised
from pmjump.distributions.textures.log_ratios import smoothed_log_ratios
from pmjump.io.folders import Companions, images_in, without_companions
from pmjump.io.images import read_image, read_labels, read_probability


def load(name, folder):
    paths = without_companions(images_in(DATA / "micrographs" / name / folder))
    companions = Companions()
    return (
        [read_image(path).pixels for path in paths],
        [read_labels(companions.require(path, "labels")) for path in paths],
        [read_probability(companions.require(path, "prob")) for path in paths],
    )


def tuned_watershed(model, train, test):
    """A seeded watershed of the model's own network, with its level and least area chosen on the training images."""

    def ratios(images):
        return [
            smoothed_log_ratios(
                replace(model.texture, gap_reach=0).log_densities(normalised(x, model.least_contrast)), 0
            )
            for x in images
        ]

    def labelled(maps, level, radius):
        return [basins(one, radius * model.template.radius, level) for one in maps]

    known = ratios(train[0])
    grid = [(level, radius) for level in (0.1, 0.3, 0.5, 0.7, 0.9) for radius in (1, 1.5, 2, 2.5)]
    return labelled(
        ratios(test[0]), *max(grid, key=lambda at: f1_score(zip(train[1], labelled(known, *at), strict=True)))
    )


def object_rows(truth, result):
    true_area = np.zeros(result.count + 1)
    true, found = matched_labels(truth, result.labels).T
    true_area[found] = np.bincount(truth.ravel())[true]
    return result.objects.assign(true_area=true_area[1:])


def interval_score(low, high, truth):
    return np.mean(high - low + 20 * (np.maximum(low - truth, 0) + np.maximum(truth - high, 0)))


def error_bars(images, objects):
    bins = objects.assign(real=objects.true_area > 0).groupby(np.minimum(objects.probability // 0.1, 9))
    clear = objects[(objects.true_area > 0) & ~objects.touches_frame]
    figures = {
        "count covered": images.truth.between(images.low, images.high).mean(),
        "interval score": interval_score(images.low, images.high, images.truth),
        "calibration error": abs(bins.real.sum() - bins.probability.sum()).sum() / len(objects),
        "area ratio": clear.area.mean() / clear.true_area.mean(),
        "area covered": clear.true_area.between(clear.area_low, clear.area_high).mean(),
    }
    if "watershed" in images:
        # The width is chosen on these very images, which favours the watershed.
        scores = [interval_score(images.watershed - w, images.watershed + w, images.truth) for w in range(30)]
        figures["watershed's interval score"] = min(scores)
    return figures


def run(name, texture, folder, models):
    train, test, figures, model = load(name, "train"), load(name, folder), {}, None
    stored = models and models / f"{name}-{texture}.npz"
    if stored and stored.exists():
        model = pj.MicrographModel.load(stored)
    elif texture != "none":
        start = time.perf_counter()
        model = pj.train(*train[:2], texture=texture, probabilities=train[2] if texture == "given" else None)
        figures["training s"] = time.perf_counter() - start
        if stored:
            model.save(stored)
    results, seconds = [], []
    for image, probability in zip(test[0], test[2], strict=True):
        start = time.process_time()
        results.append(pj.segment(image, model, probability=probability if texture == "given" else None))
        seconds.append(time.process_time() - start)
    figures |= {"F1": f1_score(zip(test[1], (r.labels for r in results), strict=True)), "CPU s": np.median(seconds)}
    images = pd.DataFrame(
        {"truth": [x.max() for x in test[1]], "low": [r.low for r in results], "high": [r.high for r in results]}
    )
    if texture == "network":
        peer = tuned_watershed(model, train, test)
        figures["watershed's F1"] = f1_score(zip(test[1], peer, strict=True))
        images["watershed"] = [np.count_nonzero(np.unique(labels)) for labels in peer]
    return figures, images, pd.concat(map(object_rows, test[1], results))


def show(name, figures):
    print(f"{name}: " + ", ".join(f"{figure} {value:.3f}" for figure, value in figures.items()), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texture")
    parser.add_argument("sets", nargs="*", default=["vnc", "nuclei", "axons"])
    parser.add_argument("--score-on", default="test", choices=["train", "test"])
    parser.add_argument("--models", type=Path, help="a folder in which trained models are kept between runs")
    options, tables = parser.parse_args(), []
    for name in options.sets:
        figures, *rows = run(name, options.texture, options.score_on, options.models)
        show(name, figures | error_bars(*rows))
        tables.append(rows)
    show("pooled", error_bars(*(pd.concat(parts, ignore_index=True) for parts in zip(*tables, strict=True))))
