"""Posteriors as NetCDF files."""

import json
from collections.abc import Mapping
from pathlib import Path

import dask.config
import xarray as xr

from pmjump import __version__


def write_tree(
    path: Path, tree: xr.DataTree, settings: Mapping[str, object], encoding: Mapping[str, object] | None = None
) -> None:
    tree = tree.copy()
    tree.attrs = tree.attrs | {"settings": json.dumps({"pmjump": __version__, **settings}, sort_keys=True)}
    # Through memory, because HDF5 can crash the process when a disk fills up under it.
    # Within a Dask worker, xarray would otherwise ask the scheduler for a lock.
    with dask.config.set(scheduler="synchronous"):
        path.write_bytes(tree.to_netcdf(engine="h5netcdf", encoding=encoding))
