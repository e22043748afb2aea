"""A folder that holds the results of one run, with a record of what made them."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import numpy as np

from pmjump import __version__
from pmjump.io.archive import FORMAT_VERSION
from pmjump.io.atomic import replacing
from pmjump.io.checkpoint import Checkpoint

RECORD, UNFINISHED = "record.json", ".unfinished"


def digest_of_arrays(arrays: Iterable[Any]) -> str:
    digest = sha256()
    for array in arrays:
        digest.update(str(np.shape(array)).encode())
        # Row by row, so that a memory map is never copied whole.
        for part in () if array is None else array if np.ndim(array) > 1 else [array]:
            digest.update(np.ascontiguousarray(part).tobytes())
    return digest.hexdigest()[:32]


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()[:32]


@dataclass(frozen=True)
class RunFolder:
    """`stems` are the names, up to the first dot, of the files that such a run may write."""

    path: Path
    stems: tuple[str, ...]
    overwrite: bool = False

    def _record(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / RECORD).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def _present(self) -> list[Path]:
        listed = self.path.iterdir() if self.path.is_dir() else ()
        return sorted(path for path in listed if path.name.lower().partition(".")[0] in (*self.stems, "record"))

    def finished(self, input_digest: str, settings: Mapping[str, Any]) -> dict[str, Any] | None:
        """The record, if the folder holds the whole, untouched results of this input and these settings."""
        record = self._record()
        is_same = [record.get(key) for key in ("pmjump", "input", "settings")] == [__version__, input_digest, settings]
        files = {self.path / name: digest for name, digest in record.get("files", {}).items()}
        return (
            record
            if is_same and all(path.is_file() and digest_of_file(path) == d for path, d in files.items())
            else None
        )

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.path / UNFINISHED)

    def require_room(self, input_digest: str, inputs: Iterable[Path]) -> None:
        """Refuse to replace an input, or anything but the untouched results of this same input."""
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file. Name a folder for the results.")
        record, sources = self._record(), {path.resolve() for path in inputs}
        known = {*record.get("files", {}).values(), *record.get("replaced", ())}
        for path in self._present():
            if path.resolve() in sources:
                raise FileExistsError(f"{path} is an input, and has the name of a result. Choose another folder.")
            is_untouched = path.name == RECORD or digest_of_file(path) in known
            if not (self.overwrite or (is_untouched and record.get("input") == input_digest)):
                raise FileExistsError(
                    f"{path} would be replaced, and it is not an unedited result for this input. "
                    "Choose another folder, or pass --overwrite."
                )

    @contextmanager
    def writing(self, input_digest: str, settings: Mapping[str, Any], **more: Any) -> Iterator[Callable[[str], Path]]:
        """Yield a function from a file's name to where to write it. Earlier results stay until all are complete."""
        earlier, files = self._record().get("files", {}), dict[str, Path]()
        with ExitStack() as stack:
            yield lambda name: files.setdefault(name, stack.enter_context(replacing(self.path / name)))
            record = {
                "pmjump_format": FORMAT_VERSION,
                "pmjump": __version__,
                "input": input_digest,
                "settings": settings,
            }
            record |= {**more, "files": {name: digest_of_file(path) for name, path in files.items()}}
            # The record takes its place first and knows the old files too, so a kill in between leaves none unknown.
            record["replaced"] = [digest_of_file(path) for path in self._present() if path.name != RECORD]
            stack.enter_context(replacing(self.path / RECORD)).write_text(json.dumps(record, indent=1))
        for path in self._present():
            if path.name in earlier and path.name not in files:
                path.unlink()
        self.checkpoint().clear()
