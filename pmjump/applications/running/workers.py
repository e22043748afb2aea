"""`Workers`: running many tasks on this machine's cores, or on a cluster."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Self, cast

from threadpoolctl import threadpool_limits

from pmjump.applications.running.memory import memory_limit
from pmjump.applications.running.process import FAILURES

if TYPE_CHECKING:
    from distributed import Future

    from pmjump.applications.running.cluster import Cluster

_QUEUED_PER_WORKER = 3
_BYTES_PER_WORKER = 1.5e9

# Models are compiled once in a process and then given new data, so its tasks must take turns.
_one_at_a_time = threading.RLock()


def attempt[T](function: Callable[..., T], *arguments: object) -> T | Exception:
    try:
        # One thread, so that a result does not depend on where it was worked out.
        with _one_at_a_time, threadpool_limits(1, "blas"):
            return function(*arguments)
    except FAILURES as error:
        return error.with_traceback(None)


def _local_count() -> int:
    from dask.system import CPU_COUNT

    return max(1, min(CPU_COUNT, int(memory_limit() / _BYTES_PER_WORKER)))


def _close_quietly(cluster: "Cluster") -> None:
    # If Python exits meanwhile, Dask closes the workers itself and this call fails.
    with suppress(Exception):
        cluster.close()


class Workers:
    """Processes that share images, tiles or pairs between them. Results do not depend on how many there are.

    Use it in a ``with`` block, under ``if __name__ == "__main__":`` in a script. Nothing starts until there are
    several tasks. Local workers listen on the loopback interface only, and each takes only as much of a GPU's memory
    as it needs.

    Parameters
    ----------
    count
        Of local processes; by default one for each core, as far as memory allows.
    scheduler
        The address of a running ``dask scheduler``, to use its workers instead. They need the same version of pmjump,
        and must see the results' folder under the same path.
    patience_s
        How many seconds to wait, and say so, while the scheduler has no workers.
    """

    def __init__(self, count: int | None = None, scheduler: str | None = None, *, patience_s: float = 60) -> None:
        if count is not None and (count < 1 or scheduler):
            raise ValueError("Give either a number of workers, from 1, or a scheduler's address.")
        self.count = count
        self.scheduler = scheduler
        self.patience_s = patience_s
        self._cluster: Cluster | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        cluster = self._cluster
        self._cluster = None
        if cluster is None:
            return
        if kind is KeyboardInterrupt:
            # Workers in mid-task take seconds to stop, and Ctrl-C should not wait for that.
            threading.Thread(target=_close_quietly, args=[cluster], daemon=True).start()
        else:
            cluster.close()

    def rest(self) -> None:
        """Give back the memory of local workers. They start again when there is more to do."""
        if not self.scheduler:
            self.__exit__(None)

    def _started(self) -> "Cluster":
        # Dask takes half a second to import, and one task needs none of it.
        from pmjump.applications.running.cluster import Cluster

        if self._cluster is None:
            self._cluster = Cluster(self.count, self.scheduler, self.patience_s)
        return self._cluster

    def prepare(self, module: str) -> None:
        """Start the workers now, and have them import `module` while this process does the same."""
        if not self.runs_here(2):
            self._started().preload(module)

    def runs_here(self, tasks: int) -> bool:
        """Whether this many tasks would be done in the calling process."""
        if self.scheduler or tasks < 2:
            return not self.scheduler and self._cluster is None
        self.count = self.count or _local_count()
        return self.count == 1

    def map[T](
        self, function: Callable[..., T], tasks: Iterable[Iterable[object]], count: int
    ) -> Iterator[T | Exception]:
        """Yield each task's result in order, or the error that it raised. `count` is about how many there are."""
        if self.runs_here(count) or not count:
            yield from (attempt(function, *arguments) for arguments in tasks)
            return
        cluster = self._started()
        queue: deque[Future] = deque()
        for arguments in tasks:
            queue.append(cluster.submit(partial(attempt, function, *arguments)))
            while len(queue) > _QUEUED_PER_WORKER * max(1, cluster.size()):
                yield cast("T | Exception", cluster.result(queue.popleft()))
        for future in queue:
            yield cast("T | Exception", cluster.result(future))
