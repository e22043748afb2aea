"""Time every feature, start-up included, and write the table in docs/speed.md: python -m benchmarks [PEER_PYTHON]

PEER_PYTHON is an interpreter with antspyx, dipy, simpleitk, stonesoup, imageio and pandas. Without it, their rows lack
a peer. Each feature starts from an empty cache.
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import imageio.v3 as iio

from benchmarks import DATA
from benchmarks.running import measured, pmjump
from benchmarks.scale import slide

ROOT, BRAINS = Path(__file__).parents[1], DATA / "anatomy"
COUNT = """
import numpy as np, pymc as pm
from benchmarks.problems import pulses
t, rng = np.arange({points}) + 0.5, np.random.default_rng(5)
y = sum(2 * np.exp(-0.5 * ((t - c) / 8) ** 2) for c in rng.uniform(0, len(t), {count})) + rng.normal(size=len(t))
pm.sample(300, tune=300, chains=2, cores=1, model=pulses(y, 2 * {count}), quiet=True, random_seed=0)
"""
SEGMENT = "import imageio.v3 as iio, pmjump as pj; pj.segment(iio.imread('{}'))"
WATERSHED = """
import imageio.v3 as iio
from scipy import ndimage
from skimage import filters, morphology, segmentation
smooth = filters.gaussian(iio.imread('{}'), 2)
depth = ndimage.distance_transform_edt(smooth > filters.threshold_otsu(smooth))
segmentation.watershed(-depth, ndimage.label(morphology.h_maxima(depth, 1))[0], mask=depth > 0)
"""
FIRST_PAIR = "from benchmarks.pairs import cases; t, p = (x[0] for x in cases('{}')[0][:2]); "
REGISTER = FIRST_PAIR + "import pmjump as pj; pj.register(t, p, draws=0)"
ITK = "from benchmarks.anatomy_peers import *; " + FIRST_PAIR + "{}(affine_stage(t, p)[0], p)"
TRACK = "import numpy as np, pmjump as pj; x = np.load('{}'); pj.track(x['y'], x['element_xy'])"


def features(folder):
    """Each feature's cases: a name, a program, a command, and a peer's name, arguments and need of PEER_PYTHON."""
    sizes = {"4 pulses": (500, 4), "20 pulses": (5000, 20)}
    yield [(f"Count {name}", COUNT.format(points=n, count=k), None, None) for name, (n, k) in sizes.items()]
    paths = {side: folder / f"{side}.png" for side in (256, 1024)}
    for side, path in paths.items():
        iio.imwrite(path, slide(side, 7)[0])
    yield [
        (
            f"Segment {side}², unlabelled",
            SEGMENT.format(path),
            ["segment", path],
            ("watershed", ["-c", WATERSHED.format(path)], False),
        )
        for side, path in paths.items()
    ]
    for name, size, suffix, peer in (
        ("brain2d", "192 x 160", ".png", "demons"),
        ("brain3d_128", "128³", ".nii.gz", "syn"),
    ):
        command = ["register", *(BRAINS / name / f"{subject}{suffix}" for subject in ("s1000", "s1001")), "--draws", 0]
        yield [
            (
                f"Register {size}, best estimate",
                REGISTER.format(name),
                command,
                (peer.replace("syn", "DIPY"), ["-c", ITK.format(name, peer)], True),
            )
        ]
    real = DATA / "tracks/cross_snr_m15.npz"
    baseline = "Stone Soup", ["-B", DATA.parent / "peers/tracks_baseline.py", "score", real], True
    yield [("Track 4 flights, 100 steps", TRACK.format(real), ["track", real], baseline)]


def rows(folder, peer_python):
    for number, cases in enumerate(features(folder)):
        options = {"env": os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={folder}/cache{number}"}, "cwd": ROOT}
        for position, (name, program, command, peer) in enumerate(cases):
            cold = "" if position else f"{measured('-c', program, **options)[0]:.0f}"
            warm, memory = measured("-c", program, **options)
            through_command = f"{pmjump(*command, '--out', folder / name, **options)[0]:.1f}" if command else ""
            beside = ""
            if peer and (peer_python or not peer[2]):
                seconds, its_memory = measured(*peer[1], python=peer_python if peer[2] else sys.executable, cwd=ROOT)
                beside = f"{peer[0]}: {warm / seconds:.1f} and {memory / its_memory:.1f}"
            yield f"| {name} | {cold} | {warm:.1f} | {through_command} | {memory:.1f} | {beside} |"
    yield f"| `--help` | | | {min(pmjump('--help')[0] for _ in range(3)):.1f} | | |"


if __name__ == "__main__":
    table = [
        "| Task | Python, cold | Python, warm | Command, warm | GB | Time and memory over the peer's |",
        "|---" * 6 + "|",
    ]
    with tempfile.TemporaryDirectory() as name:
        for row in rows(Path(name), sys.argv[1] if sys.argv[1:] else None):
            print(row, flush=True)
            table.append(row)
    page = ROOT / "docs/speed.md"
    page.write_text(
        re.sub(
            r"^\| Task .*?\n(?!\|)", "\n".join(table) + "\n", page.read_text(), count=1, flags=re.DOTALL | re.MULTILINE
        )
    )
