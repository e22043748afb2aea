"""HANDS and LEAVES: python -m benchmarks.shapes [hands|leaves]"""

import sys
import time

import imageio.v3 as iio
import numpy as np
from scipy.spatial import KDTree
from skimage.transform import downscale_local_mean

import pmjump as pj
from benchmarks import DATA

OUTLINES = DATA / "outlines"


def dense(outline):
    """Points along an outline, without the edge that closes it across the wrist."""
    return (outline[:-1] + np.linspace(0, 1, 60)[:, None, None] * np.diff(outline, axis=0)).reshape(-1, 2)


def distance(one, other):
    return np.mean([KDTree(dense(a)).query(dense(b))[0].mean() for a, b in ((one, other), (other, one))])


def hands(people=(1, 2, 3, 4)):
    data = np.load(OUTLINES / "hands.npz")
    outlines, person = data["xy"][:, ::-1, ::-1].astype(float), data["person"]
    images = [iio.imread(OUTLINES / f"hand_images/{index:02d}.jpg") / 255 for index in range(len(person))]
    # At half size the network sees enough of the hand to learn where the wrist is.
    images, outlines = [downscale_local_mean(image, (2, 2, 1)) for image in images], (outlines - 0.5) / 2
    for left_out in people:
        known = np.flatnonzero(person != left_out)
        labels = [pj.coverage(outlines[[index]], images[index].shape[:2]) for index in known]
        texture = pj.NetworkTexture.fit([images[index] for index in known], labels, steps=500)
        template, start = pj.TracedTemplate.from_landmarks(outlines[known]), time.process_time()
        errors = [
            2 * distance(pj.locate(images[index], texture, template, draws=30).mean(axis=0), outlines[index])
            for index in np.flatnonzero(person == left_out)
        ]
        seconds = (time.process_time() - start) / len(errors)
        print(
            f"person {left_out}: mean {np.mean(errors):.2f} px, worst {max(errors):.2f}, {seconds:.1f} s a hand",
            flush=True,
        )


def fourier_features(outlines, harmonics):
    """Coefficients with the size and the turn taken out."""
    spectrum = np.fft.fft(outlines @ [1j, 1])
    kept = (spectrum / spectrum[:, 1:2])[:, [*range(2, harmonics + 1), *range(-harmonics, 0)]]
    return np.hstack([kept.real, kept.imag])


def discriminant(features, species, new):
    names = np.unique(species)
    means = np.array([features[species == name].mean(axis=0) for name in names])
    weights = np.linalg.pinv(np.cov((features - means[np.searchsorted(names, species)]).T)) @ means.T
    shares = np.log([np.mean(species == name) for name in names])
    return names[np.argmax(new @ weights - 0.5 * np.diag(means @ weights) + shares, axis=1)]


def leaves(name, field):
    data = np.load(OUTLINES / f"{name}_leaves.npz")
    outlines, species = data["xy"][..., ::-1].astype(float), data[field]
    plants = sorted(set(zip(species, data["plant"], strict=True)))
    fold = np.array([plants.index(plant) % 5 for plant in zip(species, data["plant"], strict=True)])
    right = dict.fromkeys(["templates", 5, 10, 20], 0)
    for left_out in range(5):
        known, new = fold != left_out, fold == left_out
        templates = pj.TracedTemplate.for_groups(outlines[known], species[known])
        scores = [x.log_density(outlines[new]) + np.log(np.mean(species[known] == key)) for key, x in templates.items()]
        right["templates"] += np.sum(np.array(list(templates))[np.argmax(scores, axis=0)] == species[new])
        for harmonics in (5, 10, 20):
            features = fourier_features(outlines, harmonics)
            right[harmonics] += np.sum(discriminant(features[known], species[known], features[new]) == species[new])
    print(name, {method: round(float(hits / len(species)), 3) for method, hits in right.items()})


if __name__ == "__main__":
    if "hands" not in sys.argv:
        leaves("passiflora", "species")
        leaves("coca", "cultigen")
    if "leaves" not in sys.argv:
        hands()
