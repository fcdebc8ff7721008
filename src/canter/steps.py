"""Environment steps on their way from the collector to a store."""

import copy
from typing import Any, NamedTuple

import numpy as np

from canter.leaf import Array
from canter.spaces import Spaces

LARGEST_INFO_VALUE = 4096  # bytes


class Steps(NamedTuple):
    """Raw steps in the spaces' dtypes. Every array starts with [time, lane]; a lane is one env."""

    observation: list[Array]
    action: Array
    reward: Array
    next_observation: list[Array]  # at an ending, the episode's final observation
    terminated: Array
    ended: Array  # terminated or truncated
    live: Array  # False for a step spent on resetting; if it has `ended`, it cuts the episode
    extras: dict[str, Array]  # what `act` asked to have stored
    carry: Array | None = None  # of the agent's memory, once it has seen the observation
    info: Array | None = None  # dicts, if they are wanted

    @classmethod
    def zeros(
        cls,
        spaces: Spaces,
        time: int,
        lanes: int,
        extras: dict[str, Array],
        carries: int = 0,
        keeps_info: bool = False,
    ) -> Steps:
        """`extras` gives an example [lane, ...] of each."""
        return cls(
            observation=spaces.zeros(time, lanes),
            action=spaces.action.zeros(time, lanes),
            reward=np.zeros((time, lanes)),
            next_observation=spaces.zeros(time, lanes),
            terminated=np.zeros((time, lanes), bool),
            ended=np.zeros((time, lanes), bool),
            live=np.ones((time, lanes), bool),
            extras={name: np.zeros((time, *x.shape), x.dtype) for name, x in extras.items()},
            carry=np.zeros((time, lanes, carries), np.float32) if carries else None,
            info=np.empty((time, lanes), object) if keeps_info else None,
        )

    def put(self, lanes: slice, steps: Steps) -> None:
        """Write `steps` into the first rows of these lanes. What they lack is left as it is."""
        pairs: list[tuple[Any, Any]] = [
            *zip(self.observation, steps.observation, strict=True),
            *zip(self.next_observation, steps.next_observation, strict=True),
            *((self.extras[name], extra) for name, extra in steps.extras.items()),
            *(pair for pair in zip(self, steps, strict=True) if isinstance(pair[1], np.ndarray)),
        ]
        for column, values in pairs:
            column[: len(steps.reward), lanes] = values

    def at(self, time: int | slice) -> Steps:
        """A view of part of the time axis. An int drops the axis."""
        return Steps(
            [leaf[time] for leaf in self.observation],
            self.action[time],
            self.reward[time],
            [leaf[time] for leaf in self.next_observation],
            self.terminated[time],
            self.ended[time],
            self.live[time],
            {name: extra[time] for name, extra in self.extras.items()},
            None if self.carry is None else self.carry[time],
            None if self.info is None else self.info[time],
        )


def kept_info(info: dict[str, Any] | None) -> dict[str, Any]:
    """A step's info, safe from the env's later changes to it, and without its large arrays."""
    kept: dict[str, Any] = {}
    for key, value in (info or {}).items():
        if isinstance(value, dict):
            kept[key] = kept_info(value)
        elif not isinstance(value, np.ndarray | list):
            kept[key] = value
        elif getattr(value, "nbytes", 0) <= LARGEST_INFO_VALUE:
            kept[key] = copy.copy(value)
    return kept


def even_part(total: int, most: int) -> int:
    """The size of each of the fewest equal parts, of at most `most`, that cover `total`."""
    return -(-total // -(-total // most))


def running_sums(values: Array, decay: Array) -> Array:
    """sums[t] = values[t] + decay[t] * sums[t - 1], along the first axis, in log(time) passes."""
    sums, decay = values.astype(np.float64), decay.astype(np.float64)
    shift = 1
    while shift < len(sums):
        sums[shift:] += decay[shift:] * sums[:-shift]
        decay[shift:] *= decay[:-shift]
        shift *= 2
    return sums
