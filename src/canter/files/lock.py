"""One process's claim to a folder."""

from collections.abc import Callable
from pathlib import Path

from canter.errors import CanterError
from canter.files import atomic

LOCK = "lock"
ELSEWHERE = "Give a new or empty folder as out (--out)."


def lock(folder: Path, if_held: str) -> Callable[[], None]:
    """Returns the function that releases it. `if_held` is the message of the error."""
    import filelock  # a twentieth of a second that other callers skip

    held = filelock.FileLock(folder / LOCK, thread_local=False)
    with atomic.writing(folder):
        try:
            held.acquire(blocking=False)
        except filelock.Timeout:
            raise CanterError(if_held) from None
    return held.release


def refuse_unless_empty(path: Path, wanted_for: str) -> None:
    if path.is_file() or (path.exists() and any(path.iterdir())):
        raise CanterError(f"{path} is already in use, and not by {wanted_for}. {ELSEWHERE}")
