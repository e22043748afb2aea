"""Tables of landmarks."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmjump.io.sheets import number_in, plain, read_sheet
from pmjump.io.tables import write_table

AXES = {2: ("row", "column"), 3: ("i", "j", "k")}
_HEADINGS = {2: (AXES[2], ("row", "col"), ("i", "j"), ("y", "x")), 3: (AXES[3],)}
_THIRD_AXIS = ("k", "z")
_UNITS = ("px", "pixel", "pixels", "voxel", "voxels", "index")
_NAME_HEADINGS = ("name", "landmark", "label", "point", "id")
# What spreadsheets call a row of sums or means, in a few languages. No landmark is called so.
_SUMMARIES = {
    *("total", "totals", "grand total", "subtotal", "sum", "mean", "average", "avg"),
    *("summe", "gesamt", "mittelwert", "somme", "moyenne", "totale", "totaal", "suma", "promedio"),
}
# These might be names, such as Max for the maxilla, so such a row is left out only if it holds that statistic.
_STATISTICS: dict[str, Callable[..., NDArray]] = {
    **dict.fromkeys(("min", "minimum"), np.min),
    **dict.fromkeys(("max", "maximum"), np.max),
    **dict.fromkeys(("sd", "std", "stdev", "standard deviation"), lambda points, axis: points.std(axis, ddof=1)),
    **dict.fromkeys(("n", "count"), lambda points, axis: np.full(points.shape[1], len(points))),
    "median": np.median,
}


@dataclass(frozen=True)
class Landmarks:
    """`points` is (points, axes), in array indices from 0."""

    points: NDArray
    names: list[str] | None = None

    def in_order_of(self, template: "Landmarks") -> "Landmarks":
        """A patient's points, paired with the template's by name where both have the same names, or else by line."""
        if self.names is None or template.names is None:
            return self
        own = list(map(plain, self.names))
        wanted = list(map(plain, template.names))
        if own == wanted or not set(own) & set(wanted):
            return self
        if unpaired := [name for name in own + wanted if own.count(name) != 1 or wanted.count(name) != 1]:
            raise ValueError(
                f"The landmark {unpaired[0]!r} is not named once for the template and once for the patient. "
                "Give both tables the same names."
            )
        return Landmarks(self.points[[own.index(name) for name in wanted]], template.names)

    def write(self, path: Path) -> None:
        table = pd.DataFrame(self.points, columns=AXES[self.points.shape[1]])
        write_table(path, table if self.names is None else table.assign(name=self.names)[["name", *table.columns]])


def _words(row: pd.Series) -> set[str]:
    return {plain(cell).rstrip(":.") for cell in row}


def _is_heading(row: pd.Series, axes: list[str]) -> bool:
    """Tables that were joined repeat their headings, and some have a row of units."""
    return all(plain(text).strip("()[]") in (axis, *_UNITS) for axis, text in zip(axes, row, strict=True))


def _without_statistics(cells: pd.DataFrame, axes: list[str]) -> pd.DataFrame:
    """Less the rows that sum up the others, as a spreadsheet or ImageJ's Summarize adds them."""
    cells = cells.loc[[line for line, row in cells.iterrows() if not _words(row) & _SUMMARIES]]
    points = cells[axes].map(number_in).astype(float)
    claims = {line: word for line, row in cells.iterrows() for word in _words(row) & _STATISTICS.keys()}
    others = points.drop(index=list(claims)).to_numpy()
    if len(others) < 2:
        return cells
    # They may have been rounded to whole pixels.
    is_true = {
        line: np.allclose(points.loc[[line]], _STATISTICS[word](others, axis=0), atol=0.5, rtol=0)
        for line, word in claims.items()
    }
    return cells.drop(index=[line for line in claims if is_true[line]])


def _names(others: pd.DataFrame) -> list[str] | None:
    """The column with a heading for names, or else the first of text in which no two cells are alike."""
    columns = [(heading, [cell.strip() for cell in cells]) for heading, cells in others.items()]
    headed = [cells for wanted in _NAME_HEADINGS for heading, cells in columns if heading == wanted and any(cells)]
    of_text = [cells for _, cells in columns if all(cells) and None in map(number_in, cells)]
    distinct = [cells for cells in headed + of_text if len(set(cells)) == len(cells)]
    return next(iter(distinct + headed), None)


def _require_clear_commas(path: Path, numbers: pd.DataFrame) -> None:
    """A comma before three digits may part thousands, unless another number shows that it is the decimal mark."""
    with_comma = [(line, plain(text)) for line, row in numbers.iterrows() for text in row if "," in text]
    if with_comma and all(re.fullmatch(r"[1-9],\d{3}", text) for _, text in with_comma):
        line, text = with_comma[0]
        raise ValueError(
            f"Line {line} of {path} has {text}, where the comma may part thousands or decimals. Retype it."
        )


def read_landmarks(path: Path, ndim: int) -> Landmarks:
    """From the columns that `AXES` names, or from `y` and `x` in 2-D."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    wanted = f"It must be a CSV table with the columns {', '.join(AXES[ndim])}, of array indices from 0."
    sheet = read_sheet(path, lambda row: any(set(names) <= row for names in _HEADINGS[ndim]), wanted)
    cells = sheet.cells.rename(columns=plain)
    headings = list(cells.columns)
    axes = next(list(names) for names in _HEADINGS[ndim] if set(names) <= set(headings))
    if repeated := [axis for axis in axes if headings.count(axis) > 1]:
        raise ValueError(f"{path} has the heading {repeated[0]} twice. {wanted}")
    cells = cells.loc[[line for line, row in cells[axes].iterrows() if not _is_heading(row, axes)]]
    cells = _without_statistics(cells, axes)
    points = cells[axes].map(number_in).to_numpy(float)
    if not len(points):
        raise ValueError(f"{path} lists no landmarks. {wanted}")
    if not (is_point := np.isfinite(points).all(axis=1)).all():
        line = cells.index[np.argmin(is_point)]
        raise ValueError(f"Line {line} of {path} has {cells.loc[line, axes].tolist()}, which is not {ndim} numbers.")
    _require_clear_commas(path, cells[axes])
    for axis in _THIRD_AXIS:
        if ndim == 2 and axis in headings and len(cells[[axis]].drop_duplicates()) > 1:
            raise ValueError(f"{path} has points at several {axis}, but the images are 2-D. List those of one slice.")
    return Landmarks(points, _names(cells.drop(columns=axes)))
