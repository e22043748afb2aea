"""Writing CSV tables whose text stays text in a spreadsheet."""

from pathlib import Path

import pandas as pd

from pmjump.io.atomic import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(text: str) -> str:
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def cell(value: object) -> object:
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:.6g}"
    return as_text(value) if isinstance(value, str) else value


def write_table(path: Path, table: pd.DataFrame) -> None:
    with replacing(path) as partial:
        table.map(cell).to_csv(partial, index=False)
