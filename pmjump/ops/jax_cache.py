"""Importing this keeps what JAX compiles on disk, beside PyTensor's cache, unless the user chose a place."""

from pathlib import Path

import jax
import pytensor

if jax.config.jax_compilation_cache_dir is None:
    jax.config.update("jax_compilation_cache_dir", str(Path(pytensor.config.base_compiledir) / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
