"""PyTensor plumbing that serves every family. Nothing here imports PyMC."""

import pmjump.ops.bounds
import pmjump.ops.jax_rewrite  # noqa: F401
from pmjump.ops.graphs import INTERPRETED, as_data
from pmjump.ops.kernel import helper as numba_helper, kernel as numba_kernel

__all__ = ["INTERPRETED", "as_data", "numba_helper", "numba_kernel"]
