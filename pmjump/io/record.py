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

RECORD = "record.json"


def digest_of_arrays(arrays: Iterable[Any]) -> str:
    digest = sha256()
    for array in arrays:
        digest.update(str(np.shape(array)).encode())
        digest.update(b"" if array is None else np.ascontiguousarray(array).tobytes())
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

    def require_room(self, input_digest: str, inputs: Iterable[Path]) -> None:
        """Refuse to replace an input, or anything but the untouched results of this same input."""
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file. Name a folder for the results.")
        record, sources = self._record(), {path.resolve() for path in inputs}
        for path in self._present():
            if path.resolve() in sources:
                raise FileExistsError(f"{path} is an input, and has the name of a result. Choose another folder.")
            is_untouched = path.name == RECORD or record.get("files", {}).get(path.name) == digest_of_file(path)
            if not (self.overwrite or (is_untouched and record.get("input") == input_digest)):
                raise FileExistsError(
                    f"{path} would be replaced, and it is not an unedited result for this input. "
                    "Choose another folder, or pass --overwrite."
                )

    @contextmanager
    def writing(self, input_digest: str, settings: Mapping[str, Any]) -> Iterator[Callable[[str], Path]]:
        """Yield a function from a file's name to where to write it. Earlier results stay until all are complete."""
        earlier, files = self._record().get("files", {}), dict[str, Path]()
        with ExitStack() as stack:
            record = stack.enter_context(replacing(self.path / RECORD))
            yield lambda name: files.setdefault(name, stack.enter_context(replacing(self.path / name)))
            about = {"pmjump_format": FORMAT_VERSION, "pmjump": __version__, "input": input_digest}
            digests = {name: digest_of_file(path) for name, path in files.items()}
            record.write_text(json.dumps(about | {"settings": settings, "files": digests}, indent=1))
        for path in self._present():
            if path.name in earlier and path.name not in files:
                path.unlink()
