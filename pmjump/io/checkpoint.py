"""Work in progress on disk, from which a killed run goes on."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pmjump.io.archive import read_archive, write_archive


@dataclass(frozen=True)
class Checkpoint:
    """Named sets of arrays. Each is whole or absent. The folder's name must tell this work from any other."""

    folder: Path

    def part(self, name: str) -> "Checkpoint":
        return Checkpoint(self.folder / name)

    def save(self, name: str, arrays: Mapping[str, Any]) -> None:
        write_archive(self.folder / f"{name}.npz", {}, arrays, compressed=False)

    def holds(self, name: str) -> bool:
        return (self.folder / f"{name}.npz").exists()

    def load(self, name: str) -> dict[str, NDArray]:
        return read_archive(self.folder / f"{name}.npz", "part of an unfinished run", "Delete its folder.")[1]

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
