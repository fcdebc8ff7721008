"""The replay for use by itself, in a training loop of your own."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from canter.errors import CanterError
from canter.leaf import Array
from canter.perception import Perception
from canter.replay.priorities import Priorities
from canter.replay.reader import Reader
from canter.replay.sampling import Starts
from canter.replay.store import Store
from canter.settings import Count, Fraction, Span, checked
from canter.spaces import Spaces
from canter.steps import Steps


class Sample(NamedTuple):
    """Transitions [batch, ...]. The target for Q is `reward + discount * value(next)`."""

    observation: Any
    action: Array
    reward: Array
    discount: Array
    next_observation: Any
    weight: Array  # multiplies each loss
    ids: Array  # for `update_priorities`


class Replay:
    """A first-in first-out ring of steps, kept in the spaces' dtypes, with n-step returns.

    It holds the newest `capacity` steps, less one for each episode that ended among them: a final
    observation takes a row. With `frames`, add single observations, and sample stacks of them.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        capacity: int,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        frames: int = 1,
        prioritized: bool = False,
        alpha: float = 0.6,
        seed: int = 0,
    ) -> None:
        self.n_step: int = checked("n_step", n_step, Count)
        self.gamma: float = checked("gamma", gamma, Fraction)
        self._spaces = Spaces(observation_space, action_space, masked=False)
        perception = Perception(self._spaces, checked("frames", frames, Span))
        rows = checked("capacity", capacity, Count) + perception.reach
        self._store = Store(self._spaces, rows, 1, {})
        self._reader = Reader(self._store, perception, self.n_step, self.gamma)
        self._starts = Starts(self._store, perception.reach)
        self._priorities = None
        if checked("prioritized", prioritized, bool):
            self._priorities = Priorities(self._starts, checked("alpha", alpha, Fraction))
        elif alpha != 0.6:
            raise CanterError("alpha has no effect without prioritized=True. Leave it out.")
        self._rng = np.random.default_rng(seed)
        self._last = Steps.zeros(self._spaces, 1, 1, {})
        self._last.ended[...] = True

    def __len__(self) -> int:
        return int(np.count_nonzero(self._starts.is_start))

    @property
    def nbytes(self) -> int:
        """The memory that the ring takes when it is full."""
        return self._store.nbytes + (self._priorities.tree.nbytes if self._priorities else 0)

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
        follows_on = all(map(np.array_equal, step.observation, step.next_observation, strict=True))
        if not (follows_on or step.ended.item()):
            self._store.cut(0)
        for column, value in zip(step.next_observation, following, strict=True):
            column[...] = value
        step.terminated[...] = terminated
        step.ended[...] = terminated or truncated
        ids = self._store.add(step)
        if self._priorities:
            self._priorities.add(ids.ravel())
        else:
            self._starts.add(ids.ravel())

    def sample(self, batch_size: int, beta: float = 1.0) -> Sample:
        """Draw transitions, with replacement. `beta` is the exponent of the importance weights."""
        if not self._store.used:
            raise CanterError("The replay is empty. Add a step before sampling.")
        count, beta = checked("batch_size", batch_size, Count), checked("beta", beta, Fraction)
        if self._priorities:
            rows, weight = self._priorities.draw(self._rng, count, beta)
        elif beta != 1:
            raise CanterError("beta has no effect without prioritized=True. Leave it out.")
        else:
            rows, weight = self._starts.draw(self._rng, count), np.ones(count)
        drawn, nest = self._reader.steps(rows), self._spaces.nest
        return Sample(
            nest(drawn.now.columns),
            drawn.action,
            drawn.reward,
            drawn.discount,
            nest(drawn.next.columns),
            weight.astype(np.float32),
            self._store.id_at(rows),
        )

    def update_priorities(self, ids: Any, errors: Any) -> None:
        """Give a sample's steps their TD errors. Steps evicted since it was drawn are skipped."""
        if not self._priorities:
            raise CanterError("This replay has no priorities. Build it with prioritized=True.")
        store, ids, errors = self._store, np.ravel(ids), np.ravel(errors)
        if len(ids) != len(errors) or ids.dtype.kind != "i" or not np.isfinite(errors).all():
            raise CanterError("Give update_priorities a sample's ids, and a finite error for each.")
        rows = ids % store.size
        is_held = (store.id_at(rows) == ids) & self._starts.is_start[rows]
        self._priorities.update(rows[is_held], errors[is_held])
