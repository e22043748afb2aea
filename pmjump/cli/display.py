"""Progress bars on the terminal, and results as plain lines."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


class ReportedError(RuntimeError):
    """Its causes are printed already."""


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
        self.bars.stop()

    def progress(self, stage: str, share: float) -> None:
        # Short of the total, at which the bar's clock would stop for good.
        self.bars.update(self.task, description=stage, total=1.0, completed=min(share, 0.999))

    def say(self, line: str) -> None:
        print(printable(line), flush=True)

    def report(self, outcomes: Iterable[tuple[str, str | Exception]], out: Path) -> None:
        """Say how each file of a batch went, and raise if any failed."""
        failed = dict[str, Exception]()
        finished = set[str]()
        for name, outcome in outcomes:
            if isinstance(outcome, Exception):
                failed[name] = outcome
                print(printable(f"pmjump: {name}: {outcome}"), file=sys.stderr, flush=True)
            else:
                finished.add(name)
                self.say(f"{name}: {outcome}")
        if finished:
            self.say(f"The results are in {out}")
        if failed:
            raise ReportedError(f"{len(failed)} of {len(failed) + len(finished)} files failed." if finished else "")
