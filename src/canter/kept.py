"""The state that an object names in `kept`, as plain data, and back.

Checkpoints hold these names, less any leading underscore, so renaming one needs a migration.
"""

from typing import Any

import numpy as np


class MismatchError(ValueError):
    """Stored state that does not have the form of what it should replace."""


def state_of(value: Any) -> Any:
    """It shares arrays with `value`, so write it before anything changes."""
    if hasattr(value, "kept"):
        return {name.lstrip("_"): state_of(getattr(value, name)) for name in value.kept}
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, dict):
        return {key: state_of(member) for key, member in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return state_of(value._asdict())
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(state_of, value))
    return value


def restore(value: Any, state: Any) -> None:
    """Give an object the state of one that was built alike.

    Arrays are filled in place, since views of them may exist. Where a class also lists a name in
    `free`, its form may vary, and the stored value is simply assigned.
    """
    for name in value.kept:
        stored = state[name.lstrip("_")]
        is_free = name in getattr(value, "free", ())
        setattr(value, name, stored if is_free else _filled(getattr(value, name), stored, name))


def _filled(value: Any, stored: Any, name: str) -> Any:
    if hasattr(value, "kept"):
        restore(value, stored)
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = stored
    elif isinstance(value, np.ndarray):
        if np.shape(stored) != value.shape:
            raise MismatchError(f"{name} has the shape {np.shape(stored)}, not {value.shape}")
        value[...] = stored
    elif isinstance(value, dict):
        value.update({key: _filled(member, stored[key], name) for key, member in value.items()})
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        return type(value)(**_filled(value._asdict(), stored, name))
    elif isinstance(value, list):
        value[:] = [_filled(member, own, name) for member, own in zip(value, stored, strict=True)]
    elif value is None and stored is None:
        return None
    elif isinstance(value, int | float) and isinstance(stored, int | float):
        return stored
    else:
        raise MismatchError(f"{name} is a {type(stored).__name__}, not a {type(value).__name__}")
    return value
