"""A list of envs as the tasks of one agent."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from canter.envs.lanes import Lanes
from canter.envs.making import Env, EnvRecipe, Numbering
from canter.envs.multitask import Multitask
from canter.envs.workers import Workers
from canter.errors import CanterError
from canter.remote.crew import Crew
from canter.settings import Count, checked
from canter.spaces import Spaces
from canter.tasks import Descriptor, Member, TaskSet, read_descriptor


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


@dataclass(frozen=True)
class Suite:
    """A run's envs as recipes. They have names only if they were given as a list."""

    recipes: list[EnvRecipe]
    names: list[str] | None
    descriptors: list[Descriptor]

    @classmethod
    def of(cls, env: Envs, arguments: dict[str, Any], limit: int | None) -> Self:
        tasks = as_tasks(env)
        recipes = [task.recipe(arguments, limit) for task in tasks]
        names = task_names(tasks) if is_multitask(env) else None
        return cls(recipes, names, [task.descriptor for task in tasks])

    def portable(self) -> Self:
        return replace(self, recipes=[recipe.portable() for recipe in self.recipes])

    def build(
        self,
        copies: int | None,
        preferred: Callable[[Spaces], int],
        numbering: Numbering,
        crew: Crew | None = None,
    ) -> Lanes:
        """`copies` of each task's env; if None, about as many as are `preferred` in all."""
        if self.names and copies is None and any(x.is_instance for x in self.recipes):
            copies = 1

        def share(spaces: Spaces) -> int:
            return max(preferred(spaces) // len(self.recipes), 1)

        built: list[Lanes] = []
        with contextlib.ExitStack() as on_failure:
            for task, recipe in enumerate(self.recipes):
                own = numbering._replace(task=task, tasks=len(self.recipes))
                if crew is None:
                    built.append(recipe.build(copies, share, built, bool(self.names), own))
                else:
                    built.append(Workers(crew, recipe, copies, share, built, own))
                copies = built[-1].count
                on_failure.callback(built[-1].close)
            lanes = self._together(self.names, built) if self.names else built[0]
            on_failure.pop_all()
        return lanes

    def _together(self, names: list[str], built: list[Lanes]) -> Multitask:
        for lanes, name in zip(built, names, strict=True):
            lanes.name = name
        members = map(
            Member, names, (lanes.spaces for lanes in built), self.descriptors, strict=True
        )
        return Multitask(TaskSet(list(members)), built)
