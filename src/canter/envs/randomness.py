"""The random generators that an env draws from, found with no help from its author."""

import json
import random
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from canter.envs.seeding import SharedStreams, Streams

_KINDS = np.random.Generator, np.random.RandomState, random.Random
_DEEPEST = 3  # objects below an env or a wrapper
_MOST_OBJECTS = 2_000


class Randomness:
    """Those of one env, by their paths, and its own states of the global ones.

    They are looked for at the first resets and then at doubling intervals. In between, only those
    that have been drawn from are read, since reading a global one costs as much as a few steps.
    """

    def __init__(self, env: Any, streams: Streams | SharedStreams) -> None:
        self._env = env
        self._global: dict[str, Any] = (
            {"numpy": streams.numpy, "python": streams} if isinstance(streams, Streams) else {}
        )
        self._first = {path: _text(_read(each)) for path, each in self._all().items()}
        self._places: dict[str, tuple[dict[str, Any], str]] = {}
        self._resets = 0

    def before_reset(self) -> dict[str, Any]:
        self._resets += 1
        if self._resets.bit_count() == 1:
            self._places = {
                path: (holder, key)
                for path, holder, key in self._find()
                if self._resets == 1 or self._first.get(path) != _text(_read(holder[key]))
            }
        found = {path: holder.get(key) for path, (holder, key) in self._places.items()}
        return {path: _read(each) for path, each in found.items() if each is not None}

    def states(self) -> dict[str, Any]:
        return {path: _read(each) for path, each in self._all().items()}

    def set(self, states: dict[str, Any]) -> None:
        """A generator that the env no longer has is skipped."""
        for path, generator in self._all().items():
            if path in states:
                _write(generator, states[path])

    def _all(self) -> dict[str, Any]:
        return {path: holder[key] for path, holder, key in self._find()}

    def _find(self) -> Iterator[tuple[str, dict[str, Any], str]]:
        """Each generator's path, and the dict and key under which it lies."""
        yield from ((key, self._global, key) for key in self._global)
        queue, seen = [("env", self._env, 0)], {id(self._env)}
        for path, owner, depth in queue:
            holder = _members(owner)
            for key, member in list(holder.items()):  # the env's threads may be changing it
                if isinstance(member, _KINDS) and not isinstance(member, random.SystemRandom):
                    yield f"{path}.{key}", holder, key
                    continue
                is_wrapped = key in ("env", "_env")  # wrappers may be many, and may come and go
                is_near = is_wrapped or (depth < _DEEPEST and len(queue) < _MOST_OBJECTS)
                if is_near and id(member) not in seen and _members(member):
                    seen.add(id(member))
                    name = type(member).__name__ if is_wrapped else f"{path}.{key}"
                    name += "'" * sum(other.rstrip("'") == name for other, *_ in queue) * is_wrapped
                    queue.append((name, member, depth + (not is_wrapped)))


def _members(value: Any) -> dict[Any, Any]:
    if isinstance(value, list | tuple | dict):
        members = value if isinstance(value, dict) else dict(enumerate(value[:100]))
        return members if len(value) < 100 else {}
    is_code = isinstance(value, type | type(gymnasium)) or (
        callable(value) and hasattr(value, "__name__")
    )
    return {} if is_code else getattr(value, "__dict__", {})


def _read(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate()


def _write(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.BitGenerator):
        generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.setstate(state)


def _text(state: Any) -> str:
    return json.dumps(state, default=np.ndarray.tolist)
