"""Rigid 3-D templates: a mesh, and three simple aircraft."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import qmc


@dataclass(frozen=True, eq=False)
class Mesh:
    """A surface of triangles, in metres about the target's centre, with x to the nose, y to the left and z up.

    Attributes
    ----------
    vertices, faces
        (vertices, 3), and (triangles, 3) positions among them.
    """

    name: str
    vertices: NDArray
    faces: NDArray

    def __post_init__(self) -> None:
        vertices = np.asarray(self.vertices, float)
        faces = np.asarray(self.faces)
        is_shaped = vertices.shape[1:] == faces.shape[1:] == (3,) and faces.dtype.kind in "iu" and faces.size
        if not (is_shaped and np.isfinite(vertices).all() and 0 <= faces.min() <= faces.max() < len(vertices)):
            raise ValueError(
                f"Mesh {self.name!r} needs finite (n, 3) vertices, and (m, 3) faces that index them from 0."
            )
        if not self.area > 0:
            raise ValueError(f"Mesh {self.name!r} has no area.")

    @classmethod
    def load(cls, path: str | Path) -> "Mesh":
        """From an OBJ, STL, PLY, OFF or GLB file."""
        import trimesh  # It is slow to import, and few runs need it.

        try:
            loaded = trimesh.load_mesh(path)
        except Exception as error:
            raise ValueError(f"{path} cannot be read as a mesh: {error}") from error
        return cls(Path(path).stem, np.array(loaded.vertices), np.array(loaded.faces))

    def _triangles(self) -> tuple[NDArray, NDArray]:
        """Their corners, and their areas."""
        corners = np.asarray(self.vertices, float)[np.asarray(self.faces)]
        first, second, third = corners.swapaxes(0, 1)
        return corners, np.linalg.norm(np.cross(second - first, third - first), axis=1) / 2

    @property
    def area(self) -> float:
        """Of its surface, in square metres."""
        _, areas = self._triangles()
        return float(areas.sum())

    def cloud(self, points: int) -> NDArray:
        """(points, 4): places spread evenly over the surface, and the area that each stands for."""
        corners, areas = self._triangles()
        along, across = qmc.Halton(2, scramble=False).random(points).T
        chosen = corners[np.searchsorted(areas.cumsum(), (np.arange(points) + 0.5) / points * areas.sum())]
        shares = np.column_stack([1 - np.sqrt(along), np.sqrt(along) * (1 - across), np.sqrt(along) * across])
        return np.column_stack([np.einsum("pc,pcx->px", shares, chosen), np.full(points, areas.sum() / points)])


class _Wing(NamedTuple):
    """`root` and `tip` are how far forward its front edge is there."""

    root: float
    root_chord: float
    tip: float
    tip_chord: float
    span: float


def _aircraft(name: str, length: float, *wings: _Wing) -> Mesh:
    """A spindle with a fin and wings."""
    nose = length / 2
    waist = length / 22
    ring = [(length / 8, waist * y, waist * z) for y, z in ((1, 0), (0, 1), (-1, 0), (0, -1))]
    triangles: list[Sequence[tuple[float, float, float]]] = [
        [(end, 0, 0), ring[k - 1], ring[k]] for end in (nose, -nose) for k in range(4)
    ]
    triangles.append([(-0.6 * nose, 0, 0), (-nose, 0, 0), (-nose, 0, 0.4 * nose)])
    for root, root_chord, tip, tip_chord, span in wings:
        for side in (span / 2, -span / 2):
            outline = [(root, 0, 0), (tip, side, 0), (tip - tip_chord, side, 0), (root - root_chord, 0, 0)]
            triangles += [outline[:3], [*outline[2:], outline[0]]]
    return Mesh(name, np.reshape(triangles, (-1, 3)), np.arange(3 * len(triangles)).reshape(-1, 3))


AIRCRAFT = (
    _aircraft("straight", 20, _Wing(3, 3.2, 2.5, 2, 22), _Wing(-7.5, 2.2, -8.3, 1.4, 8)),
    _aircraft("swept", 20, _Wing(3.5, 4.5, -3, 1.5, 19), _Wing(-7, 2.5, -9.3, 1, 7)),
    _aircraft("delta", 20, _Wing(4, 11.5, -6.5, 1, 13)),
)
