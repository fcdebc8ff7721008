"""Progress on standard error: a live display on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Callable

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from canter.text import printable
from canter.training.reporting import notebook

SECONDS_BETWEEN_LINES = 5.0
_SHOWN = {
    "rollout/ep_rew_mean": "training return",
    "rollout/success_rate": "success",
    "eval/mean_reward": "evaluation",
}


class Progress:
    def __init__(self, title: str, total: int, step: Callable[[], int]) -> None:
        self._title = printable(title)
        self._total = total
        self._step = step
        self._first = step()  # above 0 in a resumed run
        self._scores: dict[str, float] = {}
        self._started = self._last_line = time.perf_counter()
        self._live = live_display(self._render)
        if self._live is None:
            print(f"Training {self._title} for {total:,} steps", file=sys.stderr, flush=True)

    def show(self, row: dict[str, float]) -> None:
        self._scores = self._scores | {key: row[key] for key in _SHOWN if key in row}
        now = time.perf_counter()
        if isinstance(self._live, notebook.NotebookDisplay):
            self._live.refresh()
        is_notable = "eval/mean_reward" in row or self._step() >= self._total
        if self._live is None and (is_notable or now - self._last_line > SECONDS_BETWEEN_LINES):
            self._last_line = now
            print(
                f"{self._pace()}, {scores_text(self._scores)}".rstrip(", "),
                file=sys.stderr,
                flush=True,
            )

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()

    def _pace(self) -> str:
        step, seconds = self._step(), time.perf_counter() - self._started
        text = f"{step:,} of {self._total:,} steps in {clock(seconds)}"
        if step == self._first:
            return text
        rate = (step - self._first) / seconds
        left = f", {clock((self._total - step) / rate)} left" if step < self._total else ""
        return f"{text}, {rate:,.0f} steps/s{left}"

    def _render(self) -> RenderableType:
        return Group(
            Text(self._title, "bold"),
            ProgressBar(self._total, self._step(), width=60),
            Text(f"\n{self._pace()}\n{scores_text(self._scores)}"),
        )


def live_display(render: Callable[[], RenderableType]) -> Live | notebook.NotebookDisplay | None:
    """None unless this is a notebook, or standard error is a terminal."""
    if notebook.is_open():
        return notebook.NotebookDisplay(render)
    console = Console(stderr=True)
    if not (sys.stderr.isatty() and console.is_interactive):
        return None
    live = Live(
        console=console,
        get_renderable=render,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),  # a user's piped output stays in its pipe
    )
    live.start()
    return live


def scores_text(row: dict[str, float]) -> str:
    return ", ".join(f"{text} {row[key]:.5g}" for key, text in _SHOWN.items() if key in row)


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}".removeprefix("0:")
