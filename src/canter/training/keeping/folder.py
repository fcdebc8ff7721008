"""The run folder: what it may hold, and the claim of one process to it."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from canter.errors import CanterError
from canter.files import archive, atomic
from canter.files.lock import ELSEWHERE, LOCK, lock
from canter.training import config
from canter.training.reporting.logs import EVENTS, MONITOR, PROGRESS

CONFIG = "config.toml"
LATEST = "agent.safetensors"
BEST = "best.safetensors"
CHECKPOINT = "checkpoint"


def stored_config(path: Path) -> dict[str, Any] | None:
    """The table of the run that the folder holds. None if a new run may take the folder."""
    if not path.exists():
        return None
    names = {file.name for file in path.iterdir()} if path.is_dir() else {path.name}
    if {CONFIG, CHECKPOINT} <= names:
        table = config.read_table(path / CONFIG)
        with archive.reading(path / CONFIG, "run's config"):
            table["origin"] = {key: list(table["origin"][key]) for key in ("automatic", "files")}
        return table
    if CONFIG in names:
        raise CanterError(
            f"{path} is already in use by a run that has no checkpoint to resume, and Canter never "
            f"overwrites a run. {ELSEWHERE} To train its agent further, add start_from "
            "(--start-from)."
        )
    # config.toml is written last, so without it these are from a run killed before its first step.
    if (path / CHECKPOINT / LOCK).is_file() and not names & {LATEST, PROGRESS}:
        ours = [file.name for pattern in (EVENTS, ".*.partial") for file in path.glob(pattern)]
        names -= {CHECKPOINT, MONITOR, *ours}
    if names:
        raise CanterError(f"{path} is already in use, and Canter never overwrites it. {ELSEWHERE}")
    return None


class Folder:
    """A folder that holds a run is locked at once, and a new one only when it is claimed."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self._unlock: Callable[[], None] = lambda: None
        if stored_config(self.path) is not None:
            self._acquire()
        self.stored = stored_config(self.path)

    def claim(self) -> None:
        """Make a new run's folder."""
        try:
            (self.path / CHECKPOINT).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CanterError(
                f"Cannot write to {self.path}: {error.strerror}. {ELSEWHERE}"
            ) from None
        self._acquire()
        if stored_config(self.path) is not None:
            raise CanterError(f"Another run has just taken {self.path}. {ELSEWHERE}")

    def write_config(self, text: str) -> None:
        atomic.remove_partials(self.path)
        atomic.write_whole(self.path / CONFIG, text.encode())

    def discard(self) -> None:
        """Remove what a run wrote before its first step, so that the folder can be used again."""
        for pattern in CONFIG, MONITOR, PROGRESS, EVENTS:
            for file in self.path.glob(pattern):
                file.unlink()
        self.release()
        shutil.rmtree(self.path / CHECKPOINT)

    def release(self) -> None:
        self._unlock()

    def _acquire(self) -> None:
        self._unlock = lock(
            self.path / CHECKPOINT,
            f"{self.path} is already in use by a run that is still training. Stop or close that "
            "one, or give another folder as out (--out).",
        )
