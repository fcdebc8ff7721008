"""The envs of an evaluation, each matched with one of an agent's tasks."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from canter.envs import atari_ids
from canter.envs.lanes import EnvSet, Lanes
from canter.envs.making import EnvRecipe, Numbering
from canter.envs.task import Task, task_names
from canter.envs.workers import VectorEnvError, Workers
from canter.errors import CanterError
from canter.remote.crew import Crew
from canter.spaces import Spaces
from canter.steps import even_part
from canter.tasks import Body, Member, TaskSet
from canter.training.config import Origin, restore_arguments

_MOST_EMULATORS = 16


class Trial(NamedTuple):
    lanes: Lanes
    body: Body | None  # None for an agent of one env


def positions(listed: list[Task], tasks: TaskSet | None) -> list[int | None]:
    """The agent's task that each env stands for. None for one that its descriptor introduces."""
    names = tasks.names if tasks else [""]
    if tasks is None and any(task.descriptor for task in listed):
        raise CanterError("The agent was trained without descriptors. Leave them out.")
    found: list[int | None] = []
    for index, (task, name) in enumerate(zip(listed, task_names(listed), strict=True)):
        if task.descriptor is not None:
            found.append(None)
        elif len(listed) == len(names):
            found.append(index)
        elif tasks is None:
            found.append(0)
        elif name in names:
            found.append(names.index(name))
        else:
            raise CanterError(
                f"{name} is none of the agent's {len(names)} tasks by name: {', '.join(names)}. "
                "Give one env for each, in that order, or canter.Task(env, name=...)"
                f"{', or a descriptor' if tasks.has_descriptors else ''}."
            )
    return found


def inherited_recipe(
    task: Task,
    origins: list[Origin],
    position: int | None,
    arguments: dict[str, Any],
    limit: int | None,
) -> EnvRecipe:
    """The task's env with its arguments and time limit from training, but for those given."""
    # An instance, a lambda or a partial has already settled its own arguments.
    name = task.env if isinstance(task.env, str) else getattr(task.env, "__name__", "")
    candidates = origins if position is None else [origins[position]]
    alike = [origin for origin in candidates if origin.is_named_by(name)]
    # A new task gets what all the tasks on its env had in common.
    kept = {
        key: value
        for key, value in (alike[0].arguments if alike else {}).items()
        if key not in arguments | task.env_args
        and all(x.arguments.get(key) == value for x in alike)
    }
    if not alike:
        kept = atari_ids.carried_over(candidates[0].arguments, candidates[0].name, task.env)
    limits = {origin.max_episode_steps for origin in alike}
    limit = limit or (limits.pop() if len(limits) == 1 else None)
    return task.recipe(restore_arguments(kept) | arguments, limit)


def build_trials(
    listed: list[Task],
    recipes: list[EnvRecipe],
    spaces: Spaces,
    tasks: TaskSet | None,
    resources: contextlib.ExitStack,
    episodes: int = 1,
    apart_from: Sequence[EnvSet] = (),
    numbering: Numbering = Numbering(),  # noqa: B008
    hire: Callable[[EnvRecipe], Crew] | None = None,
) -> list[Trial]:
    """`resources` gets the job of closing the envs. `hire` gives each env a worker."""
    trials: list[Trial] = []
    for task, recipe, name, position in zip(
        listed, recipes, task_names(listed), positions(listed, tasks), strict=True
    ):
        own = numbering._replace(first=numbering.first + len(trials))
        lanes: Lanes | None = None
        if hire is not None and not (recipe.is_instance or recipe.is_atari):
            with contextlib.suppress(VectorEnvError):
                lanes = Workers(hire(recipe), recipe, 1, lambda spaces: 1, apart_from, own)
        if lanes is None:
            # Emulators run on threads. Any other env may be one that cannot be built twice.
            count = even_part(episodes, _MOST_EMULATORS) if recipe.is_atari else None
            lanes = recipe.build(count, apart_from=apart_from, numbering=own)
        resources.callback(lanes.close)
        if tasks is None:
            lanes.name = name
            lanes.refuse_unless_like(spaces)
            trials.append(Trial(lanes, None))
        else:
            is_known = position is not None and task.name is None
            lanes.name = tasks.names[position or 0] if is_known else name
            body = tasks.fit(Member(name, lanes.spaces, task.descriptor), position)
            trials.append(Trial(lanes, body))
    return trials
