"""A store's rows as pieces that are written once each, and dropped when all theirs are evicted."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from canter.leaf import Array
from canter.replay.store import Store

_LARGEST = 16_000_000  # bytes
_SMALLEST = 64_000  # a smaller last piece is written again with the new rows, so that files are few
_LEAST_PIECES = 16  # in a full ring: the oldest is partly evicted, and so partly wasted


class Piece(NamedTuple):
    number: int
    first: Array  # [lane]: ids
    end: Array  # [lane]: the ids after the last

    def ids(self) -> Array:
        return spans(self.first, self.end)


def spans(first: Array, end: Array) -> Array:
    """The ids from `first` up to `end` [lane], lane after lane."""
    return np.concatenate([np.arange(a, b, len(first)) for a, b in zip(first, end, strict=True)])


def held(store: Store) -> tuple[Array, Array]:
    """The ids [lane] of the oldest rows, and of those after the newest."""
    oldest = store.oldest(np.arange(store.lanes))
    return np.maximum(oldest, np.arange(store.lanes)), oldest + store.size


class Pieces:
    """Only the row at a lane's cursor is ever written again, so a new piece starts with it."""

    def __init__(self, store: Store, beside: dict[str, Array]) -> None:
        """`beside` has more arrays with a value for each row, which never changes."""
        self._store, self._beside = store, beside
        self.listed: list[Piece] = []
        self._cursor = np.arange(store.lanes)
        self._numbers = 0

    def new(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """The number and the columns of each piece that brings `listed` up to date."""
        store, lanes = self._store, self._store.lanes
        oldest, end = held(store)
        first, row_bytes = self._cursor, store.nbytes / store.size
        if self.listed and len(self.listed[-1].ids()) * row_bytes < _SMALLEST:
            first = np.minimum(first, self.listed.pop().first)
        self.listed = [piece for piece in self.listed if (piece.end > oldest).any()]
        first, self._cursor = np.maximum(first, oldest), store.cursor.copy()
        size = min(max(store.nbytes / _LEAST_PIECES, 2 * _SMALLEST), _LARGEST)
        stride = max(int(size / row_bytes / lanes), 1) * lanes
        while (first < end).any():
            piece = Piece(self._numbers, first, np.minimum(first + stride, end))
            self._numbers, first = self._numbers + 1, piece.end
            self.listed.append(piece)
            rows = piece.ids() % store.size
            columns = {name: column[rows] for name, column in self._columns().items()}
            yield piece.number, columns | {"carry": store.carry_after(self._with_carry(rows))}

    def state(self) -> dict[str, Any]:
        store = self._store
        oldest, end = held(store)
        return {"cursor": store.cursor, "oldest": oldest, "end": end, "pieces": self.listed}

    def restore(self, state: dict[str, Any]) -> None:
        """Then `fill` each piece that is `listed`. The store may be larger than it was."""
        store = self._store
        self._oldest = state["oldest"]
        if ((state["end"] - self._oldest) > store.size).any():
            raise ValueError("it has more rows than the replay")
        self.listed = [Piece(int(number), *ids) for number, *ids in state["pieces"]]
        self._numbers = 1 + max((piece.number for piece in self.listed), default=-1)
        self._cursor[:] = store.cursor[:] = state["cursor"]
        store.note_used()

    def fill(self, piece: Piece, columns: dict[str, Any]) -> None:
        store = self._store
        if abs(piece.end - piece.first).sum() != store.lanes * len(columns["is_step"]):
            raise ValueError("it does not hold the rows that the checkpoint lists")
        ids = piece.ids()
        is_held = ids >= self._oldest[ids % store.lanes]
        rows, kept = ids % store.size, ... if is_held.all() else is_held
        if f"observation.{len(store.observation) - 1}" in columns:
            store.write_every_column()
        for name, column in self._columns().items():
            if name in columns or not name.startswith("observation"):  # a mask's may come later
                column[rows[kept]] = columns[name][kept]
        if store.carry.size:
            has_carry = store.keeps_carry(rows)
            store.set_carry(rows[has_carry & is_held], columns["carry"][is_held[has_carry]])

    def _columns(self) -> dict[str, Array]:
        return self._store.columns() | self._beside

    def _with_carry(self, rows: Array) -> Array:
        return rows[self._store.keeps_carry(rows)] if self._store.carry.size else rows[:0]
