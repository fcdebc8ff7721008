"""The few wrappers that Canter puts around or inside a user's env."""

import copy
from typing import Any

import gymnasium
from gymnasium import wrappers

from canter.envs.lanes import method_of, step_result


def check_first_step(env: Any) -> Any:
    """Gymnasium's wrappers would unpack an old env's four values before we could explain them."""
    outer, inner = None, env
    while isinstance(inner, wrappers.TimeLimit | wrappers.OrderEnforcing):
        outer, inner = inner, inner.env
    if outer is not None:
        outer.env = _FirstStepChecked(outer)
    return env


class _FirstStepChecked(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Stands between an env and its wrapper for one step, and then takes itself out."""

    def __init__(self, outer: gymnasium.Wrapper[Any, Any, Any, Any]) -> None:
        super().__init__(outer.env)
        self._outer = outer

    def step(self, action: Any) -> Any:
        self._outer.env = self.env
        return step_result(self.env.step(action))


class Around:
    """A wrapper of anything that has `reset` and `step`, though it be no Gymnasium env."""

    def __init__(self, env: Any) -> None:
        self._env = env

    @property
    def unwrapped(self) -> Any:
        return getattr(self._env, "unwrapped", self._env)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


class TimeLimit(Around):
    """Gymnasium's own takes only its subclasses, and hides an old env's four values."""

    def __init__(self, env: Any, limit: int) -> None:
        super().__init__(env)
        self._limit, self._elapsed = limit, 0

    def reset(self, **arguments: Any) -> Any:
        self._elapsed = 0
        return self._env.reset(**arguments)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = step_result(self._env.step(action))
        self._elapsed += 1
        return observation, reward, terminated, truncated or self._elapsed >= self._limit, info


class KeepFinal(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Same-step autoreset keeps the final observation uncopied while `reset` may overwrite it.

    It also leaves no moment at which to ask for the final action mask.
    """

    def step(self, action: Any) -> Any:
        result = step_result(self.env.step(action))
        if result[3] and not result[2] and callable(method := method_of(self.env, "action_masks")):
            result = *result[:4], {"action_mask": method(), **result[4]}
        return copy.deepcopy(result) if result[2] or result[3] else result
