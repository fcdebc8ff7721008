"""The tables of docs/results.md. A benchmark prints its rows, and may record them there."""

import argparse
import itertools
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs" / "results.md"


def parser(description: str) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description.splitlines()[0])
    flags.add_argument("--only", nargs="+", default=[""], help="parts of rows' names")
    flags.add_argument("--record", action="store_true", help=f"write the rows into {PAGE.name}")
    return flags


def is_wanted(name: str, given: argparse.Namespace) -> bool:
    return any(part.lower() in name.lower() for part in given.only)


class Tables:
    """Each follows the line `<!-- name -->`. A row replaces the one with the same first cells."""

    def __init__(self, records: bool) -> None:
        self._records = records
        self._last: str | None = None

    def row(self, table: str, key: list[str], figures: list[str]) -> None:
        start = "".join(f"| {cell} " for cell in key) + "|"
        row = start + "".join(f" {cell} |" if cell else " |" for cell in figures)
        lines = PAGE.read_text(encoding="utf-8").splitlines()
        first = lines.index(f"<!-- {table} -->") + 2
        old = list(itertools.takewhile(bool, lines[first:]))
        if table != self._last:
            print("", *old[:2], sep="\n")
        print(row, flush=True)
        self._last = table
        if self._records:
            new = [row if line.startswith(start) else line for line in old]
            lines[first : first + len(old)] = new if row in new else [*new, row]
            PAGE.write_text("\n".join(lines) + "\n", encoding="utf-8")
