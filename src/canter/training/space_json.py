"""Gymnasium spaces as JSON values."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from canter.leaf import Array
from canter.spaces import MOST_INPUTS, Spaces

_SPACES = "observation_space", "action_space"


def spaces_to_json(both: Spaces) -> dict[str, Any]:
    return {key: space_to_json(getattr(both, key)) for key in _SPACES}


def spaces_from_json(entries: dict[str, Any]) -> Spaces:
    if (size := claimed_size(entries)) > 2 * MOST_INPUTS:
        raise ValueError(f"it claims spaces of {size:,} values")
    return Spaces(*(space_from_json(entries[key]) for key in _SPACES))


def claimed_size(entries: dict[str, Any]) -> int:
    """The values that building the spaces would allocate."""

    def size(stored: dict[str, Any]) -> int:
        [(kind, parts)] = stored.items()
        if kind in ("Dict", "Tuple"):
            return sum(size(part[1] if kind == "Dict" else part) for part in parts)
        shape = parts["shape"] if kind == "Box" else parts if kind == "MultiBinary" else 1
        return abs(math.prod(map(int, shape if isinstance(shape, list | tuple) else [shape])))

    return sum(size(entries[key]) for key in _SPACES)


def space_to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):  # as pairs, because the order of keys is the inputs' order
        return {"Dict": [[key, space_to_json(member)] for key, member in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"Tuple": list(map(space_to_json, space.spaces))}
    if isinstance(space, spaces.MultiBinary):
        return {"MultiBinary": np.asarray(space.n).tolist()}
    dtype = space.dtype.name
    if isinstance(space, spaces.Box):
        bounds = {"low": _compact(space.low), "high": _compact(space.high)}
        return {"Box": bounds | {"shape": space.shape, "dtype": dtype}}
    start = space.start.tolist()
    if isinstance(space, spaces.Discrete):
        return {"Discrete": {"n": int(space.n), "start": start, "dtype": dtype}}
    return {"MultiDiscrete": {"nvec": space.nvec.tolist(), "start": start, "dtype": dtype}}


def space_from_json(stored: dict[str, Any]) -> spaces.Space[Any]:
    [(kind, parts)] = stored.items()
    if kind == "Dict":
        return spaces.Dict([(key, space_from_json(member)) for key, member in parts])
    if kind == "Tuple":
        return spaces.Tuple(map(space_from_json, parts))
    if kind == "MultiBinary":
        return spaces.MultiBinary(parts)
    if kind == "Box":
        low, high = (np.full(parts["shape"], parts[x], parts["dtype"]) for x in ("low", "high"))
        return spaces.Box(low, high, dtype=parts["dtype"])
    return {"Discrete": spaces.Discrete, "MultiDiscrete": spaces.MultiDiscrete}[kind](**parts)


def _compact(bound: Array) -> Any:
    return bound.flat[0].item() if len(np.unique(bound)) == 1 else bound.tolist()
