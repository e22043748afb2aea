"""Reading a CSV table as people and spreadsheets save it, and writing it back in the same style."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import charset_normalizer
import pandas as pd

from pmjump.io.atomic import replacing

_SEPARATORS = ",;\t| "
_COMMA_DECIMAL = re.compile(r"[+-]?\d+,\d+(e[+-]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?\d{1,3}(?P<mark>[ ,.])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+|(?<= \d{3}))")
_POINT_DECIMAL = re.compile(r"[+-]?\d+\.\d+(e[+-]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Style:
    """`above` is the rows over the headings, such as a title."""

    separator: str = ","
    above: Sequence[Sequence[str]] = field(default_factory=list)
    has_decimal_commas: bool = False
    encoding: str = "utf-8"

    def spelt(self, number: str) -> str:
        """A cell with this style's decimal mark."""
        return number.replace(".", ",") if self.has_decimal_commas and _POINT_DECIMAL.fullmatch(number) else number


@dataclass(frozen=True)
class Sheet:
    """`cells` holds text, under the headings as they are spelt. Its index is the line of each row, from 1."""

    cells: pd.DataFrame
    style: Style


def plain(text: str) -> str:
    """A heading or a word, whatever its case, spacing, quotes and form of accents."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).strip("'\"").casefold()


def number_in(text: str) -> float | None:
    """With a decimal point or comma. Thousands may be parted by spaces, or by the one mark if the other follows."""
    digits = plain(text).replace("\N{MINUS SIGN}", "-")
    if grouped := _GROUPED.fullmatch(digits):
        digits = digits.replace(grouped["mark"], "")
    with suppress(ValueError):
        return float(digits.replace(",", "."))
    return None


def _rows(text: str, separator: str) -> dict[int, list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return dict(enumerate(reader, start=1))


def read_sheet(path: Path, are_headings: Callable[[set[str]], bool], wanted: str) -> Sheet:
    """The table under the first row whose `plain` cells `are_headings`. `wanted` ends each error's message."""
    decoded = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if decoded is None:
        raise ValueError(f"{path} is not text in UTF-8. {wanted}")
    text = str(decoded)
    for separator in _SEPARATORS:
        try:
            rows = _rows(text, separator)
        except csv.Error as error:
            raise ValueError(f"{path} cannot be read as a table: {error}. {wanted}") from error
        first = next((line for line, row in rows.items() if are_headings(set(map(plain, row)))), None)
        if first is not None:
            break
    else:
        raise ValueError(f"{path} has no row with the headings that are needed. {wanted}")
    headings = rows[first]
    body = {line: row for line, row in rows.items() if line > first and any(map(str.strip, row))}
    for line, row in body.items():
        if any(map(str.strip, row[len(headings) :])):
            raise ValueError(f"Line {line} of {path} has more cells than there are headings. {wanted}")
    padded = [(row + [""] * len(headings))[: len(headings)] for row in body.values()]
    style = Style(
        separator,
        above=[row for line, row in rows.items() if line < first],
        has_decimal_commas=separator != "," and any(_COMMA_DECIMAL.fullmatch(cell) for row in padded for cell in row),
        # Spreadsheets read UTF-8 as such only after its mark.
        encoding="utf-8" if decoded.encoding == "utf_8" and not decoded.bom else "utf-8-sig",
    )
    return Sheet(pd.DataFrame(padded, index=list(body), columns=headings, dtype=str), style)


def write_sheet(path: Path, sheet: Sheet) -> None:
    style = sheet.style
    with replacing(path) as partial, partial.open("w", encoding=style.encoding, newline="") as file:
        writer = csv.writer(file, delimiter=style.separator, lineterminator="\n")
        writer.writerows([*style.above, list(sheet.cells.columns), *sheet.cells.fillna("").to_numpy().tolist()])
