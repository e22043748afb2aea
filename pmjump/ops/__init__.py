"""PyTensor plumbing that serves every family. Nothing here imports PyMC."""

import pmjump.ops.bounds
import pmjump.ops.jax_rewrite  # noqa: F401
