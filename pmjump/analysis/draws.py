"""A scene's draws, read from a DataTree alone, so that a reloaded posterior serves as well."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph.basic import Variable

# A scene, its name, or None for the only one.
type SceneName = Variable | str | None

_WATCHED_ENTRIES = 4


@dataclass(frozen=True)
class SceneDraws:
    """`marks` have dimensions (chain, draw, slot, ...), with NaN where there is no object.

    In a batch, they and the count have an axis of scenes after the draws.
    """

    name: str
    count: xr.DataArray
    marks: dict[str, xr.DataArray]

    @classmethod
    def read(cls, idata: xr.DataTree, scene: SceneName = None, group: str = "posterior") -> "SceneDraws":
        if not (groups := list(getattr(idata, "children", ()))):
            raise ValueError("Pass the whole DataTree that pm.sample returns, not one of its groups.")
        if group not in groups:
            raise ValueError(f"The results have no group {group!r}, only {groups}.")
        if not {"chain", "draw"} <= set(idata[group].dims):
            raise ValueError("The draws need the dimensions chain and draw. Select with a list, as in chain=[0].")
        variables = {str(name): values for name, values in idata[group].data_vars.items()}
        slotted = [name for name, x in variables.items() if any(str(axis).endswith("slot") for axis in x.dims[2:4])]
        counts = [name for name, x in variables.items() if name.endswith("_count") and name not in slotted]
        counted = [name.removesuffix("_count") for name in counts if variables[name].ndim <= 3]
        # A mark of a scene "a_b" also starts with "a_".
        owner = {name: max((s for s in counted if name.startswith(f"{s}_")), key=len, default="") for name in slotted}
        scenes = [name for name in counted if name in owner.values()] or counted
        name = getattr(scene, "name", scene) or (scenes[0] if len(scenes) == 1 else None)
        if name not in counted:
            raise ValueError(f"Pass scene= one of the scenes in the {group}: {scenes}.")
        marks = {mark.removeprefix(f"{name}_"): variables[mark] for mark in slotted if owner[mark] == name}
        return cls(name, variables[f"{name}_count"].transpose("chain", "draw", ...), marks)

    @property
    def batch_axis(self) -> str | None:
        return str(self.count.dims[2]) if self.count.ndim > 2 else None

    def each(self) -> dict[Hashable, "SceneDraws"]:
        """A batch's scenes, by their coordinates."""
        axis = str(self.batch_axis)
        return {
            label: SceneDraws(
                self.name, self.count[..., n], {name: x.isel({axis: n}) for name, x in self.marks.items()}
            )
            for n, label in enumerate(self.count[axis].to_numpy().tolist())
        }

    def tabulate(self, table_of: Callable[["SceneDraws"], pd.DataFrame]) -> pd.DataFrame:
        """Of this scene, or of each in a batch, whose coordinate then leads the index."""
        if self.batch_axis is None:
            return table_of(self)
        return pd.concat({label: table_of(one) for label, one in self.each().items()}, names=[self.batch_axis])

    def pooled(self) -> "SceneDraws":
        """All of a batch's objects as one scene."""
        if self.batch_axis is None:
            return self
        marks = {
            name: xr.DataArray(x.to_numpy().reshape(*x.shape[:2], -1, *x.shape[4:])) for name, x in self.marks.items()
        }
        return SceneDraws(self.name, self.count.sum(self.batch_axis), marks)

    def entries(self, most: int | None = None) -> dict[str, np.ndarray]:
        """Each scalar of each mark, or the first `most` of a vector's, as (chain, draw, slot)."""
        entries = {}
        for name, mark in self.marks.items():
            for index in list(np.ndindex(mark.shape[3:]))[:most]:
                entries[f"{name}{list(index) if index else ''}"] = mark.to_numpy()[(..., *index)]
        return entries

    def summaries(self) -> xr.Dataset:
        """Functions of each draw that ignore slot order. An empty scene takes the median of the others."""
        series = {"count": self.count.to_numpy()}
        for name, values in self.entries(_WATCHED_ENTRIES).items():
            for label, reduce in (("least", np.ma.min), ("mean", np.ma.mean), ("greatest", np.ma.max)):
                if (reduced := reduce(np.ma.masked_invalid(values), axis=2)).count():
                    series[f"{label} {name}"] = reduced.filled(np.ma.median(reduced))
        return xr.Dataset({name: (("chain", "draw"), values) for name, values in series.items()})
