"""Named arrays and a JSON description in one safetensors file, with a version and a checksum."""

import contextlib
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from canter.errors import CanterError
from canter.leaf import Array

# What reading data of the wrong form can raise.
_MALFORMED = (
    AssertionError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


def to_bytes(key: str, description: dict[str, Any], arrays: dict[str, Array]) -> bytes:
    """`key` says what kind of file it is. The description has its `format`."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(description | {"crc32": _checksum(arrays)})
    return safetensors.numpy.save(arrays, {key: text})


def read(path: Path, key: str, newest: int, kind: str) -> tuple[dict[str, Any], dict[str, Array]]:
    """The description and the arrays. `kind` is what an error calls a good file."""
    with reading(path, kind), safetensors.safe_open(path, "numpy") as stored:
        description = json.loads((stored.metadata() or {})[key])
        if (version := int(description["format"])) > newest:
            raise CanterError(f"{path} has format {version}, from a newer Canter. Upgrade Canter.")
        arrays = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        if "crc32" in description and description["crc32"] != _checksum(arrays):
            raise ValueError("its checksum is wrong")
    return description, arrays


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Blames the file for contents of the wrong form."""
    try:
        yield
    except OSError as error:
        raise CanterError(f"Cannot read {path}: {error}. Use a whole, readable copy.") from None
    except (safetensors.SafetensorError, *_MALFORMED) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else f"{error!s:.200}"
        raise CanterError(
            f"{path} is damaged, or is not a Canter {kind}: {cause}. Use another copy."
        ) from error


def _checksum(arrays: dict[str, Array]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return checksum
