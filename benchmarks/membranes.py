"""Centre-line F1 of the membranes in vnc, within 2 pixels: python -m benchmarks.membranes"""

import time

from skimage.morphology import skeletonize

import pmjump as pj
from benchmarks import DATA
from pmjump.analysis.scoring import centre_line_f1
from pmjump.applications.membranes.skeleton import centre_lines
from pmjump.io.folders import Companions, named_images
from pmjump.io.images import read_image


def load(folder):
    paths = named_images([DATA / "micrographs/vnc" / folder]).values()
    return [read_image(x).pixels for x in paths], [
        read_image(Companions().require(x, "membranes")).pixels > 0 for x in paths
    ]


def score(model, images, masks):
    start = time.process_time()
    found = [pj.trace(image, model).centre_lines for image in images]
    seconds = (time.process_time() - start) / len(images)
    truth, plain = list(map(skeletonize, masks)), [centre_lines(model.band(image) > 1 / 3) for image in images]
    ribbons, network = (centre_line_f1(list(zip(truth, lines, strict=True))) for lines in (found, plain))
    print(f"ribbons {ribbons:.3f}, {seconds:.1f} CPU s an image; the skeleton of the network's map {network:.3f}")


if __name__ == "__main__":
    score(pj.train_membranes(*load("train")), *load("test"))
