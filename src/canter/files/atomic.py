"""Writing that a kill, a power cut or a full disk cannot leave half done."""

import contextlib
import errno
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from canter.errors import StorageError


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explains a failure to write at or below `path`."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        repair = (
            "The disk is full: free some space, or leave the replay out of checkpoints with "
            "checkpoint_replay=False (--no-checkpoint-replay)"
            if is_full
            else "Mend that, or write elsewhere"
        )
        raise StorageError(
            f"Cannot write {path}: {error.strerror}. {repair}. What was saved before is whole."
        ) from error


def write_whole(path: Path, data: bytes) -> None:
    """The file holds its old contents until it holds all the new ones."""
    partial = partial_name(path)
    with writing(path):
        try:
            partial.write_bytes(data)
            commit(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")


def remove_partials(folder: Path) -> None:
    for file in folder.glob(".*.partial"):
        file.unlink()


def commit(partial: Path, path: Path) -> None:
    sync(partial)
    partial.replace(path)
    if os.name == "posix":  # elsewhere a folder cannot be opened
        sync(path.parent)


def sync(path: Path) -> None:
    """Wait until the disk itself has it."""
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
