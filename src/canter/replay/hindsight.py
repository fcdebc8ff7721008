"""Hindsight experience replay (Andrychowicz et al., 2017): goals are substituted on reading."""

from typing import Literal

import numpy as np

from canter.goals import GoalRules
from canter.leaf import Array
from canter.replay.pieces import held
from canter.replay.store import Store
from canter.spaces import Goals
from canter.steps import Steps

Strategy = Literal["future", "final", "episode"]


class Hindsight:
    """Keeps, beside each step of a store, what is needed to judge it under another goal."""

    kept = "_open_since", "rules"

    def __init__(
        self,
        store: Store,
        goals: Goals,
        rules: list[GoalRules],
        strategy: Strategy,
        fraction: float,
        rng: np.random.Generator,
    ) -> None:
        self.store = store
        self.goals = goals
        self.rules = rules  # of each task
        self._strategy = strategy
        self._fraction = fraction
        self._rng = rng
        self.info = np.empty(store.size, object)
        self.own_reward = np.zeros(store.size, np.float32)  # had its result been the goal
        self.closeness = np.zeros(store.size, np.float32)  # to its real goal
        # The ids of the first and the final observation of each step's episode; 0 while it is open.
        self._bounds = np.zeros((2, store.size), np.int64)
        self._open_since = store.cursor.copy()

    def add(self, ids: Array, steps: Steps) -> None:
        """Take in the steps that the store has just given these ids [time, lane]."""
        assert steps.info is not None
        store, goals, live = self.store, self.goals, steps.live
        rows = ids[live] % store.size
        self.info[rows] = steps.info[live]
        for task, rules in enumerate(self.rules):
            own = live & (ids % store.tasks == task) if store.tasks > 1 else live
            places = ids[own] % store.size
            self.own_reward[places], self.closeness[places] = rules.observe(
                steps.next_observation[goals.achieved][own],
                steps.observation[goals.desired][own],
                steps.next_observation[goals.desired][own],
                steps.info[own],
                steps.reward[own],
                steps.terminated[own],
            )
        self._bounds[:, rows] = 0
        for time, lane in zip(*steps.ended.nonzero(), strict=True):
            final = ids[time, lane] + store.lanes * live[time, lane]
            first = self._open_since[lane]
            episode = np.arange(max(first, int(store.oldest(lane))), final, store.lanes)
            self._bounds[:, episode % store.size] = [[first], [final]]
            self._open_since[lane] = final + store.lanes

    def columns(self) -> dict[str, Array]:
        """What it keeps for each row, and never changes."""
        return {"info": self.info, "own_reward": self.own_reward, "closeness": self.closeness}

    def find_bounds(self) -> None:
        """From the rows of a store that has been restored."""
        store, lanes = self.store, self.store.lanes
        for lane, oldest in enumerate(held(store)[0]):
            ids = np.arange(oldest, self._open_since[lane], lanes)
            is_final = ~store.is_step[ids % store.size]
            finals = ids[is_final]
            episode = is_final.cumsum() - is_final
            firsts = np.concatenate([[oldest], finals + lanes])
            self._bounds[:, ids % store.size] = firsts[episode], finals[episode]

    def forget(self) -> None:
        """Its store is empty."""
        self._open_since[:] = self.store.cursor

    def substitute(self, rows: Array) -> Substitution:
        """New goals for some of the steps at `rows` [count]."""
        store, lanes = self.store, self.store.lanes
        chosen = np.flatnonzero(self._rng.random(len(rows)) < self._fraction)
        rows = rows[chosen] % store.size
        lane = rows % lanes
        first, final = self._bounds[:, rows]
        is_open = final == 0
        goal = final = np.where(is_open, store.cursor[lane], final)
        if self._strategy != "final":
            if self._strategy == "future":
                first = store.id_at(rows)
            else:
                first = np.where(is_open, self._open_since[lane], first)
                first = np.maximum(first, store.oldest(lane))
            results = (final - first) // lanes
            goal = final - lanes * (self._rng.random(len(rows)) * results).astype(np.int64)
        return Substitution(self, chosen, store.observation[self.goals.achieved][goal % store.size])


class Substitution:
    """A batch in which the `chosen` steps have new goals."""

    def __init__(self, hindsight: Hindsight, chosen: Array, goals: Array) -> None:
        self._hindsight = hindsight
        self._chosen = chosen
        self._desired = hindsight.goals.desired
        self._goals = goals.astype(hindsight.store.observation[self._desired].dtype, copy=False)

    def outcome(self, rows: Array) -> tuple[Array, Array]:
        """The reward and the termination of one step [count] for each in the batch."""
        hindsight, store = self._hindsight, self._hindsight.store
        reward, terminated = store.outcome(rows)
        achieved = store.observation[hindsight.goals.achieved]
        for task, rules in enumerate(hindsight.rules):
            is_own = rows[self._chosen] % store.tasks == task if store.tasks > 1 else ...
            chosen = self._chosen[is_own]
            places = rows[chosen] % store.size
            reward[chosen], terminated[chosen] = rules.judge(
                achieved.take(places + store.lanes, 0, mode="wrap"),
                self._goals[is_own],
                hindsight.info[places],
                terminated[chosen],
                hindsight.own_reward[places],
                hindsight.closeness[places],
            )
        return reward, terminated

    def set_goals(self, *observations: list[Array]) -> None:
        for columns in observations:
            columns[self._desired][self._chosen] = self._goals
