"""The far end of a worker: the envs that it holds, and the record that their steps are put in."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorEnv

from canter.envs.copies import Copies
from canter.envs.lanes import Ending, close_all
from canter.envs.making import EnvRecipe, Numbering
from canter.goals import GOAL_METHODS
from canter.leaf import Array
from canter.remote.host import portable
from canter.remote.processes import Child
from canter.spaces import Spaces
from canter.steps import Steps


class Description(NamedTuple):
    spaces: Spaces
    longest_episode: int
    goal_methods: list[str]
    objects: list[Any]  # only of threads: no other host can share one


class Record:
    """One step of some lanes, and their next observation, in one block of memory.

    `row.terminated` means something only for a lane that has just ended.
    """

    def __init__(self, spaces: Spaces, count: int) -> None:
        self._blank = Steps.zeros(spaces, 1, count, {}).at(0)
        self._columns = len(spaces.columns)
        row = self._blank
        arrays = [row.action, row.reward, row.terminated, *row.next_observation * 2]
        self.dtype = np.dtype(
            [(str(i), x.dtype, x.shape) for i, x in enumerate(arrays)], align=True
        )
        self.place(None)

    def place(self, buffer: Any) -> None:
        """In that buffer of zeros, or in memory of its own."""
        self.is_shared = buffer is not None
        self.block = np.ndarray((), self.dtype, buffer or bytearray(self.dtype.itemsize))
        action, reward, terminated, *seen = (self.block[x] for x in self.dtype.names or ())
        self.observation = seen[self._columns :]
        self.row = self._blank._replace(
            action=action,
            reward=reward,
            terminated=terminated,
            next_observation=seen[: self._columns],
        )

    def sent(self) -> Array | None:
        return None if self.is_shared else self.block

    def take(self, sent: Array | None) -> None:
        if sent is not None:
            self.block[...] = sent


class Worker:
    """It has some copies of each task's env. Lanes are numbered within the task's copies here."""

    def __init__(self) -> None:
        self._envs: dict[int, list[Any]] = {}
        self._lanes: dict[int, Copies] = {}
        self._records: dict[int, Record] = {}

    def build(
        self, recipe: EnvRecipe, numbering: Numbering, copies: range, name: str
    ) -> Description | None:
        """It makes only those that it lacks. None for a vector env."""
        envs = self._envs.setdefault(numbering.task, [])
        for copy in copies[len(envs) :]:
            envs.append(recipe.make_copy(numbering, copy))
        if isinstance(envs[0], VectorEnv):
            return None
        others = [lanes for task, lanes in self._lanes.items() if task != numbering.task]
        lanes = self._lanes[numbering.task] = recipe.copies(envs, numbering.is_threaded)
        recipe.refuse_shared(lanes, others)
        lanes.name, lanes.first = name, copies.start
        return Description(
            lanes.spaces,
            lanes.longest_episode,
            [method for method in GOAL_METHODS if lanes.goal_methods(method)[0]],
            lanes.objects if numbering.is_threaded else [],
        )

    def attach(self, task: int, offset: int | None) -> None:
        lanes = self._lanes[task]
        record = self._records[task] = Record(lanes.spaces, lanes.count)
        if offset is not None:
            record.place(Child.memory(record.dtype.itemsize, offset))
        lanes.observation = record.observation

    def reset(self, task: int, seed: int, steps: int) -> Array | None:
        self._lanes[task].steps = steps
        self._lanes[task].reset(seed)
        return self._records[task].sent()

    def restart(self, task: int, lane: int) -> Array | None:
        self._lanes[task].restart(lane)
        return self._records[task].sent()

    def step(
        self, task: int, first: int, end: int, steps: int, keeps_info: bool, action: Array | None
    ) -> tuple[list[Ending], list[dict[str, Any]] | None, Array | None] | None:
        """None if the shared record says it all."""
        lanes, record = self._lanes[task], self._records[task]
        row, lanes.steps = record.row, steps
        if action is not None:
            row.action[...] = action
        if keeps_info:
            row = row._replace(info=np.empty(lanes.count, object))
        endings = [x._replace(info=portable(x.info)) for x in lanes.step(row, range(first, end))]
        infos = None if row.info is None else list(map(portable, row.info[first:end]))
        return (endings, infos, record.sent()) if endings or infos or action is not None else None

    def call(self, task: int, method: str, *args: Any) -> Any:
        """A method of the task's lanes."""
        return getattr(self._lanes[task], method)(*args)

    def goal(self, task: int, name: str, by_row: bool, arguments: Sequence[Any]) -> Any:
        [method] = self._lanes[task].goal_methods(name)
        assert method is not None
        return list(map(method, *arguments, strict=True)) if by_row else method(*arguments)

    def close(self) -> None:
        close_all([env for envs in self._envs.values() for env in envs])
