"""A batch of files, each of which is finished, kept as it is, or reported, whatever becomes of the others."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pmjump.applications.running.process import FAILURES
from pmjump.applications.running.progress import Progress, part_of
from pmjump.applications.running.workers import Workers, attempt

KEPT = ", kept from an earlier run"


@dataclass(frozen=True)
class Job:
    """`run` writes one file's results, and takes `progress`. One that `has_parts` also takes `workers`, for those."""

    run: Callable[..., None]
    has_parts: bool = False


def _finish(job: Job | str | Exception, **how: Any) -> str | Exception:
    if not isinstance(job, Job):
        return job
    job.run(**how)
    return ""


def run_jobs(
    paths: Mapping[str, Path], prepare: Callable[[str, Path], Job | None], workers: Workers, progress: Progress
) -> Iterator[tuple[str, str | Exception]]:
    """Yield each name with its outcome: an error, `KEPT` where `prepare` gives no job, or "" once its job is done."""

    def prepared(name: str) -> Job | str | Exception:
        try:
            return prepare(name, paths[name]) or KEPT
        except FAILURES as error:
            return error

    # Everything is read once beforehand, so that a bad file is reported at once and not hours later.
    whole = list[str]()
    divided = list[str]()
    for name in paths:
        if isinstance(job := prepared(name), Job):
            (divided if job.has_parts else whole).append(name)
        else:
            yield name, job
    sent = [] if workers.runs_here(len(whole)) else whole
    total = len(whole) + len(divided)
    outcomes = workers.map(_finish, ((prepared(name),) for name in sent), len(sent))
    for done, (name, outcome) in enumerate(zip(sent, outcomes, strict=True), start=1):
        progress(f"{done} of {total}", done / total)
        yield name, outcome
    for done, name in enumerate((whole + divided)[len(sent) :], start=len(sent)):
        how: Any = {"progress": part_of(progress, done, total)} | ({"workers": workers} if name in divided else {})
        yield name, attempt(partial(_finish, **how), prepared(name))
