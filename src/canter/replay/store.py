"""A ring of raw steps with one lane for each env copy."""

from typing import NamedTuple

import numpy as np

from canter.leaf import Array
from canter.spaces import Spaces
from canter.steps import Steps


class Transitions(NamedTuple):
    """Steps as a learner reads them: value(observation) = reward + discount * value(next)."""

    observation: list[Array]
    action: Array
    reward: Array
    discount: Array
    next_observation: list[Array]
    extras: dict[str, Array]


class Store:
    """Each observation is stored once: a step's successor is the next row of its lane.

    An episode's final observation has a row of its own, and so has the newest observation of an
    open episode. Neither is a step, so a walk along a lane stops by itself at an episode's end and
    at the write cursor.

    A row's id never repeats: it is `lanes * (rows written to the lane before it) + lane`. Its
    successor is `id + lanes`, and it lives at `id % size` until newer rows evict it.
    """

    def __init__(self, spaces: Spaces, capacity: int, lanes: int, extras: dict[str, Array]) -> None:
        self.lanes = lanes
        self.size = (-(-capacity // lanes) + 1) * lanes
        self.cursor = np.arange(lanes)  # [lane]: the id that the lane's next step gets
        self.used = 0  # only rows before this position have been written
        self.observation = spaces.zeros(self.size)
        self.action = spaces.action.zeros(self.size)
        self.reward = np.zeros(self.size, np.float32)
        self.is_step = np.zeros(self.size, bool)
        self.is_terminal = np.zeros(self.size, bool)  # of rows that are not steps
        self.extras = {
            name: np.zeros((self.size, *example.shape[1:]), example.dtype)
            for name, example in extras.items()
        }

    def __len__(self) -> int:
        """The number of steps held."""
        return int(np.count_nonzero(self.is_step))

    @property
    def nbytes(self) -> int:
        columns = [*self.observation, self.action, self.reward, self.is_step, self.is_terminal]
        return sum(column.nbytes for column in [*columns, *self.extras.values()])

    def add(self, steps: Steps) -> Array:
        """Append steps and return their ids [time, lane]. Ids of steps not live mean nothing."""
        time = len(steps.reward)
        if time > 1 and (2 * time + 1) * self.lanes > self.size:  # the block could lap itself
            halves = slice(time // 2), slice(time // 2, None)
            return np.concatenate([self.add(steps.at(half)) for half in halves])
        stride = np.add(steps.live, steps.ended, dtype=np.int64)
        stride *= self.lanes
        after = stride.cumsum(axis=0) if time > 1 else stride.copy()
        after += self.cursor
        ids, self.cursor = after - stride, after[-1]
        live = ... if np.count_nonzero(steps.live) == ids.size else steps.live
        rows = ids[live] % self.size
        successors = (rows + self.lanes) % self.size

        # Successors first: most of them are the next step's row, which then overwrites them.
        self.is_step[successors] = False
        self.is_terminal[successors] = steps.terminated[live]
        for column, leaf, next_leaf in zip(
            self.observation, steps.observation, steps.next_observation, strict=True
        ):
            column[successors] = next_leaf[live]
            column[rows] = leaf[live]
        self.is_step[rows] = True
        self.action[rows] = steps.action[live]
        self.reward[rows] = steps.reward[live]
        for name, column in self.extras.items():
            column[rows] = steps.extras[name][live]
        if self.used < self.size:
            self.used = min(self.size, max(self.cursor.tolist()) + self.lanes)
        return ids

    def cut(self, lane: int) -> None:
        """Close the lane's open episode as truncated at its newest observation."""
        self.cursor[lane] += self.lanes

    def read(self, ids: Array, n_step: int, gamma: float) -> Transitions:
        """The n-step transitions that start at `ids`, shorter where the episode or the data end."""
        first = ids % self.size  # `take` wraps by repeated subtraction, so keep indices small
        reward = self.reward.take(first)
        discount = np.full(ids.shape, gamma, np.float32)
        last = first + self.lanes
        for _ in range(n_step - 1):
            goes_on = self.is_step.take(last, mode="wrap")
            reward += goes_on * discount * self.reward.take(last, mode="wrap")
            discount[goes_on] *= gamma
            last += goes_on * self.lanes
        return self.between(first, last, reward, discount)

    def between(self, first: Array, last: Array, reward: Array, discount: Array) -> Transitions:
        """Transitions between two sets of positions. `discount` is zeroed at terminal ones."""
        discount[self.is_terminal.take(last, mode="wrap")] = 0
        return Transitions(
            [column.take(first, 0, mode="wrap") for column in self.observation],
            self.action.take(first, 0, mode="wrap"),
            reward,
            discount,
            [column.take(last, 0, mode="wrap") for column in self.observation],
            {name: column.take(first, 0, mode="wrap") for name, column in self.extras.items()},
        )

    def grow(self) -> None:
        """Double the ring. Ids stay as they are."""
        old_size, self.size = self.size, 2 * self.size
        # Tiling puts every id where it belongs, and a stale twin half a ring away from it.
        rows = np.arange(self.size)
        newest = self.cursor[rows % self.lanes]
        fresh = (newest - rows) % self.size <= old_size
        self.observation = [np.concatenate([column] * 2) for column in self.observation]
        self.action, self.reward, self.is_step, self.is_terminal = (
            np.concatenate([column] * 2)
            for column in (self.action, self.reward, self.is_step, self.is_terminal)
        )
        self.extras = {name: np.concatenate([column] * 2) for name, column in self.extras.items()}
        self.is_step &= fresh & (rows != newest % self.size)
        self.used = self.size
