"""`canter plot`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import tyro

import canter
from canter.cli import flags
from canter.settings import Count, Settings


@dataclass(frozen=True, kw_only=True)
class _Flags(Settings):
    """Draw learning curves: the interquartile mean over seeds, with a 95% bootstrap interval."""

    runs: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="DIR...")]
    """Run folders, folders with runs below them, or log files; Stable-Baselines3's too."""
    out: str = "curves.png"
    """A .png, .pdf or .svg file."""
    y: Annotated[tuple[str, ...], tyro.conf.arg(metavar="COLUMN...")] = ("return",)
    """Columns of progress.csv or monitor.csv. return: that of the training episodes."""
    x: Literal["steps", "seconds"] = "steps"
    """Environment steps, or wall-clock time."""
    window: Count | None = None
    """Points in a moving mean. None: 1 for rows, and a twentieth of the episodes, up to 100."""
    labels: Annotated[tuple[str, ...], tyro.conf.arg(metavar="LABEL...")] = ()
    """One for each DIR. All the runs with one label are then the seeds of one curve."""
    title: str | None = None
    """Text above the figure."""


def main(arguments: Sequence[str]) -> None:
    given = flags.parse(_Flags, arguments, "canter plot").as_dict()
    canter.plot(*given.pop("runs"), **given)
    print(f"Saved {given['out']}", file=sys.stderr)
