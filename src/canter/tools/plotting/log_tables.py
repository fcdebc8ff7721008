"""progress.csv and monitor.csv, as Canter and Stable-Baselines3 write them."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.leaf import Array

_FLAGS = {"": "nan", "none": "nan", "true": "1", "false": "0"}


class Table:
    """One file. Another process may be writing it, and a spreadsheet may have saved it."""

    def __init__(self, path: Path, needed: tuple[str, ...]) -> None:
        self.path = path
        self.about: dict[str, Any] = {}  # a monitor's first line
        try:
            text = path.read_bytes().decode("utf-8-sig", errors="replace")
            rows = [x for x in csv.reader(io.StringIO(text, newline="")) if "".join(x).strip()]
            unfinished = rows.pop() if rows and not text.endswith(("\n", "\r")) else []
            if rows and rows[0][0].startswith("#"):  # a spreadsheet splits it into cells
                self.about = dict(json.loads(",".join(rows.pop(0))[1:].rstrip(",")))
            if rows and unfinished:
                rows.append(unfinished[:-1])  # its last cell may be half written
        except (OSError, csv.Error, ValueError, TypeError) as error:
            raise CanterError(
                f"Cannot read {path}: {error}. Give the log as it was written, or as CSV in UTF-8."
            ) from None
        header, *self._rows = rows or [list(needed)]
        self.columns = [as_written(name.strip()) for name in header]
        if not set(needed) <= set(self.columns):
            raise CanterError(
                f"{path} has the header {','.join(header)!r:.80}, without {', '.join(needed)}. "
                "Give the log as it was written, or as CSV in UTF-8 with commas between its cells."
            )
        if max(map(len, self._rows), default=0) > len(header):
            raise CanterError(
                f"{path} has a row longer than its header: {max(self._rows, key=len)!r:.80}. "
                "Mend that row; a decimal number needs a point, not a comma."
            )

    def __len__(self) -> int:
        return len(self._rows)

    def texts(self, column: str) -> list[str]:
        """Empty where a row or the whole file lacks the column."""
        if column not in self.columns:
            return [""] * len(self)
        index = self.columns.index(column)
        return [row[index] if index < len(row) else "" for row in self._rows]

    def numbers(self, column: str) -> Array:
        """NaN where nothing was logged."""
        cells = self.texts(column)
        try:
            return np.array([_FLAGS.get(cell.lower(), cell) for cell in cells], np.float64)
        except ValueError as error:
            raise CanterError(
                f"The column {column} of {self.path} is not all numbers ({error!s:.100}). Mend "
                "that cell, or plot another column."
            ) from None


def as_written(cell: str) -> str:
    """Without the quote that Canter puts before text that looks like a formula."""
    return re.sub(r"^'(?=[-=+@\t\r])", "", cell)
