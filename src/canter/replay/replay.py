"""The replay for use by itself, in a training loop of your own."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from canter.errors import CanterError
from canter.leaf import Array
from canter.replay.sampling import uniform
from canter.replay.store import Store
from canter.settings import Count, Fraction, checked
from canter.spaces import Spaces
from canter.steps import Steps


class Sample(NamedTuple):
    """Transitions [batch, ...]. The target for Q is `reward + discount * value(next)`."""

    observation: Any
    action: Array
    reward: Array
    discount: Array
    next_observation: Any


class Replay:
    """A first-in first-out ring of steps, kept in the spaces' dtypes, with n-step returns.

    It holds the newest `capacity` steps, less one for each episode that ended among them: a final
    observation takes a row.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        capacity: int,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        seed: int = 0,
    ) -> None:
        self.n_step: int = checked("n_step", n_step, Count)
        self.gamma: float = checked("gamma", gamma, Fraction)
        self._spaces = Spaces(observation_space, action_space)
        self._store = Store(self._spaces, checked("capacity", capacity, Count), 1, {})
        self._rng = np.random.default_rng(seed)
        self._last = Steps.zeros(self._spaces, 1, 1, {})
        self._last.ended[...] = True

    def __len__(self) -> int:
        return len(self._store)

    @property
    def nbytes(self) -> int:
        """The memory that the ring takes when it is full."""
        return self._store.nbytes

    def add(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool = False,
        truncated: bool = False,
    ) -> None:
        """Append a step. One that does not start where the last one led starts a new episode."""
        spaces, step = self._spaces, self._last
        now, following = spaces.read(observation), spaces.read(next_observation)
        step.action[...] = spaces.action.read(action)
        step.reward[...] = reward
        if not np.isfinite(step.reward).all():
            raise CanterError(f"The reward is {reward}. Give a finite number.")
        for column, value in zip(step.observation, now, strict=True):
            column[...] = value
        follows_on = all(map(np.array_equal, step.observation, step.next_observation))
        if not (follows_on or step.ended.item()):
            self._store.cut(0)
        for column, value in zip(step.next_observation, following, strict=True):
            column[...] = value
        step.terminated[...] = terminated
        step.ended[...] = terminated or truncated
        self._store.add(step)

    def sample(self, batch_size: int) -> Sample:
        """Draw transitions uniformly, with replacement."""
        if not self._store.used:
            raise CanterError("The replay is empty. Add a step before sampling.")
        rows = uniform(self._store, self._rng, checked("batch_size", batch_size, Count))
        drawn = self._store.read(rows, self.n_step, self.gamma)
        nest = self._spaces.nest
        return Sample(
            nest(drawn.observation),
            drawn.action,
            drawn.reward,
            drawn.discount,
            nest(drawn.next_observation),
        )
