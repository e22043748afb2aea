"""CSV tables whose text stays text in a spreadsheet."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from pmjump.io.atomic import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def cell(value: object) -> object:
    return ("" if pd.isna(value) else f"{value:.6g}") if isinstance(value, float) else as_text(value)


def write_cells(path: Path, cells: pd.DataFrame) -> None:
    with replacing(path) as partial:
        cells.to_csv(partial, index=False)


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_cells(path, table.map(cell))


def read_cells(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False, index_col=False, on_bad_lines="error")


def require_columns(path: Path, columns: Sequence[str]) -> None:
    """Refuse a table at `path` that rows with these columns could not be added to."""
    try:
        if not path.exists() or set(columns) <= set(read_cells(path).columns):
            return
    except ValueError:
        pass
    raise ValueError(
        f"{path} is not a comma-separated UTF-8 table with the columns {', '.join(columns)}, so results cannot "
        "be added to it. Move it away, or choose another folder."
    )
