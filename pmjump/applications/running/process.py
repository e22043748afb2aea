"""Settings for a process that is pmjump's own: the command's, or a worker's. It imports nothing that is slow."""

import atexit
import gc
import os

# What bad input, a full disk or a full memory raise. One task's does not stop the others.
FAILURES = (ValueError, OSError, RuntimeError, MemoryError)
# Without this, JAX starts a thread for every core of the machine in each worker.
ONE_CORE = {"PJRT_NPROC": "1"}
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def collect_garbage_rarely() -> None:
    """Python's passes over the libraries' objects cost a second at start and exit."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def share_gpu() -> None:
    """JAX claims three quarters of a GPU's memory on first use, unless it is told to take only what it needs."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
