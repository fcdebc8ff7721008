"""A run's log files, which can be taken back to the position that a checkpoint holds."""

import contextlib
import csv
import io
import json
import numbers
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from canter.files import archive, atomic

PROGRESS = "progress.csv"
MONITOR = "monitor.csv"
EVENTS = "events.out.tfevents.*"


class Logs:
    """Every row is on disk as soon as it is written."""

    def __init__(
        self, path: Path, env_name: str, info_keys: Sequence[str], position: dict[str, Any] | None
    ) -> None:
        """Whatever was logged after `position` is dropped, as those steps are taken again."""
        self._path = path
        self._columns: list[str] = []
        self._events: Any = None
        earlier = self._earlier_rows(position["rows"]) if position else []
        with atomic.writing(path):
            self._monitor = (path / MONITOR).open("ab", buffering=0)
            if position and self._monitor.tell():
                self._monitor.truncate(self._whole_lines(position["episode_bytes"]))
            else:
                self._monitor.truncate(0)
                header = json.dumps({"t_start": time.time(), "env_id": env_name})
                columns = csv_bytes([["r", "l", "t", *map(_cell, info_keys)]])
                self._append(f"#{header}\n".encode() + columns)
            self._rewrite(earlier)

    def position(self) -> dict[str, Any]:
        """All before it is then on the disk itself."""
        with atomic.writing(self._path):
            os.fsync(self._monitor.fileno())
            if (self._path / PROGRESS).exists():
                atomic.sync(self._path / PROGRESS)
        size = os.fstat(self._monitor.fileno()).st_size
        return {"rows": self._rows, "episode_bytes": size}

    def write_episode(
        self, reward: float, length: int, seconds: float, info: Sequence[Any]
    ) -> None:
        self._append(csv_bytes([[reward, length, round(seconds, 6), *map(_cell, info)]]))

    def write_row(self, row: dict[str, float], *, replaces_last: bool) -> None:
        named = {_cell(name): value for name, value in row.items()}
        new_columns = [name for name in named if name not in self._columns]
        earlier = (
            self._earlier_rows(self._rows - replaces_last) if new_columns or replaces_last else []
        )
        self._columns += new_columns
        cells = [named.get(name, "") for name in self._columns]
        with atomic.writing(self._path):
            if replaces_last:
                self._rewrite([*earlier, cells])
                return
            if new_columns:
                self._write_table([*earlier, cells])
            else:
                with (self._path / PROGRESS).open("ab") as file:
                    file.write(csv_bytes([cells]))
            self._rows += 1
            self._add_events(cells)

    def close(self) -> None:
        self._monitor.close()
        with contextlib.suppress(OSError):  # each row was flushed, and any failure raised, by then
            self._events.close()

    def _append(self, data: bytes) -> None:
        try:
            while data:  # a disk that fills up takes a part
                data = data[self._monitor.write(data) :]
        except OSError:
            with atomic.writing(self._path / MONITOR):
                raise

    def _whole_lines(self, most: int) -> int:
        """`most`, or less if the file has since been cut short."""
        if self._monitor.tell() >= most:
            return most
        return (self._path / MONITOR).read_bytes().rfind(b"\n") + 1

    def _earlier_rows(self, count: int) -> list[list[Any]]:
        file = self._path / PROGRESS
        if not (count and file.exists()):
            return []
        with archive.reading(file, "log"), file.open(encoding="utf-8-sig", newline="") as opened:
            header, *rows = csv.reader(opened)
            for row in rows[:count]:  # now, while an error can still name the file
                float(row[header.index("time/total_timesteps")])
                [float(cell) for cell in row if cell]
        self._columns = header
        return rows[:count]

    def _rewrite(self, rows: list[list[Any]]) -> None:
        """Make progress.csv and the events hold just these rows."""
        # Its SummaryWriter has a thread, which loses rows at a kill and hangs on a full disk.
        from tensorboardX.event_file_writer import EventsWriter

        self._rows = len(rows)
        if rows:
            self._write_table(rows)
        else:
            (self._path / PROGRESS).unlink(missing_ok=True)
        if self._events is not None:
            self._events.close()
        for file in self._path.glob(EVENTS):
            file.unlink()
        self._events = EventsWriter(str(self._path.resolve() / "events"))
        for cells in rows:
            self._add_events(cells)

    def _write_table(self, rows: list[list[Any]]) -> None:
        padded = [row + [""] * (len(self._columns) - len(row)) for row in rows]
        atomic.write_whole(self._path / PROGRESS, csv_bytes([self._columns, *padded]))

    def _add_events(self, cells: list[Any]) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.summary import scalar

        row = dict(zip(self._columns, cells, strict=False))
        step = int(float(row["time/total_timesteps"]))
        for name, value in row.items():
            if value != "":
                summary = scalar(name, float(value))
                self._events.write_event(Event(wall_time=time.time(), step=step, summary=summary))
        self._events.flush()


def csv_bytes(rows: list[list[Any]]) -> bytes:
    text = io.StringIO(newline="")
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    """A number as itself; anything else as text that a spreadsheet will not run as a formula."""
    if value is None or isinstance(value, numbers.Real):
        return value
    text = str(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
