"""A run's replay, put together from its settings: what is drawn, and how it is read."""

import typing
from typing import Any

import numpy as np

from canter.algorithms import OffPolicy
from canter.envs.lanes import EnvSet
from canter.goals import GOAL_METHODS, GoalRules
from canter.kept import restore, state_of
from canter.leaf import Array
from canter.replay.hindsight import Hindsight, Strategy
from canter.replay.pieces import held, spans
from canter.replay.priorities import Priorities, sequence_errors
from canter.replay.reader import Reader, Transitions
from canter.replay.sampling import Starts
from canter.replay.store import Store
from canter.steps import Steps
from canter.training.acting.policy import Policy

Weighted = tuple[Transitions, Array | None]  # the weights are None if every one is 1


class Experience:
    """A batch is `batch` starts, each of a sequence with a memory and of one step without."""

    def __init__(
        self,
        policy: Policy,
        lanes: EnvSet,
        extras: dict[str, Array],
        rng: np.random.Generator,
        has_dataset: bool = False,
    ) -> None:
        algorithm, perception = policy.algorithm, policy.perception
        assert isinstance(algorithm, OffPolicy)
        self._algorithm, self._policy, self._lanes, self._rng = algorithm, policy, lanes, rng
        self._length = algorithm.sequence_length if algorithm.memory else 1
        self.burn_in = algorithm.burn_in if algorithm.memory else 0
        self.batch = -(-algorithm.batch_size // self._length)

        capacity = int(algorithm.buffer_size)
        capacity = capacity if has_dataset else min(capacity, 2 * (policy.budget + lanes.count))
        # Room for what is read around a step, so that a start is always there to be drawn.
        capacity += (perception.reach + self.burn_in + self._length - 1) * lanes.count
        self.store = Store(
            lanes.spaces, capacity, lanes.count, extras, policy.carries, self._length
        )
        self._starts = Starts(self.store, perception.reach, self._length, self.burn_in)
        self.priorities = None
        if algorithm.prioritized:
            self.priorities = Priorities(self._starts, algorithm.priority_alpha)
        self._hindsight = self._make_hindsight() if algorithm.hindsight else None
        self._reader = Reader(
            self.store, perception, int(algorithm.n_step), float(algorithm.gamma), self._hindsight
        )

    def add(self, ids: Array, steps: Steps) -> Array:
        """Take in steps that the store has just given `ids`. Returns the starts that read them."""
        if self._hindsight:
            self._hindsight.add(ids, steps)
        if self.priorities:
            return self.priorities.add(ids[steps.live])
        if self._policy.perception.reach:
            return self._starts.add(ids[steps.live])[1]
        return ids

    def columns(self) -> dict[str, Array]:
        """Beside the store's, the arrays whose value for a row never changes."""
        return self._hindsight.columns() if self._hindsight else {}

    def state(self, with_rows: bool) -> dict[str, Any]:
        """What does change is listed by id, so that a larger store can take it."""
        state = {"hindsight": state_of(self._hindsight)}
        if with_rows and (self.priorities or self._policy.perception.reach):
            rows = spans(*held(self.store)) % self.store.size
            state["is_start"] = np.packbits(self._starts.is_start[rows])
            if self.priorities:
                state["priorities"] = self.priorities.of(rows), float(self.priorities.largest)
        return state

    def restore(self, state: dict[str, Any], rows_state: dict[str, Any] | None) -> None:
        """The store has its rows again, or none."""
        if self._hindsight:
            restore(self._hindsight, state["hindsight"])
            (self._hindsight.find_bounds if rows_state else self._hindsight.forget)()
        if rows_state and (self.priorities or self._policy.perception.reach):
            rows = spans(rows_state["oldest"], rows_state["end"]) % self.store.size
            self._starts.is_start[rows] = np.unpackbits(state["is_start"], count=len(rows))
            if self.priorities:
                self.priorities.restore(rows, *state["priorities"])

    def draw(self, count: int) -> Weighted:
        if not self.priorities:
            return self.read(self._starts.draw(self._rng, count))
        first_beta = self._algorithm.priority_beta
        beta = first_beta + (1 - first_beta) * min(self._lanes.steps / self._policy.budget, 1)
        return self.read(*self.priorities.draw(self._rng, count, beta))

    def padded(self, starts: Array, count: int) -> Array:
        """The starts, and then any others, up to `count`."""
        others = self._starts.draw(self._rng, count)[len(starts) :]
        return np.concatenate([starts, others])

    def read(self, starts: Array, importance: Array | None = None) -> Weighted:
        return self._read(self._reader, starts, importance)

    def example(self, count: int) -> Weighted:
        """What `read` gives, for its shapes."""
        reader = Reader(self.store, self._policy.perception, int(self._algorithm.n_step))
        return self._read(reader, np.zeros(count, np.int64), None)

    def write_back(self, errors: Array) -> None:
        """Give the starts last read the priorities of their steps' errors."""
        assert self.priorities
        if self._algorithm.memory:
            errors = sequence_errors(errors.reshape(self._is_real.shape), self._is_real)
        self.priorities.update(self._last_read, errors)

    def _read(self, reader: Reader, starts: Array, importance: Array | None) -> Weighted:
        self._last_read = starts
        if importance is None and (self.priorities or self._algorithm.memory):
            importance = np.ones(len(starts))
        if importance is None or not self._algorithm.memory:
            return reader.steps(starts), importance
        transitions, self._is_real = reader.sequences(starts, self._length, self.burn_in)
        return transitions, (importance[:, None] * self._is_real).ravel()

    def _make_hindsight(self) -> Hindsight:
        algorithm, lanes = self._algorithm, self._lanes
        goals, methods = lanes.spaces.goals, map(lanes.goal_methods, GOAL_METHODS)
        assert goals
        rules = [GoalRules(reward, ends) for reward, ends in zip(*methods, strict=True) if reward]
        strategy = typing.cast(Strategy, algorithm.hindsight)
        return Hindsight(
            self.store, goals, rules, strategy, algorithm.hindsight_fraction, self._rng
        )
