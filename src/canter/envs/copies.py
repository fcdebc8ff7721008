"""Ordinary envs, stepped one after another in this process."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from canter.envs.lanes import (
    Ending,
    Lanes,
    close_all,
    method_of,
    read_rewards,
    reset_result,
    step_result,
)
from canter.envs.randomness import Randomness
from canter.envs.seeding import SharedStreams, Streams
from canter.errors import CanterError
from canter.leaf import LARGEST_VALUE
from canter.spaces import Spaces
from canter.steps import Steps, kept_info

_PLAIN_NUMBERS = (float, np.float64, np.float32, int)
_ABSENT = object()


class Copies(Lanes):
    """An env that ends is reset in the same step, so no step is wasted."""

    steps_singly = can_repeat = True

    def __init__(
        self, name: str, spaces: Spaces, envs: list[Any], *, owned: bool, is_threaded: bool = False
    ) -> None:
        super().__init__(name, spaces, len(envs))
        self.envs = envs
        self.first: int | None = None  # a worker's first copy, for messages
        self.shares_globals = is_threaded  # or else each env has its own global generators
        self._owned = owned
        self._streams: list[Streams | SharedStreams] = [SharedStreams()] * self.count
        self._randomness: list[Randomness] = []
        self._before_reset: list[dict[str, Any] | None] = [None] * self.count
        self._reads_masks = spaces.blocked is not None
        self._mask_methods = [method_of(env, "action_masks") for env in envs]
        self._has_masks = self._mask_methods[0] is not None  # or the info has held one

    @property
    def objects(self) -> list[Any]:
        return [getattr(env, "unwrapped", env) for env in self.envs]

    def reset(self, seed: int) -> None:
        for lane, env in enumerate(self.envs):
            # Some envs draw their start from their own spaces.
            env.observation_space.seed(seed + lane)
            env.action_space.seed(seed + lane)
            if not self.shares_globals:
                self._streams[lane] = Streams(seed + lane)
            self._reset(lane, seed=seed + lane)

    def step(self, row: Steps, lanes: range) -> list[Ending]:
        if not (self._streams[0].draws and all(each.draws for each in self._streams)):
            return self._step(row, lanes, restores=True)
        outside = random.getstate()
        try:
            return self._step(row, lanes, restores=False)
        finally:
            random.setstate(outside)

    def _step(self, row: Steps, lanes: range, restores: bool) -> list[Ending]:
        actions = row.action.copy()  # an env may keep its action, or change it in place
        is_box = self.spaces.action.is_box
        leaves = list(zip(self.spaces.leaves, self.observation, row.next_observation, strict=False))
        endings = []
        for lane in lanes:
            try:
                action = actions[lane, ...] if is_box else actions[lane]
                observation, reward, terminated, truncated, info = step_result(
                    self._streams[lane].step(self.envs[lane].step, action, restores)
                )
                for leaf, current, successor in leaves:
                    current[lane] = successor[lane] = leaf.read(observation)
                if self._reads_masks and (self._has_masks or (info and "action_mask" in info)):
                    # Nothing is chosen after termination, and the env may have no mask to give.
                    mask = None if terminated else self._mask(lane, info)
                    blocked = self.blocked(mask, bool(truncated))
                    self.observation[-1][lane] = row.next_observation[-1][lane] = blocked
                if type(reward) not in _PLAIN_NUMBERS or not abs(reward) < LARGEST_VALUE:
                    reward = read_rewards(reward, 1)[0]
            except Exception as error:
                self.locate(error, f"step {self.steps + 1}{self._which(lane)}")
                raise
            self.steps += 1
            row.reward[lane] = reward
            if row.info is not None:
                row.info[lane] = kept_info(info)
            if terminated or truncated:
                row.terminated[lane] = bool(terminated)
                row.ended[lane] = True
                endings.append(Ending(lane, dict(info or {})))  # `reset` may reuse the dict
                self.restart(lane)
        return endings

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        return [self.call_lane(lane, method, args, kwargs) for lane in range(self.count)]

    def call_lane(self, lane: int, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        found = method_of(self.envs[lane], method, _ABSENT)
        if found is _ABSENT:
            raise CanterError(f"{self.name} has no method {method!r}. Check its name.")
        return self._streams[lane].call(found, *args, **kwargs) if callable(found) else found

    def track_randomness(self) -> None:
        self._randomness = list(map(Randomness, self.envs, self._streams, strict=True))

    def random_states(self, lane: int) -> tuple[dict[str, Any] | None, dict[str, Any]]:
        return self._before_reset[lane], self._randomness[lane].states()

    def set_random_states(self, lane: int, states: dict[str, Any]) -> None:
        self._randomness[lane].set(states)

    def restart(self, lane: int) -> None:
        if self._randomness:
            self._before_reset[lane] = self._randomness[lane].before_reset()
        self._reset(lane)

    def goal_methods(self, name: str) -> list[Callable[..., Any] | None]:
        return [method_of(self.envs[0], name)]

    def close(self) -> None:
        close_all(self.envs if self._owned else [])

    def _reset(self, lane: int, **arguments: int) -> None:
        try:
            observation, info = self._streams[lane].call(reset_result, self.envs[lane], **arguments)
            for leaf, current in zip(self.spaces.leaves, self.observation, strict=False):
                current[lane] = leaf.read(observation)
            if self._reads_masks and (self._has_masks or "action_mask" in info):
                self.observation[-1][lane] = self.blocked(self._mask(lane, info), ended=False)
        except Exception as error:
            self.locate(error, f"in reset() at step {self.steps}{self._which(lane)}")
            raise

    def _mask(self, lane: int, info: dict[str, Any] | None) -> Any:
        self._has_masks = True
        mask, method = (info or {}).get("action_mask"), self._mask_methods[lane]
        return mask if mask is not None else method() if callable(method) else method

    def _which(self, lane: int) -> str:
        is_alone = self.count == 1 and self.first is None
        return "" if is_alone else f" (copy {(self.first or 0) + lane})"
