"""CSV tables whose text stays text in a spreadsheet."""

import os
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from tempfile import gettempdir

import pandas as pd
from filelock import FileLock

from pmjump.io.atomic import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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


def replace_rows(path: Path, key: str, value: str, rows: pd.DataFrame) -> None:
    """Put `rows` in place of those whose `key` is `value`, and leave the other rows as they are."""
    cells = rows.assign(**{key: value})[[key, *rows.columns]].map(_cell).astype(str)
    with FileLock(Path(gettempdir()) / f"pmjump-{sha256(os.fsencode(path.resolve())).hexdigest()[:16]}.lock"):
        if path.exists():
            earlier = _read_cells(path)
            cells = pd.concat([earlier[earlier[key] != as_text(value)], cells])
        _write_cells(path, cells)
