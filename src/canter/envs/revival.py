"""Bringing rebuilt envs back into their open episodes, or cutting those that cannot be repeated."""

import time
from typing import Any

import numpy as np

from canter.envs.collector import Collector
from canter.envs.journal import Block, Call, block_of, fingerprints, latest, repeatable
from canter.errors import CanterError
from canter.leaf import Array
from canter.steps import Steps

_LONGEST_REPEAT = 30.0  # seconds, for all the lanes
_DIFFERS = "it did not repeat itself exactly"
_TOO_LONG = "repeating it would take too long"


def env_state(collector: Collector) -> dict[str, Any]:
    lanes, journal = collector.lanes, collector.journal
    assert journal is not None
    on_tape = collector.tape.at(slice(collector.recorded + 1))
    latest_block = block_of(collector.iterations - collector.recorded, on_tape)
    return {
        "steps": lanes.steps,
        "seen": fingerprints(lanes.observation, 1),
        "blocks": [*journal.blocks, latest_block] if lanes.can_repeat else [],
        "calls": journal.calls,
        "random": [lanes.random_states(lane) for lane in range(lanes.count * lanes.can_repeat)],
    }


class Revival:
    """The collector has its stored state, and its lanes have only had their first reset."""

    def __init__(self, collector: Collector, state: dict[str, Any]) -> None:
        self._collector, self._lanes, self._state = collector, collector.lanes, state
        self._blocks = [Block(*block) for block in state["blocks"]]
        self._calls, self.notes = repeatable(state["calls"])
        self._row = Steps.zeros(self._lanes.spaces, 1, self._lanes.count, {}).at(0)

    def run(self, seed: int) -> list[str]:
        """`seed` is for lanes whose own random state cannot be reached. Returns what to warn of."""
        collector, lanes = self._collector, self._lanes
        assert collector.journal is not None
        collector.journal.blocks, collector.journal.calls = self._blocks[:-1], self._calls
        self._due, self._done = sum(map(collector.taken, range(lanes.count))), 0
        self._began = time.perf_counter()
        if lanes.can_repeat:
            failures = {lane: why for lane in range(lanes.count) if (why := self._revive(lane))}
        else:
            for call in latest(self._calls):
                lanes.call(call.method, *call.args, **call.kwargs)
            lanes.reset(seed)
            failures = dict.fromkeys(range(lanes.count), "a vector env cannot repeat one")
        lanes.steps = int(self._state["steps"])
        for lane in failures:
            collector.cut(lane)
        if failures and lanes.steps:
            self.notes.append(
                f"The open episode of {lanes.name} was cut, as truncated, in {len(failures)} of "
                f"{lanes.count} envs: {next(iter(failures.values()))}. Training goes on, but not "
                "bit for bit as it would have."
            )
        return self.notes

    def _revive(self, lane: int) -> str | None:
        """Why it failed, if it did. The lane then has a new episode."""
        before_reset, now = self._state["random"][lane]
        self._waiting = list(self._calls)
        failure = self._repeat(lane, before_reset)
        self._call(lane, latest(self._waiting) if failure else self._waiting)
        self._lanes.set_random_states(lane, now)
        if failure:
            self._lanes.restart(lane)
        return failure

    def _repeat(self, lane: int, before_reset: dict[str, Any] | None) -> str | None:
        lanes, row = self._lanes, self._row
        first, length = self._collector.started[lane], self._collector.taken(lane)
        steps = [
            (block.seen[index, lane], block.action[index, lane], block.reward[index, lane])
            for block in self._blocks
            for index in range(len(block.seen))
            if first <= block.first + index < first + length
        ]
        if len(steps) < length:
            return _TOO_LONG
        if before_reset is not None:  # otherwise it is the first episode, which has just begun
            self._call(lane, latest(self._take_calls(lane, first - 1)))
            lanes.set_random_states(lane, before_reset)
            lanes.restart(lane)
        for iteration, (seen, action, reward) in enumerate(steps, first):
            if not self._sees(lane, seen):  # before any action, which real hardware would obey
                return _DIFFERS
            self._call(lane, self._take_calls(lane, iteration))
            row.action[lane] = action
            try:
                has_ended = lanes.step(row, range(lane, lane + 1))
            except CanterError:  # an invalid value, where there was a valid one
                return _DIFFERS
            if has_ended or row.reward[lane] != reward:
                return _DIFFERS
            self._done += 1
            elapsed = time.perf_counter() - self._began
            if elapsed > 1 and elapsed * self._due / self._done > _LONGEST_REPEAT:
                return _TOO_LONG
        return None if self._sees(lane, self._state["seen"][lane]) else _DIFFERS

    def _sees(self, lane: int, expected: Array) -> bool:
        own = [column[lane : lane + 1] for column in self._lanes.observation]
        return np.array_equal(fingerprints(own, 1)[0], expected)

    def _take_calls(self, lane: int, iteration: int) -> list[Call]:
        """Those still waiting that were made before the lane's step in that iteration."""
        count = 0
        turn = iteration * self._lanes.count + lane
        while count < len(self._waiting) and self._waiting[count].turn <= turn:
            count += 1
        taken, self._waiting[:count] = self._waiting[:count], []
        return taken

    def _call(self, lane: int, calls: list[Call]) -> None:
        for call in calls:
            self._lanes.call_lane(lane, call.method, call.args, call.kwargs)
