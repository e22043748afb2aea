"""CSV tables whose text stays text in a spreadsheet."""

from pathlib import Path

import pandas as pd

from pmjump.io.atomic import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def write_table(path: Path, table: pd.DataFrame) -> None:
    with replacing(path) as partial:
        table.map(as_text).to_csv(partial, index=False, float_format="%.6g")
