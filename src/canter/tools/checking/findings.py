"""What a check finds, and the report that holds it."""

import statistics
import textwrap
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from canter.errors import CanterError
from canter.text import printable

_OURS = str(Path(__file__).parent.parent)


@dataclass(frozen=True)
class Finding:
    """A fault in an env, and how to mend it."""

    kind: str
    """A short name, as in the docs' table."""
    message: str
    repair: str
    is_problem: bool = True
    """Otherwise it is a warning, about something that may be meant."""

    @classmethod
    def of_error(cls, error: Exception) -> Finding:
        if isinstance(error, CanterError):  # its last sentence is the repair
            cause, _, repair = str(error).rpartition(". ")
            return cls("invalid", f"{cause}." if cause else repair, repair)
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [x for x in frames if not x.filename.startswith(_OURS)] or frames
        # The user's own line says more than that of a library which it called.
        frame = ([x for x in theirs if "site-packages" not in x.filename] or theirs)[-1]
        notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
        return cls(
            "crash",
            f"The env raised {type(error).__name__}: {str(error).rstrip('.'):.500}.{notes}",
            f"Mend {frame.name} at {frame.filename}:{frame.lineno}: {frame.line}",
        )

    def __str__(self) -> str:
        level = "Problem" if self.is_problem else "Warning"
        lines = (f"{level} ({self.kind}): {self.message}", ""), (f"Repair: {self.repair}", "  ")
        style: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
        return "\n".join(
            textwrap.fill(printable(text), 100, initial_indent=x, subsequent_indent="  ", **style)
            for text, x in lines
        )


@dataclass
class Report:
    """What `check` found. Whatever it could not measure is None or empty."""

    name: str
    observation_space: Any = None
    action_space: Any = None
    step_seconds: float | None = None
    """The mean time of the env's own `step`."""
    returns: list[float] = field(default_factory=list)
    """Of a random policy's episodes."""
    lengths: list[int] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """The checks that did not apply, or for which there was no time."""
    command: str | None = None
    """How to train on it: a shell command or, if no shell could name the env, a Python call."""

    @property
    def ok(self) -> bool:
        """Whether it has no problem. It may have warnings."""
        return not any(finding.is_problem for finding in self.findings)

    def __str__(self) -> str:
        facts = {"Observations": self.observation_space, "Actions": self.action_space}
        if seconds := self.step_seconds:
            rate = f"{1 / seconds:,.0f}" if seconds < 0.1 else f"{1 / seconds:.2g}"
            facts["Speed"] = f"{rate} steps a second ({1000 * seconds:.3g} ms a step)"
        if count := len(self.returns):
            facts["Random policy"] = (
                f"mean return {statistics.fmean(self.returns):.6g} (deviation "
                f"{statistics.pstdev(self.returns):.3g}) over {count:,} episode{'s' * (count > 1)} "
                f"of {statistics.fmean(self.lengths):.0f} steps"
            )
        facts["Not checked"] = "; ".join(self.skipped) or None
        table = [
            f"  {label:<15}{textwrap.shorten(str(value), 600)}"
            for label, value in facts.items()
            if value is not None
        ]
        parts = ["\n".join(map(printable, [self.name, *table]))]
        parts += list(map(str, self.findings)) or ["No problems found."]
        if self.command:
            alone = " (if only one copy of it can exist, add --envs 1 --eval-every 0)"
            lead = ("To train" if self.ok else "Then train") + alone * (":" in self.name)
            parts.append(f"{lead}:\n  {self.command}")
        return "\n\n".join(parts)

    __repr__ = __str__  # for a prompt or a notebook
