"""A batch of files, each of which is finished, kept as it is, or reported, whatever becomes of the others."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import pandas as pd

from pmjump import __version__
from pmjump.applications.running.process import FAILURES
from pmjump.applications.running.progress import Progress, part_of, silent
from pmjump.applications.running.workers import Workers, attempt
from pmjump.io.results import Record, ResultFolder
from pmjump.io.shared_table import SharedTable


@dataclass(frozen=True)
class Job:
    """`write` works out one file's results and writes them. If it `has_parts`, it is given workers for those."""

    results: ResultFolder
    write: Callable[[ResultFolder, Progress, Workers | None], object]
    has_parts: bool = False


@dataclass(frozen=True)
class Summary:
    """Of one file's results: what to tell the user, and its rows for each of the tables over all files."""

    lines: Sequence[str]
    rows: Mapping[str, pd.DataFrame] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    name: str
    lines: Sequence[str] = ()
    error: Exception | None = None


class Command(Protocol):
    """What a batch needs to know of an application."""

    @property
    def out(self) -> Path: ...

    @property
    def overwrite(self) -> bool: ...

    @property
    def tables(self) -> Mapping[str, Sequence[str]]:
        """The tables over all files, each with the columns that it must have. The first holds the file's name."""

    def job(self, name: str, path: Path) -> Job:
        """Read and check one file."""

    def summary(self, results: ResultFolder, record: Record) -> Summary: ...


def _finish(job: Job | Exception, progress: Progress = silent, workers: Workers | None = None) -> bool:
    """Whether there was work to do. Another command may have done it since the job was made."""
    if isinstance(job, Exception):
        raise job
    with job.results.claimed():
        if job.results.is_finished():
            return False
        job.results.require_room()
        job.write(job.results, progress, workers)
    return True


class _Batch:
    def __init__(self, command: Command, paths: Mapping[str, Path], tables: Mapping[str, SharedTable]) -> None:
        self.command = command
        self.paths = paths
        self.tables = tables
        self.results = dict[str, ResultFolder]()

    def job(self, name: str) -> Job | Exception:
        """Made afresh each time, so that only a few images are in memory at once."""
        try:
            job = self.command.job(name, self.paths[name])
        except FAILURES as error:
            return error
        self.results[name] = job.results
        return job

    def is_to_do(self, name: str) -> bool:
        if self.results[name].is_finished():
            return False
        self.results[name].require_room()
        for table in self.tables.values():
            table.require_room(name)
        return True

    def outcome(self, name: str, is_new: bool | Exception) -> Outcome:
        if isinstance(is_new, Exception):
            return Outcome(name, error=is_new)
        results = self.results[name]
        if (record := results.record()) is None:
            lost = f"Its results are not in {results.path}. Workers must see that folder under the same path."
            return Outcome(name, error=FileNotFoundError(lost))
        summary = self.command.summary(results, record)
        for table, rows in summary.rows.items():
            self.tables[table].put(name, rows)
        headline, *notes = summary.lines
        if not is_new:
            headline += ", kept from an earlier run"
        if not is_new and record.pmjump != __version__:
            headline += f" of pmjump {record.pmjump}; --overwrite works it out again"
        return Outcome(name, [headline, *notes])

    def run(self, workers: Workers, progress: Progress) -> Iterator[Outcome]:
        # Everything is read once beforehand, so that a bad file is reported at once and not hours later.
        whole = list[str]()
        divided = list[str]()
        for name in self.paths:
            job = self.job(name)
            if isinstance(job, Exception):
                yield Outcome(name, error=job)
                continue
            try:
                is_to_do = self.is_to_do(name)
            except FAILURES as error:
                yield Outcome(name, error=error)
                continue
            if is_to_do:
                (divided if job.has_parts else whole).append(name)
            else:
                yield self.outcome(name, is_new=False)
        sent = [] if workers.runs_here(len(whole)) else whole
        total = len(whole) + len(divided)
        answers = workers.map(_finish, ([self.job(name)] for name in sent), len(sent))
        for done, (name, answer) in enumerate(zip(sent, answers, strict=True), start=1):
            progress(f"{done} of {total}", done / total)
            yield self.outcome(name, answer)
        for done, name in enumerate((whole + divided)[len(sent) :], start=len(sent)):
            helpers = workers if name in divided else None
            yield self.outcome(name, attempt(_finish, self.job(name), part_of(progress, done, total), helpers))


@contextmanager
def shared_tables(
    out: Path, columns: Mapping[str, Sequence[str]], overwrite: bool = False
) -> Iterator[dict[str, SharedTable]]:
    if out.is_file():
        raise NotADirectoryError(f"{out} is a file. Name a folder for the results.")
    with ExitStack() as stack:
        yield {name: stack.enter_context(SharedTable(out / name, columns[name], overwrite)) for name in columns}


def run_batch(
    command: Command, paths: Mapping[str, Path], workers: Workers, progress: Progress = silent
) -> Iterator[Outcome]:
    """Yield how each of the named files went, as soon as that is known."""
    with shared_tables(command.out, command.tables, command.overwrite) as tables:
        yield from _Batch(command, paths, tables).run(workers, progress)
