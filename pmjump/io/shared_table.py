"""A table over many inputs, to which runs add their rows and users their edits."""

import json
import os
import shutil
import time
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from itertools import count
from pathlib import Path
from tempfile import gettempdir
from typing import Self

import pandas as pd
from filelock import FileLock

from pmjump.io.atomic import replacing
from pmjump.io.tables import as_text, cell, read_cells, write_cells

# The table is written whole, so a long one is written less often.
_SHARE_OF_TIME = 0.02


def _plain(text: str) -> str:
    with suppress(ValueError):
        return f"{float(text):.6g}"
    return text.lower()


def _digest(rows: pd.DataFrame) -> str:
    """The same after a spreadsheet has sorted the rows, or spelt their numbers in its own way."""
    lines = (sorted((name, _plain(text)) for name, text in row.items() if text) for row in rows.to_dict("records"))
    return sha256(repr(sorted(lines)).encode()).hexdigest()[:16]


class SharedTable:
    """Each input has the rows in which `key` is its name. Use it in a ``with`` block.

    A hidden file beside it holds digests of the rows as they were written, which tell a user's edits from those.
    """

    def __init__(self, path: Path, key: str, overwrite: bool = False) -> None:
        self.path = path
        self.key = key
        self.overwrite = overwrite
        self.ledger = path.with_name(f".{path.name}.json")
        self.pending = dict[str, pd.DataFrame]()
        self.due = 0.0
        self.is_copied = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._write()

    def _written(self) -> dict[str, list[str]]:
        with suppress(OSError, ValueError):
            return json.loads(self.ledger.read_bytes())
        return {}

    def _digests(self, cells: pd.DataFrame) -> dict[str, str]:
        return {str(name): _digest(rows) for name, rows in cells.groupby(self.key)}

    @cached_property
    def _edited(self) -> set[object]:
        if self.overwrite or not (written := self._written()) or not self.path.exists():
            return set()
        digests = self._digests(read_cells(self.path))
        return {name for name, digest in digests.items() if digest not in written.get(name, [digest])}

    def require_room(self, name: str) -> None:
        if as_text(name) in self._edited:
            raise FileExistsError(
                f"The rows of {name} in {self.path} were edited, and would be replaced. "
                "Choose another folder, or pass --overwrite."
            )

    def put(self, name: str, rows: pd.DataFrame) -> None:
        """Put `rows` in place of that name's, unless those were edited, and leave the other rows as they are."""
        if as_text(name) not in self._edited:
            cells = rows.assign(**{self.key: name})[[self.key, *rows.columns]].map(cell).astype(str)
            self.pending[str(as_text(name))] = cells
        if time.monotonic() >= self.due:
            self._write()

    def _write(self) -> None:
        if not self.pending:
            return
        start = time.monotonic()
        lock = f"pmjump-{sha256(os.fsencode(self.path.resolve())).hexdigest()[:16]}.lock"
        with FileLock(Path(gettempdir()) / lock):
            parts = list(self.pending.values())
            written = self._written()
            old = {}
            new = {name: _digest(rows) for name, rows in self.pending.items()}
            if self.path.exists():
                earlier = read_cells(self.path)
                is_replaced = earlier[self.key].isin(list(self.pending))
                parts = [earlier[~is_replaced], *parts]
                old = self._digests(earlier[is_replaced])
            if not self.overwrite and any(old[name] not in (new[name], *written.get(name, ())) for name in old):
                self._keep_a_copy()
            # The ledger comes first and knows the old rows too, so a kill in between leaves none unknown.
            written |= {name: [digest, *set(written.get(name, ())) & {old.get(name)}] for name, digest in new.items()}
            with replacing(self.ledger) as partial:
                partial.write_text(json.dumps(written))
            write_cells(self.path, pd.concat(parts))
        self.pending.clear()
        self.due = start + (time.monotonic() - start) / _SHARE_OF_TIME

    def _keep_a_copy(self) -> None:
        """Before replacing rows that may have been edited: during this run, or with no ledger to say."""
        if not self.is_copied:
            copies = (self.path.with_stem(f"{self.path.stem}-earlier-{number}") for number in count(1))
            shutil.copy(self.path, next(copy for copy in copies if not copy.exists()))
        self.is_copied = True
