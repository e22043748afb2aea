"""CSV tables whose text stays text in a spreadsheet."""

import os
import time
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from tempfile import gettempdir
from typing import Self

import pandas as pd
from filelock import FileLock

from pmjump.io.atomic import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# A shared table is written whole, so a long one is written less often.
_SHARE_OF_TIME = 0.02


def as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def _cell(value: object) -> object:
    return ("" if pd.isna(value) else f"{value:.6g}") if isinstance(value, float) else as_text(value)


def _write_cells(path: Path, cells: pd.DataFrame) -> None:
    with replacing(path) as partial:
        cells.to_csv(partial, index=False)


def write_table(path: Path, table: pd.DataFrame) -> None:
    _write_cells(path, table.map(_cell))


def _read_cells(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False, index_col=False, on_bad_lines="error")


def require_columns(path: Path, columns: Sequence[str]) -> None:
    """Refuse a table at `path` that rows with these columns could not be added to."""
    try:
        if not path.exists() or set(columns) <= set(_read_cells(path).columns):
            return
    except ValueError:
        pass
    raise ValueError(
        f"{path} is not a comma-separated UTF-8 table with the columns {', '.join(columns)}, so results cannot "
        "be added to it. Move it away, or choose another folder."
    )


class SharedTable:
    """A table over many inputs, each with the rows in which `key` is its name. Use it in a ``with`` block."""

    def __init__(self, path: Path, key: str) -> None:
        self.path, self.key, self.pending, self.due = path, key, dict[str, pd.DataFrame](), 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._write()

    def put(self, name: str, rows: pd.DataFrame) -> None:
        """Put `rows` in place of that name's, and leave the other rows as they are."""
        self.pending[name] = rows.assign(**{self.key: name})[[self.key, *rows.columns]].map(_cell).astype(str)
        if time.monotonic() >= self.due:
            self._write()

    def _write(self) -> None:
        if not self.pending:
            return
        start, lock = time.monotonic(), f"pmjump-{sha256(os.fsencode(self.path.resolve())).hexdigest()[:16]}.lock"
        with FileLock(Path(gettempdir()) / lock):
            parts = list(self.pending.values())
            if self.path.exists():
                earlier = _read_cells(self.path)
                parts.insert(0, earlier[~earlier[self.key].isin(list(map(as_text, self.pending)))])
            _write_cells(self.path, pd.concat(parts))
        self.pending.clear()
        self.due = start + (time.monotonic() - start) / _SHARE_OF_TIME
