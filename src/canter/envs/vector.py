"""A user's own Gymnasium vector env, in any autoreset mode."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from canter.envs.lanes import Ending, Lanes, method_of, read_rewards, reset_result, step_result
from canter.envs.wrappers import KeepFinal
from canter.errors import CanterError
from canter.leaf import Array, InvalidValueError
from canter.spaces import Spaces
from canter.steps import Steps, kept_info

_OVERWRITES_TO_BE_SURE = 8


class Vector(Lanes):
    """All lanes step together. A step that a lane spends on resetting is marked as not live."""

    steps_singly = False

    def __init__(self, name: str, env: VectorEnv, *, owned: bool) -> None:
        spaces = Spaces(env.single_observation_space, env.single_action_space)
        super().__init__(name, spaces, env.num_envs)
        self.env = env
        self._owned = owned
        self._spares: list[Any] = []
        self._mask_method = None if spaces.blocked is None else _mask_method(env.unwrapped)
        self._has_masks = self._mask_method is not None  # or the info has held one
        # `metadata` can be shared by every vector env of one class, so the attribute comes first.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self.steps_to_reset = int(self._mode is AutoresetMode.NEXT_STEP)
        self._resetting = np.zeros(self.count, bool)
        self._overwrites: int | None = 0  # None once final observations are known to be whole
        if self._mode is AutoresetMode.SAME_STEP and isinstance(env.unwrapped, SyncVectorEnv):
            self._overwrites = None
            env.unwrapped.envs = [
                each if isinstance(each, KeepFinal) else KeepFinal(each)
                for each in env.unwrapped.envs
            ]

    @property
    def objects(self) -> list[Any]:
        inner = self.env.unwrapped
        return (
            [env.unwrapped for env in inner.envs] if isinstance(inner, SyncVectorEnv) else [inner]
        )

    def reset(self, seed: int) -> None:
        self._resetting[:] = False
        try:
            observation, infos = reset_result(self.env, seed=seed)
            self._see(observation, infos)
        except Exception as error:
            self.locate(error, "in reset()")
            raise

    def step(self, row: Steps, lanes: range) -> list[Ending]:
        try:
            endings = self._step(row)
        except Exception as error:
            self.locate(error, f"step {self.steps + 1}")
            raise
        self.steps += int(np.count_nonzero(row.live))
        return endings

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        inner: Any = self.env.unwrapped
        try:
            for spare in self._spares:
                if callable(own := spare.get_wrapper_attr(method)):
                    with contextlib.suppress(Exception):  # it has no episode; the others report
                        own(*args, **kwargs)
            if hasattr(inner, "call"):
                return list(inner.call(method, *args, **kwargs))
            return [getattr(inner, method)(*args, **kwargs)]
        except AttributeError as error:
            raise CanterError(f"{self.name} has no method {method!r}: {error}") from error

    def goal_methods(self, name: str) -> list[Callable[..., Any] | None]:
        inner = self.env.unwrapped
        if isinstance(inner, SyncVectorEnv):
            return [method_of(inner.envs[0], name)]
        if not isinstance(inner, AsyncVectorEnv):
            return [getattr(inner, name, None)]
        # One failed call would end its workers, so the method is a spare env's, in this process.
        self._spares = self._spares or [inner.env_fns[0]()]
        return [method_of(self._spares[0], name)]

    def close(self) -> None:
        for env in [*self._spares, self.env] if self._owned else self._spares:
            env.close()

    def _step(self, row: Steps) -> list[Ending]:
        observation, reward, terminated, truncated, infos = step_result(
            self.env.step(row.action.copy())
        )
        is_over = np.logical_or(terminated, truncated)
        self._see(observation, infos, is_over & (self._mode is not AutoresetMode.SAME_STEP))
        for successor, current in zip(row.next_observation, self.observation, strict=True):
            successor[...] = current
        np.logical_not(self._resetting, out=row.live)
        np.multiply(read_rewards(reward, self.count), row.live, out=row.reward)
        np.logical_and(terminated, row.live, out=row.terminated)
        np.logical_and(is_over, row.live, out=row.ended)
        ended: list[int] = np.flatnonzero(row.ended).tolist()

        last_infos = infos
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting[:] = row.ended
        elif ended and self._mode is AutoresetMode.DISABLED:
            observation, first_infos = reset_result(
                self.env, options={"reset_mask": row.ended.copy()}
            )
            self._see(observation, first_infos, lanes=ended)
        elif ended:
            for lane in ended:
                self._take_final(row, lane, infos)
            last_infos = infos.get("final_info", infos)
        if row.info is not None:
            for lane, has_ended in enumerate(row.ended):
                row.info[lane] = kept_info(_lane_info(last_infos if has_ended else infos, lane))
        return [Ending(lane, _lane_info(last_infos, lane)) for lane in ended]

    def _see(
        self,
        observation: Any,
        infos: dict[str, Any],
        is_over: Array | None = None,
        lanes: list[int] | None = None,
    ) -> None:
        """`infos` are those of `lanes`, or of all."""
        for leaf, current in zip(self.spaces.leaves, self.observation, strict=False):
            current[...] = leaf.read(observation, (self.count,))
        if self.spaces.blocked is None or not (self._has_masks or "action_mask" in infos):
            return
        self._has_masks = True
        asked = self._mask_method() if self._mask_method and "action_mask" not in infos else None
        for lane in lanes or range(self.count):
            mask = _lane_mask(infos, lane) if asked is None else asked[lane]
            self.observation[-1][lane] = self.blocked(mask, is_over is not None and is_over[lane])

    def _take_final(self, row: Steps, lane: int, infos: dict[str, Any]) -> None:
        if "final_obs" not in infos:
            raise InvalidValueError(
                "an episode ended, but info has no 'final_obs', which same-step autoreset needs. "
                "Add it, or correct metadata['autoreset_mode']."
            )
        final = self.spaces.read(infos["final_obs"][lane])
        for successor, value in zip(row.next_observation, final, strict=False):
            successor[lane] = value
        if self.spaces.blocked is not None:
            mask = _lane_mask(infos.get("final_info", {}), lane)
            row.next_observation[-1][lane] = self.blocked(mask, ended=True)
        if self._overwrites is None or row.terminated[lane]:
            return
        # In another process, `reset` may overwrite the final observation before it is sent.
        leaves = len(self.spaces.leaves)
        if not _equal_in(lane, row.next_observation[:leaves], self.observation):
            self._overwrites = None
        elif not _equal_in(lane, row.next_observation[:leaves], row.observation):
            self._overwrites += 1
            if self._overwrites == _OVERWRITES_TO_BE_SURE:
                raise InvalidValueError(
                    "each final observation equals the next episode's first, so reset() seems to "
                    "overwrite the array that step() returned. Return a copy from step(), or build "
                    "the vector env with next-step autoreset."
                )


def _equal_in(lane: int, first: list[Array], second: list[Array]) -> bool:
    return all(np.array_equal(a[lane], b[lane]) for a, b in zip(first, second, strict=False))


def _mask_method(env: Any) -> Callable[[], Any] | None:
    """A function that gives every lane's mask, if the envs have the method."""
    if not isinstance(env, SyncVectorEnv | AsyncVectorEnv):
        return getattr(env, "action_masks", None)
    if isinstance(env, SyncVectorEnv):
        has_it = method_of(env.envs[0], "action_masks") is not None
    else:  # asking its workers for a missing attribute would end them
        has_it = env.call("has_wrapper_attr", "action_masks")[0]
    return (lambda: env.call("action_masks")) if has_it else None


def _lane_mask(infos: dict[str, Any], lane: int) -> Any:
    has_it = "action_mask" in infos and ("_action_mask" not in infos or infos["_action_mask"][lane])
    return infos["action_mask"][lane] if has_it else None


def _lane_info(infos: dict[str, Any], lane: int) -> dict[str, Any]:
    """One lane of a vector env's info, in which `_key` says which lanes have `key`."""
    info = {}
    for key, values in infos.items():
        if f"_{key}" in infos and not infos[f"_{key}"][lane]:
            continue
        if isinstance(values, dict):
            info[key] = _lane_info(values, lane)
        elif isinstance(values, np.ndarray | list) and np.shape(values)[:1] > (lane,):
            info[key] = values[lane]
    return info
