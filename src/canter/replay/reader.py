"""Reading a store: n-step returns, stacks of frames, and sequences for a memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from canter.leaf import Array
from canter.perception import Past, Perception
from canter.replay.hindsight import Hindsight
from canter.replay.store import Store

Outcome = Callable[[Array], tuple[Array, Array]]  # positions -> rewards, and terminations


class Sight(NamedTuple):
    """Raw observations as an agent perceives them.

    In sequences, whatever has a past is [sequence, time, ...], and the carry is that of time 0.
    """

    columns: list[Any]  # a stacked one has an axis of frames before its own, oldest first
    past: Past | None = None
    at: Any = None  # [sequence, step]: the times that are meant; None for the last ones


class Transitions(NamedTuple):
    """Steps as a learner reads them: value(now) = reward + discount * value(next)."""

    now: Sight
    action: Array
    reward: Array
    discount: Array
    next: Sight
    extras: dict[str, Array]


class Reader:
    """Positions given to it may be up to one lap beyond the ring, or before it."""

    def __init__(
        self,
        store: Store,
        perception: Perception,
        n_step: int = 1,
        gamma: float = 1.0,
        hindsight: Hindsight | None = None,
    ) -> None:
        self.store = store
        self._perception = perception
        self._n_step = n_step
        self._gamma = gamma
        self._hindsight = hindsight

    def steps(self, first: Array) -> Transitions:
        """The n-step transitions from `first`, shorter where the episode or the data end."""
        return self._transitions(first, lambda last: (self._sight(first), self._sight(last)))

    def between(self, first: Array, last: Array, reward: Array, discount: Array) -> Transitions:
        """Transitions whose rewards are already summed."""
        discount = discount * ~self.store.is_terminal.take(last, mode="wrap")
        return self._joined(first, reward, discount, self._sight(first), self._sight(last))

    def sequences(self, starts: Array, length: int, burn_in: int) -> tuple[Transitions, Array]:
        """`length` transitions from each start, as [sequence * step], and which of them are real.

        A sequence stops with its episode, and is padded with its first step.
        """
        lanes, starts = self.store.lanes, starts[:, None]
        window = starts + lanes * np.arange(-burn_in, length + self._n_step)
        trained = window[:, burn_in : burn_in + length]
        is_real = np.logical_and.accumulate(self.store.is_step.take(trained, mode="wrap"), 1)
        first = np.where(is_real, trained, starts).ravel()

        def sights(last: Array) -> tuple[Sight, Sight]:
            at = (last.reshape(-1, length) - window[:, :1]) // lanes
            now = self._sight(first, window[:, : burn_in + length])
            return now, self._sight(last, window)._replace(at=at)

        return self._transitions(first, sights), is_real

    def _transitions(
        self, first: Array, sights: Callable[[Array], tuple[Sight, Sight]]
    ) -> Transitions:
        store, gamma = self.store, self._gamma
        substitution = self._hindsight and self._hindsight.substitute(first)
        outcome: Outcome = substitution.outcome if substitution else store.outcome
        reward, is_over = outcome(first)
        discount = np.full(first.shape, gamma, np.float32)
        last = first + store.lanes
        for _ in range(self._n_step - 1):
            goes_on = store.is_step.take(last, mode="wrap") > is_over
            last += goes_on * store.lanes
            later, is_over = outcome(last - store.lanes)
            reward += goes_on * discount * later
            discount[goes_on] *= gamma
        discount[is_over] = 0
        now, following = sights(last)
        if substitution:
            substitution.set_goals(now.columns, following.columns)
        return self._joined(first, reward, discount, now, following)

    def _joined(
        self, first: Array, reward: Array, discount: Array, now: Sight, following: Sight
    ) -> Transitions:
        store = self.store
        extras = {name: column.take(first, 0, mode="wrap") for name, column in store.extras.items()}
        action = store.action.take(first, 0, mode="wrap")
        return Transitions(now, action, reward, discount, following, extras)

    def _sight(self, rows: Array, window: Array | None = None) -> Sight:
        store, perception = self.store, self._perception
        if not (perception.reach or perception.spaces.stack):
            return Sight([column.take(rows, 0, mode="wrap") for column in store.observation])
        seen = rows if window is None else window
        frames = self._frames(seen, perception.frames)[0] if perception.frames > 1 else seen
        columns = [
            self._column(index, frames if has_past else rows)
            for index, has_past in enumerate(perception.has_past)
        ]
        if not perception.remembers:
            return Sight(columns)
        before = seen - store.lanes
        past = Past(
            store.action.take(before, 0, mode="wrap"),
            ~store.is_step.take(before, mode="wrap"),
            store.carry_after(before if window is None else before[:, 0]),
        )
        return Sight(columns, past)

    def _column(self, index: int, rows: Array) -> Array:
        """With the env's own stacks built again."""
        column, stack = self.store.observation[index], self._perception.spaces.stack
        if stack is None or index:
            return column.take(rows, 0, mode="wrap")
        positions, is_within = self._frames(rows, stack.frames)
        stacks = column.take(positions, 0, mode="wrap")
        if stack.pads_with_zeros:
            stacks[~is_within] = 0
        return stacks

    def _frames(self, rows: Array, count: int) -> tuple[Array, Array]:
        """Positions [..., count], oldest first, and which of them lie within the episode.

        An episode's first observation stands for those before it.
        """
        store = self.store
        back = rows[..., None] - store.lanes * np.arange(count)
        is_step = store.is_step.take(back, mode="wrap")
        is_step[..., 0] = True
        is_within = np.logical_and.accumulate(is_step, -1)
        distance = is_within.cumsum(-1) - 1
        return rows[..., None] - store.lanes * distance[..., ::-1], is_within[..., ::-1]
