"""Check that the defaults learn: the median over seeds of the last agent's greedy score.

python benchmarks/learning.py [--only TEXT ...] [--seeds 0 1 2] [--set NAME=VALUE ...] [--record]

Each run has one core. With --record, only the rows of docs/results.md are run.
"""

import multiprocessing
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import envs  # noqa: F401  (it registers them)
import page

import canter
from canter.cli.flags import env_arguments

EVALUATION_SEED = 10_000


@dataclass(frozen=True)
class Row:
    """With `success`, the score is the percentage of successes: of several tasks, the lowest."""

    algorithm: str
    env: Any
    steps: int
    target: float | None = None
    paper: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    success: bool = False
    label: str | None = None  # in place of the env's id
    env_args: dict[str, Any] | None = None
    held_out: Any = None  # to evaluate on
    seeds: int | None = None  # at most
    published: str | None = None  # a row that has it, even empty, is on the results page
    episodes: int = 100

    @property
    def names(self) -> list[str]:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        algorithm = f"`{self.algorithm}{'.paper' * self.paper}({settings})`"
        return [algorithm, self.label or self.env, f"{self.steps // 1000:,}k"]


def mujoco(algorithm: str, body: str, steps: int, published: str, **more: Any) -> Row:
    return Row(algorithm, f"{body}-v5", steps, published=published, episodes=20, **more)


def with_baseline(row: Row) -> list[Row]:
    return [row, replace(row, settings={}, target=None)]


def arms(shares: list[float]) -> list[canter.Task]:
    """Arms of two links, whose lengths are also their descriptors."""
    pairs = [(share, round(1 - share, 2)) for share in shares]
    return [canter.Task(ARM, lengths, env_args={"lengths": lengths}) for lengths in pairs]


ARM = "canter/Arm-v0"
SPARSE_ARM = {"joints": 3, "reward": "sparse", "observation": "goal"}
PIXELS = {"observation": "pixels"}
JOINTS = [canter.Task(ARM, env_args={"joints": joints}) for joints in (2, 3, 4)]
WALKERS = ["Hopper-v5", "Walker2d-v5", "HalfCheetah-v5"]
LSTM, PRIORITIES, HINDSIGHT = {"memory": "lstm"}, {"prioritized": True}, {"hindsight": True}
LAYERS = {"layer_norm": True}
ROWS = [
    mujoco("SAC", "HalfCheetah", 300_000, "8,593; 11,321 at 1M"),
    mujoco("SAC", "Hopper", 300_000, "2,160; 2,787 at 1M"),
    mujoco("SAC", "Walker2d", 300_000, "2,470; 4,536 at 1M"),
    mujoco("SAC", "Ant", 300_000, "3,532; 5,734 at 1M"),
    mujoco("SAC", "HalfCheetah", 10**6, "11,321; Zoo 9,535", seeds=1),
    mujoco("SAC", "HalfCheetah", 10**6, "11,321; Zoo 9,535", seeds=1, paper=True),
    mujoco("TD3", "HalfCheetah", 10**6, "Zoo 9,656", seeds=1),
    mujoco("TD3", "HalfCheetah", 10**6, "Zoo 9,656", seeds=1, settings={"n_step": 3}),
    mujoco("PPO", "HalfCheetah", 10**6, "Zoo 5,819", seeds=1),
    *(
        Row(name, "Pendulum-v1", 20_000, -180, published="Zoo -151 to -157")
        for name in ("SAC", "TD3", "DDPG", "TQC")
    ),
    *(Row(name, "Pendulum-v1", 20_000, -200, published="") for name in ("SVG", "QTOpt", "CrossQ")),
    Row("DQN", "CartPole-v1", 100_000, 475, published="Zoo 500 at 50k"),
    Row("PPO", "CartPole-v1", 100_000, 475, published="Zoo 500"),
    Row("A2C", "CartPole-v1", 500_000, 475, published="Zoo 500"),
    Row("REINFORCE", "CartPole-v1", 500_000, 475, published=""),
    Row("DQN", "LunarLander-v3", 500_000, 200),
    Row("PQN", "CartPole-v1", 200_000, 475, published=""),
    Row("PQN", "LunarLander-v3", 1_000_000, 200),
    Row("PPO", "LunarLander-v3", 1_000_000, 200),
    *(Row(name, "InvertedDoublePendulum-v5", 100_000, 9_000) for name in ("SAC", "TD3")),
    Row("DDPG", "InvertedDoublePendulum-v5", 100_000, 8_000),
    Row("SAC", "HalfCheetah-v5", 100_000, 4_500, paper=True),
    Row("QTOpt", ARM, 50_000, 90, success=True, label="dense Arm"),
    Row("CrossQ", "HalfCheetah-v5", 50_000, seeds=1, label="HalfCheetah-v5, short"),
    Row("SAC", "HalfCheetah-v5", 50_000, paper=True, seeds=1, label="HalfCheetah-v5, short"),
    # Features, each beside the same run without them.
    *with_baseline(Row("SAC", "PendulumNoVelocity", 50_000, -250, settings=LSTM | PRIORITIES)),
    *with_baseline(Row("TD3", "PendulumNoVelocity", 50_000, -250, settings={"memory": "gru"})),
    *with_baseline(Row("DQN", "CartPoleNoVelocity", 300_000, 450, settings=LSTM)),
    *with_baseline(Row("PPO", "CartPoleNoVelocity", 300_000, 450, settings=LSTM)),
    Row("PPO", "CartPoleNoVelocity", 300_000, settings={"frames": 4}),
    *with_baseline(Row("DQN", "BitFlip15", 50_000, 90, settings=HINDSIGHT, success=True)),
    *with_baseline(Row("SAC", "PointMazeU", 100_000, 90, settings=HINDSIGHT, success=True)),
    *with_baseline(
        Row(
            "DDPG",
            ARM,
            50_000,
            90,
            settings=HINDSIGHT | PRIORITIES,
            success=True,
            label="sparse Arm",
            env_args=SPARSE_ARM,
        )
    ),
    *(Row(name, "TaxiDelivery", 300_000, 95, success=True) for name in ("DQN", "PPO")),
    # Several tasks.
    Row("SAC", JOINTS, 150_000, 90, success=True, label="Arms of 2, 3 and 4 joints"),
    Row(
        "SAC",
        arms([0.3, 0.4, 0.5, 0.6, 0.7]),
        150_000,
        80,
        success=True,
        label="Arms of held-out lengths",
        held_out=arms([0.35, 0.55, 0.75]),
    ),
    Row("SAC", WALKERS, 300_000, seeds=1, label="walkers together"),
    *(
        Row("SAC", env, 100_000, settings=LAYERS, seeds=1, label=f"walkers apart: {env}")
        for env in WALKERS
    ),
    # Pictures. Atari's curves come from the command line.
    Row("SAC", ARM, 120_000, 80, success=True, label="Arm from pixels", env_args=PIXELS),
    # Envs without a target, to see how the defaults carry over.
    *(Row(name, "Acrobot-v1", 100_000) for name in ("DQN", "PPO")),
    Row("PQN", "Acrobot-v1", 200_000),
    Row("PPO", "Pendulum-v1", 300_000),
    Row("PPO", "Hopper-v5", 500_000),
    Row("SAC", "LunarLanderContinuous-v3", 60_000, published=""),
    Row("SAC", "LunarLanderContinuous-v3", 60_000, settings=LAYERS),
    Row("TD3", "LunarLanderContinuous-v3", 60_000),
]


