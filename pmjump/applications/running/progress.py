"""How long work reports its progress: a callable of the stage's name and the share that is done."""

from collections.abc import Callable

type Progress = Callable[[str, float], object]


def silent(stage: str, share: float) -> None:
    pass


def part_of(progress: Progress, done: int, parts: int) -> Progress:
    """The progress of one of several equal parts."""
    return lambda stage, share: progress(stage, (done + share) / parts)
