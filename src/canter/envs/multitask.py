"""The envs of several tasks as lanes in their shared spaces."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from canter.envs.lanes import Ending, Lanes
from canter.goals import each_row
from canter.leaf import Array
from canter.steps import Steps
from canter.tasks import Body, TaskSet


class Multitask(Lanes):
    """Tasks take the lanes in turn, so a lane's or a stored row's task is its number % tasks."""

    steps_singly = True

    def __init__(self, tasks: TaskSet, members: list[Lanes]) -> None:
        super().__init__(", ".join(tasks.names), tasks.spaces, sum(x.count for x in members))
        self.tasks = tasks
        self.longest_episode = max(member.longest_episode for member in members)
        self.can_repeat = all(member.can_repeat for member in members)
        self._members, self._bodies = members, tasks.bodies
        self._rows = [Steps.zeros(x.spaces, 1, x.count, {}).at(0) for x in members]
        self._results = self.spaces.zeros(self.count)
        self._current_of, self._results_of = (
            [[column[task :: len(members)] for column in columns] for task in range(len(members))]
            for columns in (self.observation, self._results)
        )
        for body, current, results in zip(
            tasks.bodies, self._current_of, self._results_of, strict=True
        ):
            body.prepare(current)
            body.prepare(results)
            members[body.index].on_lost = functools.partial(self._lose, body.index)

    @property
    def objects(self) -> list[Any]:
        return [each for member in self._members for each in member.objects]

    def reset(self, seed: int) -> None:
        for task, member in enumerate(self._members):
            member.reset(seed + task * member.count)
            self._show(task)

    def step(self, row: Steps, lanes: range) -> list[Ending]:
        count, endings, parts = len(self._members), [], []
        for lane in lanes[:count]:
            task, last = lane % count, range(lane, lanes.stop, count)[-1]
            body, member, own = self._bodies[task], self._members[task], self._rows[task]
            every, copies = slice(task, None, count), range(lane // count, last // count + 1)
            own = own._replace(
                action=body.own_action(row.action[every]),
                reward=row.reward[every],
                terminated=row.terminated[every],
                ended=row.ended[every],
                info=None if row.info is None else row.info[every],
            )
            member.steps = self.steps  # for its messages
            member.send(own, copies)
            parts.append((task, body, member, own, copies))
        for task, body, member, own, copies in parts:
            member.steps = self.steps
            ended = member.step(own, copies)
            self.steps = member.steps
            endings += [x._replace(lane=x.lane * count + task) for x in ended]
            self._show(task)
            body.share(own.next_observation, self._results_of[task])
        for column, result in zip(row.next_observation, self._results, strict=True):
            column[lanes.start : lanes.stop] = result[lanes.start : lanes.stop]
        return sorted(endings, key=lambda ending: ending.lane)

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        results = [member.call(method, *args, **kwargs) for member in self._members]
        return [result for copies in zip(*results, strict=True) for result in copies]

    def call_lane(self, lane: int, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        member, copy = self._find(lane)
        return member.call_lane(copy, method, args, kwargs)

    def track_randomness(self) -> None:
        for member in self._members:
            member.track_randomness()

    def random_states(self, lane: int) -> tuple[dict[str, Any] | None, dict[str, Any]]:
        member, copy = self._find(lane)
        return member.random_states(copy)

    def set_random_states(self, lane: int, states: dict[str, Any]) -> None:
        member, copy = self._find(lane)
        member.set_random_states(copy, states)

    def restart(self, lane: int) -> None:
        member, copy = self._find(lane)
        member.restart(copy)
        self._show(lane % len(self._members))

    def goal_methods(self, name: str) -> list[Callable[..., Any] | None]:
        return [
            method and self._unpadding(method, body)
            for body, member in zip(self._bodies, self._members, strict=True)
            for method in member.goal_methods(name)
        ]

    def close(self) -> None:
        for member in self._members:
            member.close()

    def _find(self, lane: int) -> tuple[Lanes, int]:
        copy, task = divmod(lane, len(self._members))
        return self._members[task], copy

    def _show(self, task: int) -> None:
        self._bodies[task].share(self._members[task].observation, self._current_of[task])

    def _lose(self, task: int, copy: int) -> None:
        self._show(task)
        self.on_lost(copy * len(self._members) + task)

    def _unpadding(self, method: Callable[..., Any], body: Body) -> Callable[..., Any]:
        def on_own_goals(call: Any, achieved: Array, desired: Array, info: Any) -> Any:
            assert self.spaces.goals is not None
            goals = map(
                body.own_leaf, self.spaces.goals, map(np.asarray, (achieved, desired)), strict=True
            )
            return call(*goals, info)

        unpadding = functools.partial(on_own_goals, method)
        vars(unpadding)["each"] = functools.partial(
            on_own_goals, functools.partial(each_row, method)
        )
        return unpadding
