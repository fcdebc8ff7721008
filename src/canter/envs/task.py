"""A list of envs as the tasks of one agent."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from canter.envs.lanes import Lanes
from canter.envs.making import Env, EnvRecipe
from canter.envs.multitask import Multitask
from canter.errors import CanterError
from canter.settings import Count, checked
from canter.spaces import Spaces
from canter.tasks import Member, TaskSet, read_descriptor


@dataclass(frozen=True, eq=False)
class Task:
    """An env in a list of tasks, with what is particular to it.

    A `descriptor` is a vector that tells the agent about the task, in place of its position. The
    task's `env_args` and `max_episode_steps` override the run's. `name` is for logs and `task=`.
    """

    env: Env
    descriptor: Any = None
    env_args: dict[str, Any] = field(default_factory=dict, kw_only=True)
    max_episode_steps: int | None = field(default=None, kw_only=True)
    name: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        kinds = {"env_args": dict[str, Any], "max_episode_steps": Count | None, "name": str | None}
        for name, kind in kinds.items():
            object.__setattr__(self, name, checked(name, getattr(self, name), kind))
        object.__setattr__(self, "descriptor", read_descriptor(self.descriptor))

    def recipe(self, arguments: dict[str, Any], limit: int | None) -> EnvRecipe:
        return EnvRecipe(self.env, arguments | self.env_args, self.max_episode_steps or limit)


Envs = Env | Task | Sequence[Env | Task]


def as_tasks(env: Envs) -> list[Task]:
    listed = env if isinstance(env, list | tuple) else [env]
    if not listed:
        raise CanterError("The list of envs is empty. Give one env for each task.")
    return [each if isinstance(each, Task) else Task(each) for each in listed]  # type: ignore[arg-type]


def is_multitask(env: Envs | None) -> bool:
    return isinstance(env, list | tuple | Task)


def task_names(tasks: list[Task]) -> list[str]:
    """Tasks that would have one name get their positions added."""
    names = [task.name or EnvRecipe(task.env).name for task in tasks]
    while len(set(names)) < len(names):
        names = [f"{x}#{index}" if names.count(x) > 1 else x for index, x in enumerate(names)]
    return names


def build_tasks(
    tasks: list[Task],
    recipes: list[EnvRecipe],
    copies: int | None,
    preferred: Callable[[Spaces], int],
) -> Multitask:
    """`copies` of each task's env; if None, about as many as are `preferred` in all."""
    if copies is None and any(recipe.is_instance for recipe in recipes):
        copies = 1

    def share(spaces: Spaces) -> int:
        return max(preferred(spaces) // len(tasks), 1)

    built: list[Lanes] = []
    members = []
    with contextlib.ExitStack() as on_failure:
        for task, recipe, name in zip(tasks, recipes, task_names(tasks), strict=True):
            lanes = recipe.build(copies, share, built, as_task=True)
            copies = lanes.count
            on_failure.callback(lanes.close)
            lanes.name = name
            built.append(lanes)
            members.append(Member(name, lanes.spaces, task.descriptor))
        together = Multitask(TaskSet(members), built)
        on_failure.pop_all()
    return together
