"""Check that the defaults learn: the median over seeds of the last agent's greedy return.

python benchmarks/learning.py [--only TEXT ...] [--seeds 0 1 2] [--set NAME=VALUE ...]
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import canter
from canter.cli.flags import env_arguments

EPISODES = 100
EVALUATION_SEED = 10_000


@dataclass(frozen=True)
class Row:
    algorithm: str
    env: str
    steps: int
    target: float | None = None
    paper: bool = False

    @property
    def name(self) -> str:
        return f"{self.algorithm}{'.paper()' if self.paper else ''} {self.env}"


ROWS = [
    *(Row(name, "Pendulum-v1", 20_000, -180) for name in ("SAC", "TD3", "DDPG")),
    *(Row(name, "CartPole-v1", 100_000, 475) for name in ("DQN", "PPO")),
    *(Row(name, "CartPole-v1", 500_000, 475) for name in ("A2C", "REINFORCE")),
    Row("DQN", "LunarLander-v3", 500_000, 200),
    Row("PPO", "LunarLander-v3", 1_000_000, 200),
    *(Row(name, "InvertedDoublePendulum-v5", 100_000, 9_000) for name in ("SAC", "TD3")),
    Row("DDPG", "InvertedDoublePendulum-v5", 100_000, 8_000),
    Row("SAC", "HalfCheetah-v5", 100_000, 4_500, paper=True),
    # Envs without a target, to see how the defaults carry over.
    *(Row(name, "Acrobot-v1", 100_000) for name in ("DQN", "PPO")),
    Row("PPO", "Pendulum-v1", 300_000),
    Row("PPO", "Hopper-v5", 500_000),
    *(Row(name, "LunarLanderContinuous-v3", 60_000) for name in ("SAC", "TD3")),
]


def score(row: Row, seed: int, settings: dict[str, Any]) -> tuple[float, float]:
    """The mean return, and the seconds that training took."""
    cls = getattr(canter, row.algorithm)
    algorithm = cls.paper(**settings) if row.paper else cls(**settings)
    started = time.perf_counter()
    agent = canter.train(
        algorithm, row.env, steps=row.steps, seed=seed, eval_every=0, progress=False
    )
    seconds = time.perf_counter() - started
    return canter.evaluate(agent, row.env, episodes=EPISODES, seed=EVALUATION_SEED).mean, seconds


def take_a_core(cores: Any) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {cores.get()})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of 'ALGORITHM ENV'")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="try a setting")
    given = parser.parse_args()
    rows = [row for row in ROWS if any(x.lower() in row.name.lower() for x in given.only)]
    settings = env_arguments(given.set)

    context = multiprocessing.get_context("spawn")
    has_affinity = hasattr(os, "sched_getaffinity")
    available = os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1)
    cores = context.Queue()
    for core in available:
        cores.put(core)
    print("| Algorithm and env | Steps | Each seed | Median | Target | Seconds on one core |")
    print("|---|---|---|---|---|---|")
    missed = False
    with ProcessPoolExecutor(len(available), context, take_a_core, (cores,)) as pool:
        jobs = [[pool.submit(score, row, seed, settings) for seed in given.seeds] for row in rows]
        for row, futures in zip(rows, jobs, strict=True):
            returns, seconds = zip(*(future.result() for future in futures), strict=True)
            median = statistics.median(returns)
            is_met = row.target is None or median >= row.target
            missed |= not is_met
            cells = [
                row.name,
                f"{row.steps:,}",
                "; ".join(f"{each:,.0f}" for each in returns),
                f"{median:,.0f}" + ("" if is_met else " MISSED"),
                "" if row.target is None else f"{row.target:,}",
                f"{statistics.median(seconds):.0f}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
