"""Running many tasks on Dask: on this machine's cores, or on a cluster."""

import atexit
import gc
import logging
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing import resource_tracker
from typing import Any, Self

from threadpoolctl import threadpool_limits

from pmjump.applications.running.memory import memory_limit

# What bad input, a full disk or a full memory raise. One task's does not stop the others.
FAILURES = (ValueError, OSError, RuntimeError, MemoryError)
# Without this, JAX starts a thread for every core of the machine in each worker.
ONE_CORE = {"PJRT_NPROC": "1"}
_QUEUED_PER_WORKER = 3
_BYTES_PER_WORKER = 1.5e9


# Models are compiled once in a process and then given new data, so its tasks must take turns.
_one_at_a_time = threading.RLock()


def attempt(function: Callable[..., Any], arguments: Iterable[Any]) -> Any:
    try:
        # One thread, so that a result does not depend on where it was worked out.
        with _one_at_a_time, threadpool_limits(1, "blas"):
            return function(*arguments)
    except FAILURES as error:
        return error.with_traceback(None)


def collect_garbage_rarely() -> None:
    """For a process of pmjump's own. Python's passes over the libraries' objects cost a second at start and exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


@contextmanager
def _children_deaf_to_interrupts() -> Iterator[None]:
    """Ctrl-C is for the process that hands out the work. Those started in this block inherit its mask of signals."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    # Its start would lift the mask.
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _set_up_worker() -> None:
    collect_garbage_rarely()
    signal.signal(signal.SIGINT, signal.SIG_IGN)


async def _import(module: str) -> None:
    import_module(module)


def _local_count() -> int:
    from dask.system import CPU_COUNT

    return max(1, min(CPU_COUNT, int(memory_limit() / _BYTES_PER_WORKER)))


class Workers:
    """Processes that share images, tiles or pairs between them. Results do not depend on how many there are.

    Use it in a ``with`` block, under ``if __name__ == "__main__":`` in a script. Nothing starts until there are
    several tasks.

    Parameters
    ----------
    count
        Of local processes; by default one for each core, as far as memory allows.
    scheduler
        The address of a running ``dask scheduler``, to use its workers instead. They need the same version of pmjump,
        and must see the results' folder under the same path.
    """

    def __init__(self, count: int | None = None, scheduler: str | None = None) -> None:
        if count is not None and (count < 1 or scheduler):
            raise ValueError("Give either a number of workers, from 1, or a scheduler's address.")
        self.count = count
        self.scheduler = scheduler
        self.client: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.client is None:
            return
        client = self.client
        cluster = self.client.cluster
        self.client = None

        def close() -> None:
            client.close()
            if cluster is not None:
                cluster.close()

        def close_quietly() -> None:
            with suppress(Exception):
                close()

        if kind is KeyboardInterrupt:
            # Workers in mid-task take seconds to stop, and Ctrl-C should not wait for that.
            # If Python exits meanwhile, Dask closes them itself and this call fails.
            threading.Thread(target=close_quietly, daemon=True).start()
        else:
            close()

    def rest(self) -> None:
        """Give back the memory of local workers. They start again when there is more to do."""
        if not self.scheduler:
            self.__exit__(None)

    def _connect(self) -> None:
        import dask.config
        from distributed import Client, LocalCluster

        if self.scheduler:
            try:
                self.client = Client(self.scheduler, timeout=10, set_as_default=False)
            except OSError as error:
                raise ConnectionError(f"No Dask scheduler answers at {self.scheduler}.") from error
            return
        # Compiled code holds Python's lock for long spells, which Dask would take for a dead worker.
        quiet = {"distributed.scheduler.worker-ttl": None, "distributed.admin.large-graph-warning-threshold": "1TB"}
        # Dask's own setting makes every large array come fresh from the system, which slows the work.
        quiet["distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_"] = None
        dask.config.set(quiet)
        options: Any = {"dashboard_address": None, "memory_limit": 0, "silence_logs": logging.CRITICAL + 1}
        options["env"] = ONE_CORE
        with _children_deaf_to_interrupts():
            cluster = LocalCluster(n_workers=self.count, threads_per_worker=1, host="127.0.0.1", **options)
            self.client = Client(cluster, set_as_default=False)
        self.client.run(_set_up_worker)

    def prepare(self, module: str) -> None:
        """Start the workers now, and have them import `module` while this process does the same."""
        if not self.runs_here(2):
            self._connect()
            self.client.run(_import, module, wait=False)

    def runs_here(self, tasks: int) -> bool:
        """Whether this many tasks would be done in the calling process."""
        if self.scheduler or tasks < 2:
            return not self.scheduler and self.client is None
        self.count = self.count or _local_count()
        return self.count == 1

    def map(self, function: Callable[..., Any], tasks: Iterable[tuple[Any, ...]], count: int) -> Iterator[Any]:
        """Yield each task's result in order, or the error that it raised. `count` is about how many there are."""
        if self.runs_here(count) or not count:
            yield from (attempt(function, arguments) for arguments in tasks)
            return
        if self.client is None:
            self._connect()
        queue: deque[Any] = deque()
        for arguments in tasks:
            queue.append(self.client.submit(_attempt_whole, _Whole(function, arguments), pure=False))
            while len(queue) > _QUEUED_PER_WORKER * max(1, len(self.client.nthreads())):
                yield _outcome(queue.popleft())
        yield from map(_outcome, queue)


class _Whole:
    """A task that Dask passes on as it is, without looking inside for tasks of its own."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function = function
        self.arguments = arguments


def _attempt_whole(task: _Whole) -> Any:
    return attempt(task.function, task.arguments)


def _outcome(future: Any) -> Any:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker:
        return RuntimeError("Every worker that tried this died, most likely for want of memory.")
