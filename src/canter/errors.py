"""Errors that are the caller's to mend."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator

__all__ = [
    "CanterError",
    "DivergedError",
    "StorageError",
    "WorkerError",
    "diverged",
    "is_mistake",
    "missing_extra",
    "needs_extra",
    "refuse_unknown",
]


class CanterError(Exception):
    """A mistake in a setting, an env or a file. The message names the cause and the repair."""


class DivergedError(CanterError):
    """Training produced a NaN or an infinite number."""


class StorageError(CanterError):
    """A file could not be written, as when the disk is full."""


class WorkerError(CanterError):
    """A worker, an actor or a seed's process died or hung more often than it may be restarted."""


def is_mistake(error: Exception | None) -> bool:
    """Whether the caller asked for something wrong, rather than that a run failed."""
    is_fault = isinstance(error, DivergedError | StorageError | WorkerError)
    return isinstance(error, CanterError) and not is_fault


def diverged(step: int, what: str) -> DivergedError:
    return DivergedError(
        f"Training diverged at step {step:,}: {what} is NaN or infinite. Lower lr, set "
        'max_grad_norm, or use normalize=True and reward_scale="auto".'
    )


def missing_extra(needed_by: str, extra: str) -> CanterError:
    tools = ", which is built with SWIG and a C++ compiler" if extra == "box2d" else ""
    return CanterError(
        f"{needed_by} needs Canter's {extra} extra{tools}. In Canter's folder, run: "
        f'pip install ".[{extra}]"'
    )


@contextlib.contextmanager
def needs_extra(needed_by: str, extra: str) -> Iterator[None]:
    """Around the imports of an extra's packages."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(needed_by, extra) from error


def refuse_unknown(names: Iterable[str], known: Iterable[str], kind: str) -> None:
    """Raise for the first of `names` that is not `known`, and offer the nearest real one."""
    choices = sorted(known)
    for name in names:
        if name not in choices:
            nearest = difflib.get_close_matches(name.lower(), choices, n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Use {', '.join(choices)}."
            raise CanterError(f"There is no {kind} named {name!r}. {hint}")
