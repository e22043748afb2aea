"""`register` on real pairs: python -m benchmarks.anatomy {accuracy, error_bars, coverage, robustness, large}"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
import pymc as pm
from scipy import ndimage, stats

import pmjump as pj
from benchmarks.pairs import cases, dice, score

# The defaults were chosen on this many of a set's first pairs.
TUNED_ON = {"brain2d": 8, "brain3d": 1}


def accuracy():
    for name in ("brain2d", "hands", "histology", "t1t2", "brain3d", "brain3d_128"):
        rows, pairs = [], cases(name)
        for case in [pairs[0], *pairs]:
            start = time.process_time()
            result = pj.register(case.template, case.patient, channel_axis=0, draws=0)
            seconds = time.process_time() - start
            rows.append((score(case, result.positions), seconds, result.jacobian.min()))
        scores, seconds, least = np.transpose(rows[1:])
        held_out = f", held out {scores[TUNED_ON[name] :].mean():.3f}" if name in TUNED_ON else ""
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"{name}: {scores.mean():.3f}{held_out}; {seconds.mean():.2f} CPU s; "
            f"least Jacobian {least.min():.2f}; {memory:.2f} GB"
        )


def error_bars():
    for name, widths in (("brain2d", (0.6, 0.7, 0.8, 0.9, 1.0, 1.2)), ("brain3d", (0.5, 0.6, 0.7, 0.8))):
        rows, blurred = [], []
        for case in cases(name)[TUNED_ON[name] :]:
            start, truth, labels = time.process_time(), case.patient_truth, np.unique(case.template_truth)
            result = pj.register(case.template[0], case.patient[0], labels=case.template_truth)
            table, seconds = result.volumes, time.process_time() - start
            volumes = np.bincount(truth.ravel())[table["label"]]
            brier = sum(np.mean((result.probability(k) - (truth == k)) ** 2) for k in labels)
            covered = ((table["low"] <= volumes) & (volumes <= table["high"])).mean()
            rows.append((brier, covered, table["ess"].min(), table["ess"].median(), seconds))
            blurred.append(
                [
                    sum(
                        np.mean((ndimage.gaussian_filter(1.0 * (result.labels == k), w) - (truth == k)) ** 2)
                        for k in labels
                    )
                    for w in widths
                ]
            )
        brier, covered, least, median, seconds = np.transpose(rows)
        print(
            f"{name}: Brier {brier.mean():.4f}, best blur {np.mean(blurred, axis=0).min():.4f}; "
            f"volumes covered {covered.mean():.0%}"
        )
        print(f"  least ESS {least.round()}, median {np.median(median):.0f}; {seconds.mean():.0f} CPU s", flush=True)


def coverage():
    """Patients are the template under a draw from `register`'s own prior, with noise."""
    rng, prior, covered = np.random.default_rng(1), pj.Variation().resolved(2), []
    for case in cases("brain2d")[8:14]:
        template, grid = case.template[0], pj.Grid(case.template.shape[1:])
        local = pj.LaplacianField.dist(grid, prior.local, prior.reach, smoothing=prior.smoothing)
        truth = pm.draw(pj.Deformation(local).positions, random_seed=rng, mode="FAST_COMPILE")
        clean = ndimage.map_coordinates(template, truth, order=1)
        result = pj.register(template, clean + rng.normal(0, 8, clean.shape), draws=100)
        error, covariance = (result.positions - truth)[:, clean > 30].T, result.covariance[..., clean > 30].T
        covered.append(
            np.mean(np.einsum("pi,pij,pj->p", error, np.linalg.inv(covariance), error) < stats.chi2(2).ppf(0.9))
        )
    print(f"90% regions cover {np.mean(covered):.1%} of the anatomy's points:", np.round(covered, 2))


def with_skull(image):
    outside = ndimage.distance_transform_edt(~ndimage.binary_fill_holes(image > 5))
    return image + ndimage.gaussian_filter(
        25.0 * (outside > 0) * (outside <= 4) + 230.0 * (outside > 4) * (outside < 11), 0.7
    )


def robustness():
    rng, pairs = np.random.default_rng(2), cases("brain2d")[TUNED_ON["brain2d"] :]
    changes = {
        "as it is": lambda image: image,
        "with a skull": with_skull,
        "gamma 2.2": lambda image: (image / 255) ** 2.2,
        "inverted inside": lambda image: (290 - image) * ndimage.binary_fill_holes(image > 5),
    }
    for name, change in changes.items():
        scores = []
        for case in pairs:
            template, patient, labels, truth = (np.pad(np.squeeze(x), 14) for x in case)
            scores.append(dice(pj.register(template, change(patient), labels=labels, draws=0).labels, truth))
        print(f"patient {name}: Dice {np.mean(scores):.3f}")
    for radius, intensity in ((4, 20), (6, 0), (5, 330), (6, 110)):
        found = 0
        for case in pairs:
            depth = ndimage.distance_transform_edt(np.isin(case.patient_truth, (44, 45)))
            distance = np.linalg.norm(np.indices(depth.shape).T - rng.choice(np.argwhere(depth > 4)), axis=-1).T
            lesion = ndimage.gaussian_filter(1.0 * (distance <= radius), 0.7)
            result = pj.register(case.template[0], case.patient[0] * (1 - lesion) + intensity * lesion, draws=0)
            found += distance.flat[result.abnormality.argmax()] <= radius + 2
        print(f"a lesion of radius {radius} and intensity {intensity} is the peak in {found} of {len(pairs)}")


def large():
    """The command, with its defaults, on the 128-cubed pair enlarged to 256."""
    with tempfile.TemporaryDirectory() as name:
        folder, case = Path(name), cases("brain3d_128")[0]
        for name, image, order in zip(("template", "patient", "labels", "truth"), case, (1, 1, 0, 0), strict=True):
            finer = ndimage.zoom(np.squeeze(image), 2, order=order).astype(np.uint8)
            nibabel.save(nibabel.Nifti1Image(finer, np.diag([0.75, 0.75, 0.75, 1])), folder / f"{name}.nii.gz")
        start, arguments = time.time(), "register template.nii.gz patient.nii.gz --labels labels.nii.gz --out out"
        subprocess.run([sys.executable, "-m", "pmjump", *arguments.split()], cwd=folder, check=True)
        seconds, memory = time.time() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        labels, truth = (np.asarray(nibabel.load(folder / f"{x}.nii.gz").dataobj) for x in ("out/labels", "truth"))
        stored = sum(path.stat().st_size for path in (folder / "out").iterdir()) / 1e6
        print(f"{seconds:.0f} s, {memory:.1f} GB of memory, {stored:.0f} MB of files; Dice {dice(labels, truth):.3f}")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
