"""Progress bars on the terminal, and results as plain lines."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

if TYPE_CHECKING:
    from pmjump.applications.running.batch import Outcome


class ReportedError(RuntimeError):
    """Its causes are printed already."""


def one_line(error: Exception) -> str:
    message = " ".join(str(error).split())
    return "There is not enough memory." if isinstance(error, MemoryError) and not message else message


def printable(line: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


class Display:
    def __init__(self) -> None:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        console = Console(stderr=True)
        self.bars = Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty())
        self.bars.disable = not console.is_terminal
        self.task = self.bars.add_task("loading, and compiling on first use", total=None)

    def __enter__(self) -> Self:
        self.bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bars.disable:
            self.bars.stop()

    def progress(self, stage: str, share: float) -> None:
        # Short of the total, at which the bar's clock would stop for good.
        self.bars.update(self.task, description=stage, total=1.0, completed=min(share, 0.999))

    def say(self, line: str) -> None:
        print(printable(line), flush=True)

    def report(self, outcomes: Iterable["Outcome"], out: Path) -> None:
        """Say how each file of a batch went, and raise if any failed."""
        finished = 0
        failed = 0
        for outcome in outcomes:
            if outcome.error is None:
                finished += 1
                for line in outcome.lines:
                    self.say(f"{outcome.name}: {line}")
            else:
                failed += 1
                print(printable(f"pmjump: {outcome.name}: {one_line(outcome.error)}"), file=sys.stderr, flush=True)
        if finished:
            self.say(f"The results are in {out}")
        if failed:
            raise ReportedError(f"{failed} of {failed + finished} files failed." if finished else "")
