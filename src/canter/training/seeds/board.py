"""One display of several runs' progress."""

import sys
import time

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from canter.text import printable
from canter.training.reporting.notebook import NotebookDisplay
from canter.training.reporting.progress import (
    SECONDS_BETWEEN_LINES,
    clock,
    live_display,
    scores_text,
)
from canter.training.seeds.pool import News


class Board:
    """It lists the runs that are going on. Each that ends gets a line above it."""

    def __init__(self, title: str, runs: int, steps: int) -> None:
        self._title, self._runs, self._steps = printable(title), runs, steps
        self._open: dict[str, tuple[int, str]] = {}
        self._ended = 0
        self._started = self._last_line = time.perf_counter()
        self._live = live_display(self._render)
        if self._live is None:
            self._say(f"Training {self._title}, for {steps:,} steps each")

    def show(self, news: News) -> None:
        name, report = news.job.name, news.report
        if report is None:
            ending = f"failed: {printable(str(news.error).partition(chr(10))[0])}"
        else:
            scores = {"eval/mean_reward": report.evaluation.mean} if report.evaluation else {}
            self._open[name] = report.step, scores_text(report.row | scores)
            ending = f"ended at {report.step:,} steps; {self._open[name][1]}".rstrip("; ")
        if isinstance(self._live, NotebookDisplay):
            self._live.refresh()
        if report is None or report.is_over:
            self._open.pop(name, None)
            self._ended += 1
            self._say(f"{name} {ending}")
        elif self._live is None and time.perf_counter() - self._last_line > SECONDS_BETWEEN_LINES:
            runs = [f"{x}: {step:,} steps, {text}" for x, (step, text) in self._open.items()]
            self._say("; ".join([self._pace(), *(run.rstrip(", ") for run in runs)]))

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()

    def _say(self, line: str) -> None:
        self._last_line = time.perf_counter()
        print(line, file=sys.stderr, flush=True)

    def _pace(self) -> str:
        return (
            f"{self._ended} of {self._runs} ended in {clock(time.perf_counter() - self._started)}"
        )

    def _render(self) -> RenderableType:
        table = Table.grid(padding=(0, 1))
        for name, (step, text) in list(self._open.items()):
            bar = ProgressBar(self._steps, step, width=20)
            table.add_row(Text(name), bar, Text(f"{step:,}"), Text(text))
        return Group(Text(self._title, "bold"), table, Text(self._pace()))
