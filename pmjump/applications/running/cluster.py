"""Connections to Dask: a cluster of local processes, or someone else's scheduler."""

import logging
import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from importlib import import_module
from multiprocessing import resource_tracker

import dask.config
from distributed import Client, Future, KilledWorker, LocalCluster

from pmjump import __version__
from pmjump.applications.running.process import ONE_CORE, collect_garbage_rarely, share_gpu

_log = logging.getLogger("pmjump")

_CONNECTION_TIMEOUT_S = 10
_POLL_S = 1.0
_ONE_THREAD = ONE_CORE | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_LOCAL_SETTINGS: dict[str, object] = {
    # Compiled code holds Python's lock for long spells, which Dask would take for a dead worker.
    "distributed.scheduler.worker-ttl": None,
    # Dask would set these in this process. One of them makes every large array come fresh from the system.
    "distributed.nanny.pre-spawn-environ": {},
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@contextmanager
def _environment(changes: Mapping[str, str]) -> Iterator[None]:
    """Workers inherit it. Dask itself adds a hash seed whenever it starts one."""
    before = {name: os.environ.get(name) for name in (*changes, "PYTHONHASHSEED")}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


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


@contextmanager
def _without_dask_logs() -> Iterator[None]:
    """They hold a traceback for each lost connection, which pmjump reports in a line."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        yield


def _set_up_local_worker() -> None:
    collect_garbage_rarely()
    signal.signal(signal.SIGINT, signal.SIG_IGN)


async def _import(module: str) -> None:
    import_module(module)


class _Task:
    """Dask passes it on as it is, without looking inside for tasks of its own."""

    def __init__(self, work: Callable[[], object]) -> None:
        self.work = work
        self.version = __version__


def _perform(task: _Task) -> object:
    if task.version != __version__:
        return RuntimeError(f"A worker has pmjump {__version__}, but this is {task.version}. Install the same on all.")
    share_gpu()
    return task.work()


class Cluster:
    """`count` local workers, or those of a `scheduler`. Work waits `patience_s` for a worker where there is none."""

    def __init__(self, count: int | None, scheduler: str | None, patience_s: float) -> None:
        self.name = f"The Dask scheduler at {scheduler}" if scheduler else "The local Dask scheduler"
        self.patience_s = patience_s
        with ExitStack() as stack:
            self.client = self._connect(stack, scheduler) if scheduler else self._start(stack, count)
            self.close = stack.pop_all().close

    @staticmethod
    def _connect(stack: ExitStack, scheduler: str) -> Client:
        stack.enter_context(_without_dask_logs())
        try:
            client = Client(scheduler, timeout=_CONNECTION_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConnectionError(f"No Dask scheduler answers at {scheduler}. Check its address.") from error
        stack.callback(client.close)
        return client

    @staticmethod
    def _start(stack: ExitStack, count: int | None) -> Client:
        # For the workers that Dask starts again later.
        stack.enter_context(_environment({}))
        with dask.config.set(_LOCAL_SETTINGS), _environment(_ONE_THREAD), _children_deaf_to_interrupts():
            cluster = LocalCluster(
                n_workers=count,
                threads_per_worker=1,
                host="127.0.0.1",
                # With no address, the scheduler would listen on port 8787 even without a dashboard.
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                memory_limit=0,
                silence_logs=logging.CRITICAL + 1,
                env=_ONE_THREAD,
            )
            stack.callback(cluster.close)
            client = Client(cluster, set_as_default=False)
            stack.callback(client.close)
        client.run(_set_up_local_worker)
        return client

    @contextmanager
    def _connected(self) -> Iterator[None]:
        """Dask has many errors for a scheduler that is gone, some of them bare exceptions."""
        try:
            yield
        except Exception as error:
            if self.client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise ConnectionError(
                f"{self.name} has stopped. Finished work is kept; start it again, and repeat the command."
            ) from error

    def preload(self, module: str) -> None:
        """Have the workers import `module`, without waiting for them."""
        with self._connected():
            self.client.run(_import, module, wait=False)

    def size(self) -> int:
        with self._connected():
            return len(self.client.nthreads())

    def submit(self, work: Callable[[], object]) -> Future:
        with self._connected(), dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self.client.submit(_perform, _Task(work), pure=False)

    def _wait_for_a_worker(self) -> None:
        if self.size():
            return
        _log.warning("%s has no workers. Waiting %g seconds for one.", self.name, self.patience_s)
        deadline = time.monotonic() + self.patience_s
        while not self.size():
            if time.monotonic() > deadline:
                raise ConnectionError(f"{self.name} has no workers. Start some with dask worker, and try again.")
            time.sleep(_POLL_S)

    def result(self, future: Future) -> object:
        while True:
            with self._connected():
                try:
                    return future.result(timeout=_POLL_S)
                except KilledWorker:
                    return RuntimeError("Every worker that tried this died, most likely for want of memory.")
                except TimeoutError:
                    pass
            self._wait_for_a_worker()
