"""The checkpoint folder: one file of state, which lists the files of rows that go with it.

New files of rows are written first. Replacing the state file then commits them all at once, and
only after that are the files that it no longer lists removed.
"""

import math
from compression import zstd
from pathlib import Path
from typing import Any

import numpy as np

import canter
from canter.files import archive, atomic, trees
from canter.replay.pieces import Pieces

FORMAT = 3
STATE = "state.safetensors"
_KEY, _KIND = "canter_checkpoint", "checkpoint"


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.file = folder / STATE
        self._folder = folder

    def read(self) -> dict[str, Any]:
        state = _read(self.file)
        with archive.reading(self.file, _KIND):
            state["learner"].setdefault("drawn", [])  # formats 1 and 2 drew no batches ahead
        return state

    def read_rows(self, pieces: Pieces) -> None:
        for piece in pieces.listed:
            path = self._path(piece.number)
            with archive.reading(path, _KIND):
                columns = _read(path)
                pieces.fill(piece, {name: _unpacked(x) for name, x in columns.items()})

    def write(self, state: dict[str, Any], pieces: Pieces | None) -> None:
        """If it fails, the last checkpoint stays as it was."""
        written: list[Path] = []
        with atomic.writing(self._folder):
            try:
                for number, columns in pieces.new() if pieces else []:
                    written.append(self._path(number))
                    packed = {name: _packed(column) for name, column in columns.items()}
                    written[-1].write_bytes(_bytes(packed))
                for path in written:
                    atomic.sync(path)
            except OSError:
                for path in written:
                    path.unlink(missing_ok=True)
                raise
            atomic.write_whole(self.file, _bytes(state | {"rows": pieces and pieces.state()}))
            self.tidy(pieces)

    def tidy(self, pieces: Pieces | None) -> None:
        """Remove the rows that are not listed, and whatever a kill left half written."""
        listed = {self._path(piece.number) for piece in (pieces.listed if pieces else [])}
        for path in set(self._folder.glob("rows-*.safetensors")) - listed:
            path.unlink()
        atomic.remove_partials(self._folder)

    def _path(self, number: int) -> Path:
        return self._folder / f"rows-{number:08}.safetensors"


def _bytes(tree: Any) -> bytes:
    description = {"format": FORMAT, "version": canter.__version__}
    return archive.to_bytes(_KEY, description, trees.to_arrays(tree))


def _read(path: Path) -> dict[str, Any]:
    _, arrays = archive.read(path, _KEY, FORMAT, _KIND)
    with archive.reading(path, _KIND):
        return dict(trees.from_arrays(arrays))


def _packed(column: Any) -> Any:
    """Compressing pictures takes less time than writing them would."""
    if column.dtype != np.uint8 or column.ndim < 3:
        return column
    data = zstd.compress(column.data, level=-1)
    return {"zstd": np.frombuffer(data, np.uint8), "shape": column.shape}


def _unpacked(column: Any) -> Any:
    if not isinstance(column, dict):
        return column
    size = math.prod(column["shape"])
    if size > 2**31:
        raise ValueError(f"it claims {size:,} bytes of pictures")
    try:
        data = zstd.ZstdDecompressor().decompress(column["zstd"].data, max_length=size)
    except zstd.ZstdError as error:
        raise ValueError(error) from None
    return np.frombuffer(data, np.uint8).reshape(column["shape"])
