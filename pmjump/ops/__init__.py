"""Geometry and image kernels as PyTensor graphs and Ops. Nothing here imports PyMC."""

import pmjump.ops.jax_rewrite  # noqa: F401