def score(row: Row, seed: int, settings: dict[str, Any]) -> list[float]:
    """Each task's."""
    cls = getattr(canter, row.algorithm)
    algorithm = (cls.paper if row.paper else cls)(**row.settings | settings)
    keywords = {"seed": seed, "env_args": row.env_args, "eval_every": 0, "progress": False}
    agent = canter.train(algorithm, row.env, steps=row.steps, **keywords)
    result = canter.evaluate(
        agent, row.held_out or row.env, episodes=row.episodes, seed=EVALUATION_SEED
    )
    tasks = result.tasks.values() or [result]
    return [100 * task.success_rate if row.success else task.mean for task in tasks]


def take_a_core(cores: Any) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {cores.get()})


def main() -> int:
    parser = page.parser(__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="try a setting")
    given = parser.parse_args()
    rows = [row for row in ROWS if page.is_wanted(" ".join(row.names), given)]
    rows = [row for row in rows if row.published is not None or not given.record]
    tables = page.Tables(given.record)
    settings = env_arguments(given.set)

    context = multiprocessing.get_context("spawn")
    has_affinity = hasattr(os, "sched_getaffinity")
    available = os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1)
    cores = context.Queue()
    for core in available:
        cores.put(core)
    missed = False
    with ProcessPoolExecutor(len(available), context, take_a_core, (cores,)) as pool:
        jobs = [
            [pool.submit(score, row, seed, settings) for seed in given.seeds[: row.seeds]]
            for row in rows
        ]
        for row, futures in zip(rows, jobs, strict=True):
            scores = [future.result() for future in futures]
            median = statistics.median(map(min if row.success else statistics.fmean, scores))
            unit = "%" if row.success else ""
            is_met = row.target is None or median >= row.target
            missed |= not is_met
            cells = [
                "; ".join(" / ".join(f"{x:,.0f}{unit}" for x in tasks) for tasks in scores),
                f"{median:,.0f}{unit}" + ("" if is_met else " MISSED"),
                row.published or "",
                "" if row.target is None else f"{row.target:,}{unit}",
            ]
            tables.row("scores", row.names, cells)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
