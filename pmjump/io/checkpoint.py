"""Work in progress on disk, from which a killed run goes on."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import ArrayLike, NDArray

from pmjump.io.archive import CHECKPOINT_FORMAT, read_archive, write_archive
from pmjump.io.digests import digest_of_arrays

# How the name of a command's folder for work in progress begins.
UNFINISHED = ".unfinished"


@dataclass(frozen=True)
class Checkpoint:
    """Named sets of arrays. Each is whole or absent. The folder's name must tell this work from any other."""

    folder: Path

    def part(self, name: str) -> "Checkpoint":
        return Checkpoint(self.folder / name)

    def save(self, name: str, arrays: Mapping[str, ArrayLike]) -> None:
        write_archive(self.folder / f"{name}.npz", {"pmjump_format": CHECKPOINT_FORMAT}, arrays, compressed=False)

    def holds(self, name: str) -> bool:
        return (self.folder / f"{name}.npz").exists()

    def load(self, name: str) -> dict[str, NDArray]:
        return read_archive(self.folder / f"{name}.npz", "part of an unfinished run", "Delete its folder.")[1]

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def checkpoint_for(folder: str | Path | None, *inputs: ArrayLike | None) -> Checkpoint | None:
    """The part of a user's checkpoint folder that belongs to the work on these arrays and settings."""
    return Checkpoint(Path(folder, digest_of_arrays(inputs))) if folder else None
