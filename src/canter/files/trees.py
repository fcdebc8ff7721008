"""Nested data as named arrays, one of which is JSON. Each value comes back with its own type."""

import json
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from canter.leaf import Array

_JSON = "json"
_PLAIN = (bool, int, float, str, type(None))
_MOST_INLINE = 64  # values of an array in the JSON itself; a file of very many arrays is slow


class Unsaved:
    """Stands for an object that is not data."""

    def __init__(self, name: str) -> None:
        self.name = name


def to_arrays(tree: Any) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    text = json.dumps(_encode(tree, "tree", arrays), separators=(",", ":"))
    return arrays | {_JSON: np.frombuffer(text.encode(), np.uint8)}


def _encode(value: Any, path: str, arrays: dict[str, Array] | None) -> Any:
    """Large arrays go into `arrays`, if there is one, under their paths."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if isinstance(value, dict):
        if all(type(key) is str for key in value) and "$" not in value:
            return {key: _encode(x, f"{path}.{key}", arrays) for key, x in value.items()}
        return {"$": "dict", "of": _encode(list(value.items()), path, arrays)}
    if isinstance(value, list | tuple):
        items = [_encode(x, f"{path}.{index}", arrays) for index, x in enumerate(value)]
        return items if isinstance(value, list) else {"$": "tuple", "of": items}
    if isinstance(value, np.ndarray) and value.dtype == object:
        items = [_encode(x, path, None) for x in value.ravel()]
        return {"$": "objects", "of": items, "shape": value.shape}
    if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "biuf":
        if isinstance(value, np.generic):
            return {"$": "scalar", "of": value.item(), "dtype": array.dtype.name}
        if arrays is None or array.size <= _MOST_INLINE:
            form = {"dtype": array.dtype.name, "shape": array.shape}
            return {"$": "values", "of": array.ravel().tolist(), **form}
        name = path if path not in arrays else f"{path}#{len(arrays)}"
        arrays[name] = array
        return {"$": "array", "of": name}
    if isinstance(value, PurePath):
        return {"$": "path", "of": str(value)}
    if isinstance(value, str | int | float):  # a subclass, such as an enum's member
        return value
    return {"$": "unsaved", "of": value.name if isinstance(value, Unsaved) else kind.__name__}


def from_arrays(arrays: dict[str, Array]) -> Any:
    def decode(entry: dict[str, Any]) -> Any:
        if "$" not in entry:
            return entry
        content = entry["of"]
        match entry["$"]:
            case "array":
                return arrays[content]
            case "scalar":
                return _numeric(entry["dtype"]).type(content)
            case "values":
                return np.array(content, _numeric(entry["dtype"])).reshape(entry["shape"])
            case "objects":
                return np.fromiter(content, object, len(content)).reshape(entry["shape"])
        return {"dict": dict, "tuple": tuple, "path": Path, "unsaved": Unsaved}[entry["$"]](content)

    return json.loads(arrays[_JSON].tobytes(), object_hook=decode)


def first_unsaved(tree: Any) -> str | None:
    """The name of the first object in a restored tree that could not be saved."""
    if isinstance(tree, dict | list | tuple):
        members = tree.values() if isinstance(tree, dict) else tree
        return next(filter(None, map(first_unsaved, members)), None)
    return tree.name if isinstance(tree, Unsaved) else None


def _numeric(name: str) -> np.dtype[Any]:
    dtype = np.dtype(name)
    if dtype.kind not in "biuf":
        raise ValueError(f"{name} is no type of number")
    return dtype
