"""A table over many inputs, to which runs add their rows and users their edits."""

import json
import shutil
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Self

import pandas as pd

from pmjump.io.atomic import replacing
from pmjump.io.locks import claimed
from pmjump.io.sheets import Sheet, Style, number_in, plain, read_sheet, write_sheet
from pmjump.io.tables import as_text, cell

# The table is written whole, so a long one is written less often.
_SHARE_OF_TIME = 0.02
_LONGEST_WAIT_S = 600


def _content(text: str) -> str:
    number = number_in(text)
    return text.strip().lower() if number is None else f"{number:.6g}"


def _as_written(cells: pd.Series, written: Collection[str]) -> list[str]:
    """A column of names, each spelt as it was written: a spreadsheet saves 007 as 7."""
    by_text = {plain(name): name for name in written}
    by_number = {number_in(name): name for name in set(written) - set(cells) if number_in(name) is not None}
    return [
        name if name in written else by_text.get(plain(name), by_number.get(number_in(name), name)) for name in cells
    ]


def _digest(rows: pd.DataFrame) -> str:
    """The same after a spreadsheet has sorted the rows, or spelt their numbers in its own way."""
    lines = (
        sorted((plain(name), _content(text)) for name, text in zip(rows.columns, row, strict=True) if text.strip())
        for row in rows.to_numpy()
    )
    return sha256(repr(sorted(lines)).encode()).hexdigest()[:16]


class SharedTable:
    """Each input has the rows whose first of `columns` is its name. Use it in a ``with`` block.

    A hidden file beside it, the ledger, holds digests of the rows as they were written, which tell a user's edits
    from those. A table that is there already must have all of `columns`.
    """

    def __init__(self, path: Path, columns: Sequence[str], overwrite: bool = False) -> None:
        self.path = path
        self.columns = columns
        self.key = columns[0]
        self.overwrite = overwrite
        self.ledger = path.with_name(f".{path.name}.json")
        self.pending = dict[str, pd.DataFrame]()
        self.due = 0.0
        self.is_copied = False
        self.edited = self._edited()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._write()

    def _written(self) -> dict[str, list[str]]:
        with suppress(OSError, ValueError):
            return json.loads(self.ledger.read_bytes())
        return {}

    def _read(self, names: Collection[str]) -> Sheet:
        """With pmjump's headings, and these `names`, spelt as they were written."""
        if not self.path.exists():
            return Sheet(pd.DataFrame(columns=[self.key], dtype=str), Style())
        wanted = (
            f"Results are added to a CSV table with the columns {', '.join(self.columns)}. "
            "Mend it, move it away, or choose another folder."
        )
        sheet = read_sheet(self.path, set(self.columns).issubset, wanted)
        cells = sheet.cells.loc[:, [bool(heading.strip()) or column.any() for heading, column in sheet.cells.items()]]
        own = {*self.columns, *(heading for rows in self.pending.values() for heading in rows.columns)}
        cells = cells.rename(columns=lambda heading: plain(heading) if plain(heading) in own else heading)
        if repeated := list(cells.columns[cells.columns.duplicated()]):
            raise ValueError(f"{self.path} has the heading {repeated[0]!r} twice. {wanted}")
        cells[self.key] = _as_written(cells[self.key], names)
        return replace(sheet, cells=cells)

    def _digests(self, cells: pd.DataFrame) -> dict[str, str]:
        return {str(name): _digest(rows) for name, rows in cells.groupby(self.key)}

    def _edited(self) -> set[str]:
        written = self._written()
        cells = self._read(written).cells
        if self.overwrite:
            return set()
        return {name for name, digest in self._digests(cells).items() if digest not in written.get(name, [digest])}

    def require_room(self, name: str) -> None:
        if as_text(name) in self.edited:
            raise FileExistsError(
                f"The rows of {name} in {self.path} were edited, and would be replaced. "
                "Choose another folder, or pass --overwrite."
            )

    def put(self, name: str, rows: pd.DataFrame) -> None:
        """Put `rows` in place of that name's, unless those were edited, and leave the other rows as they are."""
        if as_text(name) not in self.edited:
            cells = rows.assign(**{self.key: name})[[self.key, *rows.columns]].map(cell).astype(str)
            self.pending[as_text(name)] = cells
        if time.monotonic() >= self.due:
            self._write()

    def _write(self) -> None:
        if not self.pending:
            return
        start = time.monotonic()
        with claimed(self.path, _LONGEST_WAIT_S):
            written = self._written()
            earlier = self._read(written)
            is_replaced = earlier.cells[self.key].isin(list(self.pending))
            old = self._digests(earlier.cells[is_replaced])
            new = {name: _digest(rows) for name, rows in self.pending.items()}
            if not self.overwrite and any(old[name] not in (new[name], *written.get(name, ())) for name in old):
                self._keep_a_copy()
            # The ledger comes first and knows the old rows too, so a kill in between leaves none unknown.
            written |= {name: [digest, *set(written.get(name, ())) & {old.get(name)}] for name, digest in new.items()}
            with replacing(self.ledger) as partial:
                partial.write_text(json.dumps(written))
            added = pd.concat(self.pending.values()).fillna("")
            added = added.map(earlier.style.spelt).assign(**{self.key: added[self.key]})
            write_sheet(self.path, replace(earlier, cells=pd.concat([earlier.cells[~is_replaced], added])))
        self.pending.clear()
        self.due = start + (time.monotonic() - start) / _SHARE_OF_TIME

    def _keep_a_copy(self) -> None:
        """Before replacing rows that may have been edited: during this run, or with no ledger to say."""
        if not self.is_copied:
            copies = (self.path.with_stem(f"{self.path.stem}-earlier-{number}") for number in count(1))
            shutil.copy(self.path, next(copy for copy in copies if not copy.exists()))
        self.is_copied = True
