"""A live display in a notebook, which needs no widgets."""

import io
import sys
import time
from collections.abc import Callable

from rich.console import Console, RenderableType

_SECONDS_BETWEEN_FRAMES = 0.25


def is_open() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class NotebookDisplay:
    """One output of the cell, which is replaced in place."""

    def __init__(self, render: Callable[[], RenderableType]) -> None:
        from IPython.display import display

        self._render = render
        self._handle = display(self._bundle(), raw=True, display_id=True)

    def refresh(self) -> None:
        if time.monotonic() - self._drawn > _SECONDS_BETWEEN_FRAMES:
            self.stop()

    def stop(self) -> None:
        self._handle.update(self._bundle(), raw=True)

    def _bundle(self) -> dict[str, str]:
        self._drawn = time.monotonic()
        console = Console(
            file=io.StringIO(),
            record=True,
            width=100,
            force_jupyter=False,
            color_system="truecolor",
        )
        console.print(self._render())
        html = console.export_html(clear=False, inline_styles=True, code_format="<pre>{code}</pre>")
        return {"text/html": html, "text/plain": console.export_text()}
