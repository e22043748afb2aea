"""ImageJ regions of interest that hold exactly the pixels of a labelling."""

import zipfile
from pathlib import Path

import numpy as np
import roifile
from numpy.typing import NDArray
from scipy import ndimage
from skimage import draw
from skimage.measure import find_contours


def pixel_borders(labels: NDArray) -> list[NDArray]:
    """For each label from 1, a (row, column) polygon around its pixels. Labels must be in one piece, without holes."""
    borders = []
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        contours = find_contours(np.pad(labels[box] == label, 1), 0.5, fully_connected="high")
        borders.append(max(contours, key=len)[:-1] + np.array([box[0].start - 1, box[1].start - 1]))
    return borders


def write_rois(path: Path, labels: NDArray) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for label, border in enumerate(pixel_borders(labels), start=1):
            # ImageJ puts a pixel's corner, not its centre, at the integers.
            roi = roifile.ImagejRoi.frompoints(border[:, ::-1] + 0.5, name=str(label))
            roi.roitype = roifile.ROI_TYPE.POLYGON
            archive.writestr(f"{label}.roi", roi.tobytes())


def read_rois(path: Path, shape: tuple[int, ...]) -> NDArray:
    """Labels from 1, in the order of the regions. Pixels whose centres a region holds are its own."""
    try:
        regions = roifile.roiread(path)
    except Exception as error:
        raise ValueError(f"{path} cannot be read as a zip of ImageJ regions: {error}") from error
    labels = np.zeros(shape, np.int64)
    kinds = roifile.ROI_TYPE
    for label, roi in enumerate(regions if isinstance(regions, list) else [regions], start=1):
        if roi.roitype == kinds.OVAL:
            centre = (roi.top + roi.bottom - 1) / 2, (roi.left + roi.right - 1) / 2
            labels[draw.ellipse(*centre, (roi.bottom - roi.top) / 2, (roi.right - roi.left) / 2, shape)] = label
        elif roi.roitype in (kinds.POLYGON, kinds.FREEHAND, kinds.TRACED, kinds.RECT) and not roi.composite:
            labels[draw.polygon(*(np.asarray(roi.coordinates())[:, ::-1].T - 0.5), shape)] = label
        else:
            raise ValueError(
                f"{path} holds the region {roi.name!r}, which is not one closed outline. Remove or split it."
            )
    return labels
