"""Steps until SAC reaches a Hopper score, from nothing and from 20,000 logged expert steps.

    python benchmarks/logged.py [--seeds 0 1 2] [--score 2500]

The expert is the best of the agents that started from nothing.
"""

import argparse
import os
import tempfile
import warnings
from typing import Any

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer

import canter

ENV, BUDGET, LOGGED = "Hopper-v5", 300_000, 20_000


def race(seed: int, score: float, dataset: Any = None) -> tuple[float, canter.Agent]:
    """The score and the agent of the first evaluation that reaches it, or of the last."""
    keywords = {"seed": seed, "eval_every": 5_000, "eval_episodes": 5, "progress": False}
    with canter.Run(
        canter.SAC(layer_norm=True), ENV, steps=BUDGET, dataset=dataset, **keywords
    ) as run:
        is_reached = any(row.get("eval/mean_reward", 0) >= score for row in run)
    start, steps = (
        "logged steps" if dataset else "nothing",
        f"{run.step:,}" if is_reached else "Never",
    )
    print(f"| {start} | {seed} | {steps} | {run.evaluation.mean:,.0f} |", flush=True)
    return run.evaluation.mean, run.agent


def logged(expert: canter.Agent) -> minari.MinariDataset:
    env, episodes, left = gymnasium.make(ENV), [], LOGGED
    while left:
        seen, steps = [env.reset(seed=len(episodes))[0]], []
        while left and not (steps and any(steps[-1][2:])):
            action = expert.act(seen[-1], explore=True)
            observation, *outcome, _ = env.step(action)
            seen.append(observation)
            steps.append((action, *outcome))
            left -= 1
        names = "actions", "rewards", "terminations", "truncations"
        columns = dict(zip(names, map(list, zip(*steps, strict=True)), strict=True))
        episodes.append(EpisodeBuffer(observations=seen, **columns))
    mean = np.mean([sum(episode.rewards) for episode in episodes[:-1]])
    print(f"| The log: {len(episodes)} episodes | | {LOGGED:,} | {mean:,.0f} |", flush=True)
    with warnings.catch_warnings(action="ignore"):  # about a missing author
        return minari.create_dataset_from_buffers("hopper/expert-v0", episodes, env=env)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--score", type=float, default=2_500)
    given = parser.parse_args()
    print(f"| From | Seed | Steps to {given.score:,.0f} | Score then |\n|---|---|---|---|")
    _, expert = max((race(seed, given.score) for seed in given.seeds), key=lambda x: x[0])
    with tempfile.TemporaryDirectory() as os.environ["MINARI_DATASETS_PATH"]:
        dataset = logged(expert)
        for seed in given.seeds:
            race(seed, given.score, dataset)


if __name__ == "__main__":
    main()
