"""Learning curves from run folders."""

import itertools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from canter.errors import CanterError, needs_extra, refuse_unknown
from canter.files import atomic
from canter.settings import Count, checked
from canter.text import printable
from canter.tools.plotting import grouping
from canter.tools.plotting.curves import curve
from canter.tools.plotting.grouping import Experiment
from canter.tools.plotting.logged_runs import RETURN, LoggedRun, RunFiles, Series, find_runs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Path = str | os.PathLike[str]


class _Seed(NamedTuple):
    column: str
    env: str
    experiment: Experiment
    series: Series


def plot(
    *runs: _Path | Sequence[_Path],
    y: str | Sequence[str] = RETURN,
    x: Literal["steps", "seconds"] = "steps",
    window: int | None = None,
    labels: Sequence[str] = (),
    title: str | None = None,
    out: _Path | None = None,
) -> Figure:
    """Draw the runs in and below some folders, with a panel for each env or task and column.

    Seeds of one experiment make one curve: their interquartile mean, with a 95% bootstrap interval.
    `y` names columns of progress.csv or monitor.csv, and `window` is the points in a moving mean.
    `labels`, one for each folder, replace the grouping by settings. `out` is a PNG, PDF or SVG.
    """
    listed = [x for run in runs for x in (run if isinstance(run, list | tuple) else [run])]
    paths = [Path(checked("a run's folder", run, _Path)).expanduser() for run in listed]
    columns = checked("y", [y] if isinstance(y, str) else y, tuple[str, ...])
    x, title = checked("x", x, Literal["steps", "seconds"]), checked("title", title, str | None)
    window = checked("window", window, Count | None)
    labels = checked("labels", [labels] if isinstance(labels, str) else labels, tuple[str, ...])
    file = None if out is None else Path(checked("out", out, _Path)).expanduser()
    if not (paths and columns):
        raise CanterError("There is nothing to plot. Give at least one run folder and one column.")
    if labels and len(labels) != len(paths):
        raise CanterError(
            f"There are {len(labels)} labels for {len(paths)} folders. Give one for each folder."
        )
    if file and file.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise CanterError(f"Cannot draw to {file}. Name a file that ends in .png, .pdf or .svg.")
    with needs_extra("canter plot", "plot"):
        from canter.tools.plotting.figure import Panel, draw

    panels = _by_panel(_read(paths, labels, columns, x), columns)
    names = grouping.labels([[group[0].experiment for group in x] for x in panels.values()])
    drawn = []
    for ((column, env), groups), own in zip(panels.items(), names, strict=True):
        curves = [curve([seed.series for seed in group], window) for group in groups]
        drawn.append(Panel(env, column, dict(zip(own, curves, strict=True))))
    figure = draw(drawn, x, title)
    if file:
        with atomic.writing(file):
            file.parent.mkdir(parents=True, exist_ok=True)
        atomic.write_whole(file, figure.encoded(file.suffix[1:].lower()))
    return figure


def _read(paths: list[Path], labels: Sequence[str], columns: Sequence[str], x: str) -> list[_Seed]:
    """A run at a time, keeping only the columns to draw."""
    found: dict[Path, tuple[RunFiles, str | None]] = {}  # a run that is named twice counts once
    for path, label in itertools.zip_longest(paths, labels):
        found |= {files.path.resolve(): (files, label) for files in find_runs(path)}
    seeds, known, empty = [], set(), []
    for files, label in found.values():
        run = LoggedRun(files)
        if label is not None:
            experiment = Experiment(label)
        elif run.config:
            experiment = Experiment.of_config(run.config)
        else:
            experiment = Experiment.of_path(files.path, paths, run.env)
        own = [
            _Seed(column, env, experiment, series)
            for column in dict.fromkeys(columns)
            for env, series in run.series(column, x).items()
        ]
        seeds += own
        known |= run.columns
        empty += [] if own else [str(files.path)]
    refuse_unknown(columns, known, "logged column")
    for column in set(columns) - {seed.column for seed in seeds}:
        raise CanterError(
            f"No run has logged a value of {column} yet. Wait for one, or plot another column."
        )
    if empty:
        print(printable(f"Left out, with no values to plot: {', '.join(empty)}"), file=sys.stderr)
    return seeds


def _by_panel(
    seeds: list[_Seed], columns: Sequence[str]
) -> dict[tuple[str, str], list[list[_Seed]]]:
    """Each experiment's seeds, by column and env."""
    envs = {seed.env for seed in seeds} - {""}
    only = envs.pop() if len(envs) == 1 else ""  # logs that name no env are taken to share it
    panels: dict[tuple[str, str], list[_Seed]] = {}
    for seed in sorted(seeds, key=lambda seed: (columns.index(seed.column), seed.env)):
        panels.setdefault((seed.column, seed.env or only), []).append(seed)
    return {
        key: [[own[i] for i in group] for group in grouping.grouped([x.experiment for x in own])]
        for key, own in panels.items()
    }
