"""Greedy episodes."""

import contextlib
from typing import Any

from canter.envs.collector import Collector, Episode
from canter.envs.making import EnvRecipe
from canter.envs.seeding import GlobalRandom
from canter.envs.task import Envs, Task, as_tasks, is_multitask
from canter.errors import CanterError
from canter.settings import Count, checked
from canter.training.acting.agent import Agent
from canter.training.options import Seed
from canter.training.scores import Evaluation, success_rate
from canter.training.trials import Trial, build_trials, inherited_recipe, positions


def evaluate(
    agent: Agent,
    env: Envs,
    *,
    episodes: int = 10,
    seed: int = 0,
    env_args: dict[str, Any] | None = None,
    max_episode_steps: int | None = None,
) -> Evaluation:
    """Run greedy episodes, that many for each env of a list. The same seed gives the same ones.

    If `env` names the env that the agent was trained on, it is built with the same arguments and
    time limit, except for those given here.
    """
    listed, recipes = inherited_envs(agent, env, env_args, max_episode_steps)
    episodes, seed = checked("episodes", episodes, Count), checked("seed", seed, Seed)
    snapshot = agent.snapshot
    with contextlib.ExitStack() as resources:
        with GlobalRandom(seed).active():
            trials = build_trials(
                listed, recipes, snapshot.policy.spaces, snapshot.tasks, resources, episodes
            )
        return run_trials(agent, trials, episodes, seed, by_task=is_multitask(env))


def inherited_envs(
    agent: Agent, env: Envs, env_args: dict[str, Any] | None, max_episode_steps: int | None
) -> tuple[list[Task], list[EnvRecipe]]:
    """Each env of `env`, and how to build it as it was in training."""
    _refuse_unless_agent(agent)
    arguments = checked("env_args", env_args, dict[str, Any] | None) or {}
    limit = checked("max_episode_steps", max_episode_steps, Count | None)
    snapshot, listed = agent.snapshot, as_tasks(env)
    return listed, [
        inherited_recipe(task, snapshot.origins, position, arguments, limit)
        for task, position in zip(listed, positions(listed, snapshot.tasks), strict=True)
    ]


def registered_envs(agent: Agent) -> list[str]:
    """The ids that it was trained on, if building them runs no code that its file names."""
    _refuse_unless_agent(agent)
    origins = agent.snapshot.origins
    for origin in origins:
        if not origin.is_registered or ":" in origin.name:
            examples = [
                x.name if x.is_registered or ":" in x.name else f"file.py:{x.name}" for x in origins
            ]
            raise CanterError(
                f"The agent was trained on your own env, {origin.name}, and Canter never runs code "
                f"that a file names. Name it again: --env {' '.join(examples)}"
            )
    return [origin.name for origin in origins]


def _refuse_unless_agent(agent: object) -> None:
    if not isinstance(agent, Agent):
        raise CanterError(f"{agent!r:.80} is not an agent. Get one from train, load or run.agent.")


def run_trials(
    agent: Agent, trials: list[Trial], episodes: int, seed: int, by_task: bool
) -> Evaluation:
    results = {trial.lanes.name: _run_episodes(agent, trial, episodes, seed) for trial in trials}
    return Evaluation.of_tasks(results) if by_task else results[trials[0].lanes.name]


def _run_episodes(agent: Agent, trial: Trial, episodes: int, seed: int) -> Evaluation:
    lanes, policy = trial.lanes, agent.snapshot.policy
    # Each lane has its share: taking the first episodes to end would favour short ones.
    owed = [len(range(lane, episodes, lanes.count)) for lane in range(lanes.count)]
    finished: list[Episode] = []

    def count(episode: Episode) -> None:
        if owed[episode.lane]:
            owed[episode.lane] -= 1
            finished.append(episode)

    columns = lanes.observation
    if trial.body is None:  # the env's Dict may hold the same keys in another order
        theirs = [leaf.name for leaf in lanes.spaces.columns]
        columns = [columns[theirs.index(leaf.name)] for leaf in policy.spaces.columns]
    agent = Agent(agent.snapshot)  # the caller's may be in the middle of an episode
    with GlobalRandom(seed).active():
        collector = Collector(lanes, seed, count)
        while len(finished) < episodes:
            if policy.perception.history and any(starting := collector.starting()):
                agent.reset(starting)
            collector.begin(agent.act_on_columns(columns, (lanes.count,), False, trial.body))
            collector.step(lanes.count)
            collector.clear()
            if collector.iterations > lanes.longest_episode and any(
                owed[lane] and collector.length(lane) > lanes.longest_episode
                for lane in range(lanes.count)
            ):
                raise lanes.endless("evaluation", "or train without evaluation (eval_every=0)")
    return Evaluation(
        [episode.reward for episode in finished],
        [episode.length for episode in finished],
        success_rate(finished),
    )
