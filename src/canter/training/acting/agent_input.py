"""A caller's observation, task and action mask as an agent's columns."""

import contextlib
from typing import Any

import numpy as np

from canter.envs.task import Task
from canter.errors import CanterError
from canter.leaf import Array, InvalidValueError
from canter.masks import blocked_choices
from canter.spaces import Spaces
from canter.tasks import Body, TaskSet
from canter.training.config import Origin
from canter.training.trials import build_trials, inherited_recipe, positions

_MOST_BODIES = 1000

Lead = tuple[int, ...]  # () for one observation, or the size of a batch


class Bodies:
    """Finds the body of whatever a caller gives as `task`, and keeps those of new tasks."""

    def __init__(self, tasks: TaskSet | None, origins: list[Origin]) -> None:
        self._tasks = tasks
        self._origins = origins
        self._found: dict[Task | bytes, Body] = {}

    def of(self, task: Any) -> Body | None:
        tasks = self._tasks
        if tasks is None:
            if task is None or (isinstance(task, int) and task == 0):
                return None
            raise CanterError("The agent was trained on one env, not on a list. Leave task out.")
        if not isinstance(task, Task | list | tuple | np.ndarray):
            return tasks.find(task)
        key = task if isinstance(task, Task) else np.asarray(task).tobytes()
        if key not in self._found:
            if len(self._found) == _MOST_BODIES:
                self._found.clear()
            self._found[key] = (
                self._built(tasks, key) if isinstance(key, Task) else tasks.find(task)
            )
        return self._found[key]

    def _built(self, tasks: TaskSet, task: Task) -> Body:
        """The env is built only for its spaces."""
        [position] = positions([task], tasks)
        with contextlib.ExitStack() as resources:
            recipe = inherited_recipe(task, self._origins, position, {}, None)
            [trial] = build_trials([task], [recipe], tasks.spaces, tasks, resources)
        assert trial.body is not None
        return trial.body


def read_columns(spaces: Spaces, observation: Any, mask: Any) -> tuple[list[Array], Lead]:
    first = spaces.leaves[0]
    try:
        shape = np.shape(first.pick(observation))
    except ValueError, InvalidValueError:
        shape = ()  # ragged, or a key is missing: reading it says so
    lead = shape[:1] if len(shape) == len(first.shape) + 1 else ()
    try:
        return spaces.read(observation, lead) + _blocked(spaces, mask, lead), lead
    except InvalidValueError as error:
        is_pair = isinstance(observation, tuple) and isinstance(observation[-1], dict)
        hint = " env.reset() returns (observation, info); pass the first." if is_pair else ""
        raise CanterError(f"The agent cannot read its input: {error}{hint}") from None


def plain_observation(spaces: Spaces) -> Any:
    """One that the agent accepts."""
    return spaces.nest([x.zeros() if x.is_box else x.low.reshape(x.shape) for x in spaces.leaves])


def with_own_channels(spaces: Spaces, observation: Any) -> Any:
    """Stable-Baselines3's wrappers move an image's channels to the front or back. Undo that."""
    if not any(leaf.is_image for leaf in spaces.leaves):
        return observation
    arrays = []
    for leaf in spaces.leaves:
        values = np.asarray(leaf.pick(observation))
        if leaf.is_image and values.ndim >= len(leaf.shape) == 3:
            layouts = values, np.moveaxis(values, -1, -3), np.moveaxis(values, -3, -1)
            values = next((x for x in layouts if x.shape[-3:] == leaf.shape), values)
        arrays.append(values)
    return spaces.nest(arrays)


def chosen_lanes(which: Any) -> Array:
    """Indices, from indices or a mask."""
    which = np.asarray(which)
    return np.flatnonzero(which) if which.dtype == bool else which.astype(int).ravel()


def _blocked(spaces: Spaces, mask: Any, lead: Lead) -> list[Array]:
    if spaces.blocked is None:
        if mask is not None:
            raise InvalidValueError("only discrete actions have a mask. Leave action_mask out.")
        return []
    if mask is None:
        return [spaces.columns[spaces.blocked].zeros(*lead)]
    return [blocked_choices(spaces.action, mask, lead)]
