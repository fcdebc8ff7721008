"""Keeping a copy of a run folder that is on another machine."""

from pathlib import Path
from typing import NamedTuple

from canter.files import atomic
from canter.files.lock import LOCK
from canter.training.keeping.checkpoint import STATE
from canter.training.keeping.folder import CHECKPOINT, CONFIG


class Changes(NamedTuple):
    written: dict[str, bytes]  # by their paths within the folder
    removed: list[str]

    def apply(self, folder: Path) -> None:
        """In the order in which a run writes them, so that a kill leaves a folder that resumes."""
        last = f"{CHECKPOINT}/{STATE}", CONFIG
        for name in sorted(self.written, key=lambda name: [name == each for each in last[::-1]]):
            with atomic.writing(folder):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            atomic.write_whole(folder / name, self.written[name])
        for name in self.removed:
            (folder / name).unlink(missing_ok=True)


class Mirror:
    """It reads the folder only between turns, when nothing is half written."""

    def __init__(self, folder: Path, is_copied: bool = True) -> None:
        self._folder = folder
        self._known = self._listing() if is_copied else {}

    def changes(self) -> Changes:
        """Since the last ones. There are none until a new checkpoint makes them worth having."""
        known, state = self._known, f"{CHECKPOINT}/{STATE}"
        listing = self._listing()
        if listing.get(state) == known.get(state) or CONFIG not in listing:
            return Changes({}, [])
        self._known = listing
        fresh = [name for name, stamp in listing.items() if known.get(name) != stamp]
        written = {name: (self._folder / name).read_bytes() for name in fresh}
        return Changes(written, sorted(known.keys() - listing.keys()))

    def _listing(self) -> dict[str, tuple[int, ...]]:
        files = [x for x in self._folder.rglob("*") if x.is_file() and x.name != LOCK]
        stats = {file.relative_to(self._folder).as_posix(): file.stat() for file in files}
        return {name: (x.st_ino, x.st_size, x.st_mtime_ns) for name, x in stats.items()}
