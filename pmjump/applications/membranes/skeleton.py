"""Centre lines as images and as paths."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse.csgraph import depth_first_order
from skimage.graph import pixel_graph
from skimage.morphology import skeletonize

_AROUND = np.ones((3, 3), int)
_MIRRORED = 8
# A pixel on a line, and its two neighbours.
_ON_A_LINE = 3


def centre_lines(mask: NDArray) -> NDArray:
    """The skeleton, which a mirrored border keeps from ending short of the frame."""
    return skeletonize(np.pad(mask, _MIRRORED, mode="symmetric"))[_MIRRORED:-_MIRRORED, _MIRRORED:-_MIRRORED]


def branches(skeleton: NDArray, least_pixels: int) -> list[NDArray]:
    """The (row, column) pixels of each line between junctions, in order."""
    plain = skeleton & (ndimage.convolve(skeleton.astype(int), _AROUND, mode="constant") <= _ON_A_LINE)
    pieces, _ = ndimage.label(plain, _AROUND)
    lines = []
    for label, box in enumerate(ndimage.find_objects(pieces), start=1):
        if (piece := pieces[box] == label).sum() >= least_pixels:
            graph, pixels = pixel_graph(piece, connectivity=2, sparse_type="array")
            order = depth_first_order(graph, int(np.argmin(np.diff(graph.indptr))), return_predecessors=False)
            lines.append(
                np.stack(np.unravel_index(pixels[order], piece.shape), axis=1) + np.array([box[0].start, box[1].start])
            )
    return lines
