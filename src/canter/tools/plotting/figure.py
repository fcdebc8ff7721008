"""Drawing curves, without pyplot and so without Matplotlib's global state."""

import io
import math
import re
import textwrap
from typing import Any, NamedTuple

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from canter.text import printable
from canter.tools.plotting.curves import Curve

# Okabe and Ito's, which readers with any colour blindness can tell apart.
_COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
_DASHES = "-", "--", "-.", (0, (6, 1, 1, 1, 1, 1))
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # a user's $ is a dollar
_FONT = 9  # points
_NAMES = {
    "steps": "Environment steps",
    "seconds": "Seconds",
    "return": "Episode return",
    "r": "Episode return",
    "l": "Episode length",
    "eval/mean_reward": "Evaluation return",
    "eval/success_rate": "Evaluation success rate",
    "rollout/success_rate": "Success rate",
}


class Panel(NamedTuple):
    title: str
    column: str
    curves: dict[str, Curve]  # by label


class Figure(matplotlib.figure.Figure):
    def encoded(self, kind: str, dpi: int = 200) -> bytes:
        file = io.BytesIO()
        with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse Type 3 fonts
            self.savefig(file, format=kind, dpi=dpi)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        """A notebook shows other figures only once pyplot has been used."""
        return self.encoded("png", 110)


def draw(panels: list[Panel], x: str, title: str | None) -> Figure:
    # Each column starts a row, if that fills the rows.
    each = len(panels) / len({panel.column for panel in panels})
    across = int(each) if each in (2, 3, 4) else len(panels) if len(panels) < 4 else 0
    across = across or math.ceil(math.sqrt(len(panels)))
    down = math.ceil(len(panels) / across)
    width, height = (5.5, 3.3) if len(panels) == 1 else (3.4 * across, 2.6 * down)
    figure = Figure(figsize=(width, height), layout="constrained")
    labels = sorted({label for panel in panels for label in panel.curves}, key=_in_natural_order)
    styles = {
        label: {
            "color": _COLOURS[index % len(_COLOURS)],
            "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)],
            "linewidth": 1.5,
        }
        for index, label in enumerate(labels)
    }
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(down, across, index + 1)
        for label in filter(panel.curves.__contains__, labels):
            _draw_curve(axes, panel.curves[label], label, styles[label])
        _dress(axes, panel, x)
    if title:
        figure.suptitle(printable(title), fontsize=_FONT + 2, **_PLAIN)
    _add_legend(figure, panels, styles)
    return figure


def _draw_curve(axes: Axes, curve: Curve, label: str, style: dict[str, Any]) -> None:
    whole = curve.is_whole
    marker = "o" if whole.sum() <= 12 else None
    axes.plot(curve.x[whole], curve.centre[whole], label=label, marker=marker, ms=3, **style)
    if curve.seeds > 1 and whole.any():
        band = curve.x[whole], curve.low[whole], curve.high[whole]
        axes.fill_between(*band, color=style["color"], alpha=0.18, linewidth=0)
    if not whole.all():  # from the last point that all seeds reached
        start = np.flatnonzero(whole).max(initial=0)
        axes.plot(curve.x[start:], curve.centre[start:], ":", color=style["color"])


def _dress(axes: Axes, panel: Panel, x: str) -> None:
    axes.set_title(_wrapped(panel.title, 36), fontsize=_FONT + 1, **_PLAIN)
    axes.set_xlabel(_NAMES[x], fontsize=_FONT)
    axes.set_ylabel(_wrapped(_NAMES.get(panel.column, panel.column), 32), fontsize=_FONT, **_PLAIN)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    if x == "steps":
        axes.xaxis.set_major_formatter(FuncFormatter(_short_number))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.tick_params(labelsize=_FONT - 1, length=3)
    axes.grid(color="0.9", linewidth=0.6)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def _add_legend(figure: Figure, panels: list[Panel], styles: dict[str, dict[str, Any]]) -> None:
    """Below the panels, where it hides no curve. The figure grows to hold it."""
    width, height = figure.get_size_inches()
    characters = int(width * 13)  # that fit across the figure
    texts = []
    for label in styles:
        counts = sorted({x.curves[label].seeds for x in panels if label in x.curves})
        seeds = f"{counts[0]} to {counts[-1]}" if counts[1:] else counts[0]
        texts.append(_wrapped(label if seeds == 1 else f"{label} ({seeds} seeds)", characters - 7))
    longest = max(len(line) for text in texts for line in text.split("\n"))
    legend = figure.legend(
        [Line2D([], [], **style) for style in styles.values()],
        ["text"] * len(texts),  # Matplotlib may drop a label that starts with _
        loc="outside lower center",
        ncols=max(characters // (longest + 7), 1),
        fontsize=_FONT,
        frameon=False,
    )
    for shown, text in zip(legend.get_texts(), texts, strict=True):
        shown.set(text=text, **_PLAIN)
    figure.set_size_inches(width, height + legend.get_window_extent().height / figure.dpi)


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, break_on_hyphens=False)


def _short_number(value: float, _: int) -> str:
    size, suffix = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e3 else (1, "")
    return f"{value / size:g}{suffix}"


def _in_natural_order(label: str) -> list[Any]:
    """So that lr=3e-05 comes before lr=0.001."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?)", label)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
