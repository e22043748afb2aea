"""Tables of landmarks."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

AXES = {2: ("row", "column"), 3: ("i", "j", "k")}
_HEADINGS = {2: (AXES[2], ("row", "col"), ("i", "j"), ("y", "x")), 3: (AXES[3],)}


def read_landmarks(path: Path, ndim: int) -> NDArray:
    """Array indices from 0, as (points, axes), from the columns that `AXES` names, or from `y` and `x` in 2-D."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    wanted = f"It must be a CSV table in UTF-8 with the columns {', '.join(AXES[ndim])}."
    try:
        table = pd.read_csv(path, sep=None, engine="python", dtype=str, encoding="utf-8-sig", encoding_errors="replace")
    except Exception as error:
        raise ValueError(f"{path} cannot be read. {wanted}") from error
    table = table.rename(columns=lambda name: str(name).strip().lower())
    columns = next((list(names) for names in _HEADINGS[ndim] if set(names) <= set(table.columns)), None)
    if columns is None or not isinstance(table.index, pd.RangeIndex):
        raise ValueError(f"{path} has the headings {list(table.columns)}, or rows longer than those. {wanted}")
    cells = table.dropna(how="all")[columns]
    points = cells.apply(lambda column: pd.to_numeric(column.str.replace(",", "."), errors="coerce")).to_numpy(float)
    if points.shape[1:] != (ndim,) or not len(points):
        raise ValueError(f"{path} lists no landmarks, or has a heading twice. {wanted}")
    if not (is_number := np.isfinite(points).all(axis=1)).all():
        raise ValueError(f"{path} has the landmark {cells[~is_number].iloc[0].tolist()}, which is not {ndim} numbers.")
    return points
