"""Stepping an env under check, by the very code that training steps it with."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from canter.envs.collector import Collector, Episode
from canter.envs.copies import Copies
from canter.envs.lanes import Lanes
from canter.envs.making import EnvRecipe
from canter.envs.wrappers import Around
from canter.leaf import Array, Leaf
from canter.steps import Steps

Choose = Callable[[], Array]  # an action for each lane

_BLOCK = 50  # iterations on the tape
_WATCHED = 500  # observations that are looked at again


class Subject:
    """The one copy of an env that exists during a check."""

    lanes: Lanes

    def __init__(self, recipe: EnvRecipe) -> None:
        self.recipe = recipe
        self.env: Any = None
        self.spy: Spy | None = None  # there is none around a vector env, or Atari's
        self.was_made = False
        self._resources = contextlib.ExitStack()

    def build(self) -> None:
        """Afresh, once any earlier copy is closed."""
        self.close()
        recipe = self.recipe
        if not recipe.is_atari:
            self.env = recipe.make()
            self.was_made = True
            if not recipe.is_instance and hasattr(self.env, "close"):
                self._resources.callback(self.env.close)
            self.spy = None if isinstance(self.env, VectorEnv) else Spy(self.env)
            stepped: Any = self.spy or self.env
            recipe = dataclasses.replace(recipe, env=stepped, arguments={})
        self.lanes = recipe.build(1 if recipe.is_atari else None)
        self._resources.callback(self.lanes.close)
        if isinstance(self.lanes, Copies):  # as in its user's own loop, where no one seeds them
            self.lanes.shares_globals = True
        self.lanes.name, self.was_made = self.recipe.name, True
        if self.spy is not None:
            self.spy.leaves = self.lanes.spaces.leaves

    def close(self) -> None:
        self._resources.close()

    def registered(self, name: str) -> Any:
        """A field of its registration, if it has one."""
        return getattr(getattr(self.env, "spec", None), name, None)


class Spy(Around):
    """Around an env, it sees what lanes hide: its own time, and changes to what it returned."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.leaves: list[Leaf] = []
        self.step_seconds: list[float] = []
        self.reset_seconds: list[float] = []
        self.overwritten: str | None = None  # the name of such a leaf
        self._last: Any = None
        self._copies: list[Array] = []  # of the last observation's leaves

    def reset(self, **arguments: Any) -> Any:
        return self._call(self.reset_seconds, functools.partial(self._env.reset, **arguments))

    def step(self, action: Any) -> Any:
        return self._call(self.step_seconds, functools.partial(self._env.step, action))

    def _call(self, durations: list[float], call: Callable[[], Any]) -> Any:
        started = time.perf_counter()
        result = call()
        durations.append(time.perf_counter() - started)
        if len(self.step_seconds) < _WATCHED and not self.overwritten:
            with contextlib.suppress(Exception):  # the lanes explain a malformed result
                for leaf, copy in zip(self.leaves, self._copies, strict=False):
                    if not np.array_equal(leaf.pick(self._last), copy):
                        self.overwritten = leaf.name
                self._last = result[0]
                self._copies = [np.array(leaf.pick(self._last)) for leaf in self.leaves]
        return result


class Play:
    """Episodes from a seed, under one way of choosing actions."""

    def __init__(self, lanes: Lanes, seed: int, choose: Choose, seconds: float) -> None:
        self.episodes: list[Episode] = []
        self.stepping_seconds = 0.0  # with the lanes' own work
        self._deadline = time.perf_counter() + seconds
        self._lanes, self._choose = lanes, choose
        self._collector = Collector(
            lanes, seed, self.episodes.append, _BLOCK, keeps_info=lanes.spaces.goals is not None
        )

    @property
    def iterations(self) -> int:
        return self._collector.iterations

    def blocks(self, is_enough: Callable[[], bool]) -> Iterator[Steps]:
        """Its steps [time, lane], until there are enough or time is up. There is at least one."""
        collector, is_over = self._collector, False
        while not is_over:
            collector.begin(self._choose())
            started = time.perf_counter()
            try:
                collector.step(self._lanes.count)
            except Exception:
                if collector.recorded:  # the steps before may show other faults
                    yield collector.tape.at(slice(collector.recorded))
                raise
            now = time.perf_counter()
            self.stepping_seconds += now - started
            is_over = is_enough() or now > self._deadline
            if is_over or collector.recorded == _BLOCK:
                yield collector.tape.at(slice(collector.recorded))
                collector.clear()


def at_random(lanes: Lanes, seed: int) -> Choose:
    rng = np.random.default_rng(seed)
    return lambda: lanes.spaces.random_actions(rng, lanes.observation)


def held_at(lanes: Lanes, bound: Array) -> Choose:
    """Always the action at a bound [size], as a trained policy may choose; under a mask, any."""
    spaces, otherwise = lanes.spaces, at_random(lanes, 0)
    held = np.where(np.isfinite(bound), bound, 0).astype(spaces.action.dtype)
    action = np.stack([held.reshape(spaces.action.shape)] * lanes.count)
    if (column := spaces.blocked) is None:
        return lambda: action
    return lambda: otherwise() if lanes.observation[column].any() else action
