"""What it takes to bring rebuilt envs back to where they were: their open episodes, and calls."""

import functools
from typing import Any, NamedTuple

import numpy as np

from canter.envs.lanes import Lanes
from canter.files import trees
from canter.leaf import Array
from canter.steps import Steps

_MOST_ITERATIONS = 100_000
_MOST_STEPS = 1_000_000


class Block(NamedTuple):
    """Steps [time, lane] as they are needed to repeat and to check them."""

    first: int  # the iteration
    seen: Array  # a fingerprint of the observation acted on
    action: Array
    reward: Array


class Call(NamedTuple):
    """A `Run.call`."""

    turn: int  # lanes * iterations + the lanes that had stepped in the current one
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def fingerprints(columns: list[Array], lead: int) -> Array:
    """A 64-bit hash of the bytes of each observation, which have `lead` leading axes."""
    shape = columns[0].shape[:lead]
    total = np.zeros(shape, np.uint64)
    for index, column in enumerate(columns):
        words = np.ascontiguousarray(column).reshape(*shape, -1).view(np.uint8)
        words = words.view(np.uint32) if words.shape[-1] % 4 == 0 else words
        total += np.einsum("...i,i->...", words, _multipliers(words.shape[-1], index))
    return total


@functools.cache
def _multipliers(count: int, column: int) -> Array:
    return np.random.PCG64(column).random_raw(count) | np.uint64(1)


class Journal:
    """It keeps the steps since the oldest open episode began, within a limit."""

    def __init__(self, lanes: Lanes) -> None:
        self.blocks: list[Block] = []
        self.calls: list[Call] = []
        self._needed = 0  # calls, when they were last thinned
        self._count = lanes.count
        self._keeps_steps = lanes.can_repeat
        self._most = min(_MOST_ITERATIONS, _MOST_STEPS // lanes.count)

    def add(self, first: int, steps: Steps, started: list[int]) -> None:
        """`started` has the iteration at which each lane's open episode began."""
        if not self._keeps_steps:
            return
        end = first + len(steps.reward)
        oldest = min((each for each in started if end - each <= self._most), default=end)
        while self.blocks and self.blocks[0].first + len(self.blocks[0].reward) <= oldest:
            del self.blocks[0]
        if oldest < end:
            self.blocks.append(block_of(first, steps))

    def note(self, call: Call, started: list[int]) -> None:
        """Of the calls before every open episode, only each method's latest matters."""
        self.calls.append(call)
        if len(self.calls) > 2 * self._needed or not self._keeps_steps:
            oldest = max(min(started), call.turn // self._count - self._most) - 1
            turn = oldest * self._count if self._keeps_steps else call.turn + 1
            earlier = latest([each for each in self.calls if each.turn < turn])
            self.calls = earlier + [each for each in self.calls if each.turn >= turn]
            self._needed = len(self.calls)


def block_of(first: int, steps: Steps) -> Block:
    seen = fingerprints(steps.observation, 2)
    return Block(first, seen, steps.action.copy(), steps.reward.copy())


def copied(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """A call's arguments as a checkpoint gives them back, safe from later changes."""
    arrays = {name: array.copy() for name, array in trees.to_arrays((args, kwargs)).items()}
    args, kwargs = trees.from_arrays(arrays)
    return args, kwargs


def repeatable(stored: list[Any]) -> tuple[list[Call], list[str]]:
    """Those of a checkpoint's calls that can be made again, and a note on each that is missed."""
    calls = [Call(*call) for call in stored]
    kept = [x for x in calls if not (trees.first_unsaved(x) or x.method.startswith("__"))]
    return kept, [
        f"The latest call of {call.method} cannot be stored, so it was not repeated on the "
        "rebuilt envs. Call it again."
        for call in latest(calls)
        if not any(call is each for each in kept)
    ]


def latest(calls: list[Call]) -> list[Call]:
    """The last call of each method, in their order."""
    last = {call.method: index for index, call in enumerate(calls)}
    return [calls[index] for index in sorted(last.values())]
