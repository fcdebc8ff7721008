"""Finding runs on disk, and reading one column of a run's logs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canter.errors import CanterError
from canter.leaf import Array
from canter.tools.plotting.log_tables import Table, as_written
from canter.training import config
from canter.training.reporting.logs import MONITOR, PROGRESS

RETURN = "return"
_STEPS, _SECONDS, _MEAN_RETURN = "time/total_timesteps", "time/time_elapsed", "rollout/ep_rew_mean"


class Series(NamedTuple):
    """One run's finite points in one panel, in the order of x."""

    x: Array
    y: Array
    is_of_episodes: bool


class RunFiles(NamedTuple):
    path: Path  # its folder, or the one file that was named
    files: list[Path]


def find_runs(path: Path) -> list[RunFiles]:
    """A run is a folder with logs in it. Its monitor files are those of its envs."""
    if path.is_file():
        return [RunFiles(path, [path])]
    if not path.is_dir():
        raise CanterError(f"There is no folder {path}. Give a run's folder, or one above it.")
    runs, seen = [], set()
    for folder, folders, names in os.walk(path, followlinks=True):
        if (real := Path(folder).resolve()) in seen:  # links may go round
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        logs = [x for x in sorted(names) if x == PROGRESS or re.fullmatch(rf"(\w.*)?{MONITOR}", x)]
        if logs:
            runs.append(RunFiles(Path(folder), [Path(folder, name) for name in logs]))
    if not runs:
        raise CanterError(
            f"There is no {PROGRESS} or {MONITOR} in or below {path}. Give a folder that a run "
            "wrote, as with --out."
        )
    return runs


class LoggedRun:
    """A run's logs in memory. Without a config.toml of Canter's, its `config` is empty."""

    def __init__(self, found: RunFiles) -> None:
        file = found.files[0].with_name("config.toml")
        table = config.read_table(file) if file.is_file() else {}
        self.config: dict[str, Any] = table if {"algorithm", "env"} <= table.keys() else {}
        is_progress = {x: "progress" in x.name and MONITOR not in x.name for x in found.files}
        self._monitors = [Table(x, ("r", "l", "t")) for x in found.files if not is_progress[x]]
        self._progress = [Table(x, (_STEPS,)) for x in found.files if is_progress[x]]
        self._has_tasks = isinstance(self.config.get("env"), list)

    @property
    def columns(self) -> set[str]:
        tables = self._monitors + self._progress
        return {RETURN} | {name for table in tables for name in table.columns}

    @property
    def env(self) -> str:
        """Empty if the logs do not say."""
        env = self.config.get("env")
        names = [env, *(monitor.about.get("env_id") for monitor in self._monitors)]
        name = next((x for x in names if isinstance(x, str) and x != "None"), "")
        return name if self._has_tasks else name.rpartition(":")[2]

    def series(self, column: str, x: str) -> dict[str, Series]:
        """By task or env."""
        if column == RETURN:
            column = "r" if any(map(len, self._monitors)) else _MEAN_RETURN
        is_of_episodes = any(column in monitor.columns for monitor in self._monitors)
        read = self._episodes if is_of_episodes else self._rows
        found = {}
        for name, xs, ys in read(column, x):
            kept = np.flatnonzero(np.isfinite(xs) & np.isfinite(ys))
            kept = kept[xs[kept].argsort(kind="stable")]
            if len(kept):
                found[re.sub(r"^.*\.py:", "", name)] = Series(xs[kept], ys[kept], is_of_episodes)
        return found

    def _episodes(self, column: str, x: str) -> Iterator[tuple[str, Array, Array]]:
        monitors = self._monitors
        lengths, values = (np.concatenate([m.numbers(c) for m in monitors]) for c in ("l", column))
        order: Any = slice(None)
        if x == "seconds" or len(monitors) > 1:
            starts = np.array([float(m.about.get("t_start", 0)) for m in monitors])
            delays = starts - starts.min()
            xs = np.concatenate([m.numbers("t") + d for m, d in zip(monitors, delays, strict=True)])
            order = xs.argsort(kind="stable")
        if x == "steps":
            xs = np.empty(len(lengths))
            xs[order] = np.nancumsum(lengths[order]) + 0 * lengths[order]  # NaN stays NaN
        if not self._has_tasks:
            yield self.env, xs, values
            return
        tasks = np.array([task for monitor in monitors for task in monitor.texts("task")])
        for task in filter(None, dict.fromkeys(tasks.tolist())):
            yield as_written(task), xs[tasks == task], values[tasks == task]

    def _rows(self, column: str, x: str) -> Iterator[tuple[str, Array, Array]]:
        for table in self._progress:
            xs = table.numbers(_STEPS)
            if x == "seconds":
                seconds = table.numbers(_SECONDS)
                # Stable-Baselines3 gives an evaluation a row of its own, with no time in it.
                if (is_timed := np.isfinite(seconds + xs)).any():
                    seconds[~is_timed] = np.interp(xs[~is_timed], xs[is_timed], seconds[is_timed])
                xs = seconds
            own = [name for name in table.columns if name.startswith(f"{column}/")]
            if self.config and own and column in table.columns:
                yield from ((name[len(column) + 1 :], xs, table.numbers(name)) for name in own)
            else:
                yield self.env, xs, table.numbers(column)
