"""Posteriors as NetCDF files."""

from pathlib import Path
from typing import Any

import dask.config
import xarray as xr


def write_tree(path: Path, tree: xr.DataTree, encoding: Any = None) -> None:
    # Through memory, because HDF5 can crash the process when a disk fills up under it.
    # Within a Dask worker, xarray would otherwise ask the scheduler for a lock.
    with dask.config.set(scheduler="synchronous"):
        path.write_bytes(tree.to_netcdf(engine="h5netcdf", encoding=encoding))
