"""Everything that can be refused before training: envs built and checked, settings resolved."""

import contextlib
import dataclasses
import inspect
from pathlib import Path
from typing import Any, NamedTuple

from canter.algorithms import Algorithm, Episodic, Job, OffPolicy, Rollouts
from canter.envs import atari_ids
from canter.envs.lanes import EnvSet
from canter.envs.making import EnvRecipe, Numbering
from canter.envs.task import Envs, Suite, Task, as_tasks, is_multitask
from canter.errors import CanterError
from canter.remote.crew import Crew
from canter.spaces import Spaces
from canter.training import config
from canter.training.dataset import Dataset
from canter.training.filming.filmer import Videos
from canter.training.fleet import Fleet
from canter.training.keeping import identity
from canter.training.keeping.folder import Folder
from canter.training.limits import refuse_oversized
from canter.training.options import RunOptions
from canter.training.staffing import Staffing
from canter.training.trials import Trial, build_trials

_LEAST_EMULATORS = 8  # they run on threads, and a network is faster on many frames at once


class Plan(NamedTuple):
    algorithm: Algorithm
    options: RunOptions
    recipes: list[EnvRecipe]  # of each task
    lanes: EnvSet
    trials: list[Trial]  # empty without evaluation
    folder: Folder | None
    table: dict[str, Any]  # of config.toml, if there is a folder
    crews: list[Crew]
    dataset: Dataset | None  # unless the run is resumed
    videos: Videos | None


def plan(
    algorithm: Algorithm,
    env: Envs,
    options: RunOptions,
    resources: contextlib.ExitStack,
    seed: int = 0,
) -> Plan:
    """`resources` gets the job of closing the envs. `seed` is for their constructors."""
    if not isinstance(algorithm, OffPolicy | Rollouts | Episodic):
        name = algorithm.__name__ if inspect.isclass(algorithm) else "canter.SAC"
        raise CanterError(
            f"The algorithm is {algorithm!r:.80}. Give an instance, such as {name}(), of a class "
            "made from OffPolicy, Rollouts or Episodic."
        )
    staffing = Staffing(algorithm, options, resources)
    folder = None if options.out is None else Folder(Path(options.out))
    origin = identity.origin(algorithm, env, options) if folder else {}
    if folder is not None:
        resources.callback(folder.release)
        if folder.stored is not None:
            algorithm = identity.continued(algorithm, folder.stored)
    tasks = as_tasks(env)
    suite = Suite.of(env, options.env_args or {}, options.max_episode_steps)
    recipes = suite.recipes
    built = [recipe for recipe in recipes if recipe.is_instance]
    options = options.resolve(algorithm, options.eval_env is not None or not built)
    if not options.eval_every and options.eval_env is not None:
        raise CanterError("eval_env has no effect with eval_every=0. Leave one of them out.")
    if options.video and not (options.eval_every and folder):
        raise CanterError("video films evaluations into the run's folder, so it needs both.")
    if options.eval_every and options.eval_env is None and built:
        raise CanterError(
            f"eval_every needs a second env, but {built[0].name} is already built and cannot be "
            "copied. Give eval_env, or pass the env's id or class."
        )

    def preferred(spaces: Spaces) -> int:
        least = _LEAST_EMULATORS if recipes[0].is_atari else 1
        return min(max(algorithm.fitted(spaces).default_envs(), least), options.steps)

    if actors := staffing.actors(recipes):
        lanes: EnvSet = Fleet(actors, suite, options.envs, seed)
    else:
        lanes = suite.build(options.envs, preferred, Numbering(seed), staffing.workers(recipes))
    resources.callback(lanes.close)
    resolved = _resolve(algorithm, lanes, options.steps)
    dataset = None
    if options.dataset is not None:
        stored = folder and folder.stored
        dataset = None if stored else Dataset(options.dataset, algorithm, lanes)
        resolved = _making_room(algorithm, resolved, options, dataset, stored)
    refuse_oversized(resolved, lanes, options.steps + (dataset.rows if dataset else 0))
    options = dataclasses.replace(options, envs=lanes.count // len(tasks))
    table = {}
    if folder is not None:
        is_one_game = recipes[0].is_atari and not is_multitask(env)
        spelled = (
            dataclasses.replace(options, env_args=recipes[0].arguments) if is_one_game else options
        )
        table = config.to_table(resolved, env, spelled, origin)
        if folder.stored is not None:
            identity.refuse_different(folder.path, folder.stored, table, options.edited)
    trials, videos = [], None
    if options.eval_every:
        listed = tasks if options.eval_env is None else as_tasks(options.eval_env)
        own = (
            recipes
            if options.eval_env is None
            else [_eval_recipe(x, tasks, recipes[0], options) for x in listed]
        )
        has_spares = options.actors and resolved.perception(lanes.spaces).hindsight
        numbering = Numbering(seed, first=lanes.count + len(tasks) * bool(has_spares))
        trials = build_trials(
            *(listed, own, lanes.spaces, lanes.tasks, resources, options.eval_episodes, [lanes]),
            numbering,
            staffing.evaluator if staffing.crews else None,
        )
        if options.video and folder is not None:
            videos = Videos(folder.path, listed, own, staffing.filmer(own))
    crews = staffing.crews
    return Plan(resolved, options, recipes, lanes, trials, folder, table, crews, dataset, videos)


def _making_room(
    given: Any, resolved: Any, options: RunOptions, dataset: Dataset | None, stored: Any
) -> Algorithm:
    """With logged steps, an automatic replay is larger, and no random steps are needed."""
    if not options.checkpoint_replay:
        raise CanterError("A resumed run would lack its dataset. Leave checkpoint_replay on.")
    size = resolved.buffer_size
    if given.buffer_size == "auto":
        size = size + dataset.rows if dataset else max(size, stored["buffer_size"])
    if dataset and size < dataset.rows:
        raise CanterError(
            f"The dataset takes {dataset.rows:,} rows, but buffer_size is {size:,}. Raise it, or "
            "leave it out."
        )
    warmup = 0 if given.warmup == "auto" else resolved.warmup
    return dataclasses.replace(resolved, buffer_size=size, warmup=warmup)


def _resolve(algorithm: Algorithm, lanes: EnvSet, steps: int) -> Algorithm:
    for member in lanes.tasks.members if lanes.tasks else []:
        try:
            algorithm.resolve(Job(member.spaces, steps, lanes.count))
        except CanterError as error:
            raise CanterError(f"{member.name}: {error}") from None
    resolved = algorithm.resolve(Job(lanes.spaces, steps, lanes.count))
    if resolved.perception(lanes.spaces).hindsight:
        names = lanes.tasks.names if lanes.tasks else [lanes.name]
        for name, method in zip(names, lanes.goal_methods("compute_reward"), strict=True):
            if method is None:
                raise CanterError(
                    f"hindsight must compute rewards for other goals, but {name} has no method "
                    "compute_reward(achieved_goal, desired_goal, info). Add it, or leave "
                    "hindsight out."
                )
    return resolved


def _eval_recipe(
    task: Task, training: list[Task], first: EnvRecipe, options: RunOptions
) -> EnvRecipe:
    """The run's env_args are for the envs that it trains on."""
    is_trained_on = any(task.env == each.env for each in training)
    limit = None if hasattr(task.env, "num_envs") else options.max_episode_steps
    shared = atari_ids.carried_over(first.arguments, first.env, task.env)
    return task.recipe((options.env_args or {}) if is_trained_on else shared, limit)
