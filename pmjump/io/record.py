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
from pmjump.io.formats import split_name

_RECORD = "record.json"
UNFINISHED = ".unfinished"


def digest_of_arrays(arrays: Iterable[Any]) -> str:
    digest = sha256()
    for array in arrays:
        digest.update(str(np.shape(array)).encode())
        # Row by row, so that a memory map is never copied whole.
        for part in () if array is None else array if np.ndim(array) > 1 else [array]:
            digest.update(np.ascontiguousarray(part).tobytes())
    return digest.hexdigest()[:32]


def checkpoint_for(folder: str | Path | None, *inputs: Any) -> Checkpoint | None:
    """The part of a user's checkpoint folder that belongs to the work on these arrays and settings."""
    return Checkpoint(Path(folder, digest_of_arrays(inputs))) if folder else None


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()[:32]


@dataclass(frozen=True)
class RunFolder:
    """`stems` are the names, without suffix, of the files that such a run may write. All have `prefix` before them."""

    path: Path
    stems: tuple[str, ...]
    overwrite: bool = False
    prefix: str = ""

    def file(self, name: str) -> Path:
        return self.path / f"{self.prefix}{name}"

    def record(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.file(_RECORD).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def _results(self) -> list[Path]:
        stems = {f"{self.prefix}{stem}".lower() for stem in self.stems}
        listed = self.path.iterdir() if self.path.is_dir() else ()
        return sorted(path for path in listed if split_name(path)[0].lower() in stems)

    def is_finished(self, input_digest: str, settings: Mapping[str, Any]) -> bool:
        """Whether the folder holds the whole, untouched results of this input and these settings."""
        record = self.record()
        is_same = [record.get(key) for key in ("pmjump", "input", "settings")] == [__version__, input_digest, settings]
        files = {self.path / name: digest for name, digest in record.get("files", {}).items()}
        return is_same and all(path.is_file() and digest_of_file(path) == digest for path, digest in files.items())

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.path / f"{UNFINISHED}-{self.prefix}".rstrip("-"))

    def require_room(self, input_digest: str, inputs: Iterable[Path]) -> None:
        """Refuse to replace an input, or anything but the untouched results of this same input."""
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file. Name a folder for the results.")
        record = self.record()
        sources = {path.resolve() for path in inputs}
        own = self.file(_RECORD)
        known = {*record.get("files", {}).values(), *record.get("replaced", ())}
        for path in [*self._results(), *([own] if own.exists() else [])]:
            if path.resolve() in sources:
                raise FileExistsError(f"{path} is an input, and has the name of a result. Choose another folder.")
            is_untouched = path == own or digest_of_file(path) in known
            if not (self.overwrite or (is_untouched and record.get("input") == input_digest)):
                raise FileExistsError(
                    f"{path} would be replaced, and it is not an unedited result for this input. "
                    "Choose another folder, or pass --overwrite."
                )

    @contextmanager
    def writing(self, input_digest: str, settings: Mapping[str, Any], **more: Any) -> Iterator[Callable[[str], Path]]:
        """Yield a function from a file's name to where to write it. Earlier results stay until all are complete."""
        earlier = self.record().get("files", {})
        files = dict[str, Path]()
        with ExitStack() as stack:
            yield lambda name: files.setdefault(self.prefix + name, stack.enter_context(replacing(self.file(name))))
            record = {"pmjump_format": FORMAT_VERSION, "pmjump": __version__, "input": input_digest}
            record |= {"settings": settings, **more, "files": {name: digest_of_file(x) for name, x in files.items()}}
            # The record takes its place first and knows the old files too, so a kill in between leaves none unknown.
            record["replaced"] = list(map(digest_of_file, self._results()))
            stack.enter_context(replacing(self.file(_RECORD))).write_text(json.dumps(record, indent=1))
        for path in self._results():
            if path.name in earlier and path.name not in files:
                path.unlink()
        self.checkpoint().clear()
