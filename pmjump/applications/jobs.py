"""A batch of files, each of which is finished, kept as it is, or reported, whatever becomes of the others."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pmjump.applications.progress import Progress, part_of
from pmjump.applications.workers import FAILURES, Workers, attempt

KEPT = ", kept from an earlier run"

type Task = tuple[Any, ...]


def run_jobs(
    paths: Mapping[str, Path],
    prepare: Callable[[str, Path], Task | None],
    work: Callable[..., Any],
    workers: Workers,
    progress: Progress,
    is_shared: Callable[[Task], bool] = lambda task: False,
) -> Iterator[tuple[str, Any]]:
    """Yield each name with its outcome: an error, `KEPT` where `prepare` gives no task, or the result of `work`.

    A task that `is_shared` is run here, after the others, and shares its own parts between the `workers`.
    """

    def prepared(name: str) -> Any:
        try:
            return prepare(name, paths[name]) or KEPT
        except FAILURES as error:
            return error

    # Everything is read once beforehand, so that a bad file is reported at once and not hours later.
    small, large = list[str](), list[str]()
    for name in paths:
        if isinstance(task := prepared(name), tuple):
            (large if is_shared(task) else small).append(name)
        else:
            yield name, task
    here, sent = small + large if workers.runs_here(len(small)) else large, deque[str]()
    total, early = len(small) + len(large), list[tuple[str, Any]]()

    def tasks() -> Iterator[Task]:
        for name in small[: total - len(here)]:
            if isinstance(task := prepared(name), tuple):
                sent.append(name)
                yield task
            else:
                early.append((name, task))

    for done, outcome in enumerate(workers.map(work, tasks(), total - len(here)), start=1):
        progress(f"{done} of {total}", done / total)
        yield sent.popleft(), outcome
    yield from early
    for done, name in enumerate(here, start=total - len(here)):
        how = {"progress": part_of(progress, done, total)} | ({"workers": workers} if name in large else {})
        yield name, attempt(partial(work, **how), task) if isinstance(task := prepared(name), tuple) else task
