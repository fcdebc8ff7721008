"""The run folder and its log files."""

import csv
import json
import numbers
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from canter.errors import CanterError

CONFIG = "config.toml"
LATEST = "agent.safetensors"
BEST = "best.safetensors"
_PROGRESS = "progress.csv"
_MONITOR = "monitor.csv"


def refuse_used(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise CanterError(
            f"{path} is already in use, and Canter never overwrites a run. Give a new or empty "
            "folder as out (--out)."
        )


class RunFolder:
    """Every row is on disk as soon as it is written."""

    def __init__(self, path: Path, config: str, env_name: str, info_keys: Sequence[str]) -> None:
        from tensorboardX import SummaryWriter  # a fifth of a second that other callers skip

        self.path = path
        refuse_used(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            with (path / CONFIG).open("x", encoding="utf-8") as file:  # only one run can claim it
                file.write(config)
        except OSError as error:
            raise CanterError(
                f"Cannot write to {path}: {error.strerror}. Give another folder as out (--out)."
            ) from None
        self._started = time.time()
        self._columns: list[str] = []
        self._monitor = (path / _MONITOR).open("w", encoding="utf-8", newline="", buffering=1)
        self._monitor.write(f"#{json.dumps({'t_start': self._started, 'env_id': env_name})}\n")
        self._episodes = csv.writer(self._monitor)
        self._episodes.writerow(["r", "l", "t", *map(_cell, info_keys)])
        self._events = SummaryWriter(str(path.resolve()), flush_secs=5)

    def write_episode(self, reward: float, length: int, info: Sequence[Any]) -> None:
        seconds = round(time.time() - self._started, 6)
        self._episodes.writerow([reward, length, seconds, *map(_cell, info)])

    def write_row(self, row: dict[str, float], *, replaces_last: bool) -> None:
        file = self.path / _PROGRESS
        new_columns = [name for name in row if name not in self._columns]
        self._columns += new_columns
        cells = [row.get(name, "") for name in self._columns]
        if new_columns or replaces_last:
            earlier = []
            if file.exists():
                with file.open(encoding="utf-8", newline="") as old:
                    earlier = list(csv.reader(old))[1 : -1 if replaces_last else None]
            padded = [line + [""] * (len(cells) - len(line)) for line in earlier]
            partial = file.with_name(f".{file.name}")
            _write(partial, "w", [list(map(_cell, self._columns)), *padded, cells])
            partial.replace(file)
        else:
            _write(file, "a", [cells])
        step = int(row["time/total_timesteps"])
        for name, value in row.items():
            self._events.add_scalar(name, value, step)

    def close(self, *, discard: bool) -> None:
        """With `discard`, remove what the run wrote, so that the folder can be used again."""
        self._monitor.close()
        self._events.close()
        if discard:
            for pattern in CONFIG, _MONITOR, _PROGRESS, "events.out.tfevents.*":
                for file in self.path.glob(pattern):
                    file.unlink()


def _write(file: Path, mode: str, rows: list[list[Any]]) -> None:
    with file.open(mode, encoding="utf-8", newline="") as opened:
        csv.writer(opened).writerows(rows)


def _cell(value: Any) -> Any:
    """A number as itself; anything else as text that a spreadsheet will not run as a formula."""
    if value is None or isinstance(value, numbers.Real):
        return value
    text = str(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
