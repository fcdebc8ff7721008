"""Stepping lanes, recording their steps, and keeping episode statistics."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from canter.envs.journal import Call, Journal, copied
from canter.envs.lanes import Lanes
from canter.leaf import Array
from canter.steps import Steps


class Episode(NamedTuple):
    lane: int
    reward: float  # the raw return
    length: int
    info: dict[str, Any]  # of the last step

    @property
    def success(self) -> bool | None:
        flag = self.info.get("is_success", self.info.get("success"))
        return None if flag is None else bool(flag)


class Collector:
    """An iteration is `begin`, with an action for every lane, and then `step` until it is whole.

    Lanes that can step singly may stop in mid-iteration, so a request for N steps gives exactly N
    whatever the number of lanes. Whole iterations gather on a tape that the owner reads and clears.
    """

    free = ("restarted",)
    kept = (
        *("tape", "recorded", "iterations", "episodes", "started", *free),
        *("_next_lane", "_returns", "_skips"),
    )

    def __init__(
        self,
        lanes: Lanes,
        seed: int,
        on_episode: Callable[[Episode], None],
        length: int = 1,
        extras: dict[str, Array] | None = None,
        carries: int = 0,
        keeps_info: bool = False,
        keeps_journal: bool = False,
    ) -> None:
        self.lanes = lanes
        self.tape = Steps.zeros(
            lanes.spaces, length, lanes.count, extras or {}, carries, keeps_info
        )
        self.recorded = 0  # whole iterations on the tape
        self.iterations = 0
        self.episodes = 0
        self.restarted: list[int] = []  # lanes whose episode ended in the last iteration
        self._on_episode = on_episode
        self._rows = [self.tape.at(time) for time in range(length)]
        self._next_lane = 0
        self._returns = np.zeros(lanes.count)
        self.started = [0] * lanes.count  # the iteration of each episode's first step
        self._skips = False  # whether some lanes sit this iteration out
        self.journal = Journal(lanes) if keeps_journal else None
        lanes.reset(seed)
        lanes.lost.clear()
        if keeps_journal and lanes.can_repeat:
            lanes.track_randomness()

    def begin(
        self, action: Array, extras: dict[str, Array] | None = None, carry: Array | None = None
    ) -> None:
        row = self._rows[self.recorded]
        for column, leaf in zip(row.observation, self.lanes.observation, strict=True):
            column[...] = leaf
        row.action[...] = action
        for name, column in row.extras.items():
            column[...] = extras[name] if extras else 0
        if row.carry is not None:
            row.carry[...] = carry
        self.restarted.clear()

    def step(self, most: int) -> bool:
        """Step up to `most` lanes, or all if they step together. True if the iteration is whole."""
        lanes, row, first = self.lanes, self._rows[self.recorded], self._next_lane
        while lanes.lost:
            self.cut(lanes.lost.pop())
        last = min(first + most, lanes.count) if lanes.steps_singly else lanes.count
        if self._skips and lanes.steps_singly:
            last = first + 1
        endings = [] if self._skips and not row.live[first] else lanes.step(row, range(first, last))
        while lanes.lost:
            self.cut(lanes.lost.pop())
        if last - first == lanes.count:
            self._returns += row.reward
        else:
            self._returns[first:last] += row.reward[first:last]
        for lane, info, totals, goes_on in endings:
            reward, length = totals or (float(self._returns[lane]), self.length(lane) + 1)
            self._returns[lane] = 0
            self.started[lane] = self.iterations + 1 + lanes.steps_to_reset
            self.restarted.append(lane)
            if not goes_on:
                self.episodes += 1
                self._on_episode(Episode(lane, reward, length, info))
        self._next_lane = last % lanes.count
        if self._next_lane:
            return False
        self._skips = False
        self.recorded += 1
        self.iterations += 1
        return True

    def length(self, lane: int) -> int:
        """The steps that the lane's open episode had when this iteration began."""
        return self.iterations - self.started[lane]

    def taken(self, lane: int) -> int:
        """The steps that the lane's open episode has now."""
        return max(self.length(lane) + (lane < self._next_lane), 0)

    def cut(self, lane: int) -> None:
        """Close the lane's open episode as truncated, and log no score. It has just been reset.

        If its action in this iteration is yet to be sent, the lane spends the step on the reset.
        """
        row = self._rows[self.recorded]
        if self.taken(lane):
            row.ended[lane] = True
            self.restarted.append(lane)
        if lane >= self._next_lane:
            if not self.taken(lane) and row.live[lane]:
                row.ended[lane] = False
            row.live[lane] = row.terminated[lane] = row.reward[lane] = 0
            self._skips = True
        self._returns[lane], self.started[lane] = 0, self.iterations + 1

    def call(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Call every env, and note it for those that are rebuilt."""
        if self.journal is None:
            return self.lanes.call(method, *args, **kwargs)
        stored = copied(args, kwargs)
        results = self.lanes.call(method, *args, **kwargs)
        turn = self.iterations * self.lanes.count + self._next_lane
        self.journal.note(Call(turn, method, *stored), self.started)
        return results

    def starting(self) -> list[bool]:
        """Whether each lane's episode is yet to take its first step."""
        return [started >= self.iterations for started in self.started]

    def clear(self) -> None:
        """Forget the tape, between iterations."""
        if self.journal is not None:
            first = self.iterations - self.recorded
            self.journal.add(first, self.tape.at(slice(self.recorded)), self.started)
        self.tape.live.fill(True)
        self.tape.terminated.fill(False)
        self.tape.ended.fill(False)
        self.recorded = 0
