"""Seconds from process start, with a cold cache, until 10 greedy episodes reach a score.

    python benchmarks/races.py [--only TEXT ...] [--seeds 0 1 2] [--runners canter tuned ours]

Evaluation is not timed. Canter runs its defaults. The peer runs its `tuned` settings, and then
those of `ours` that it accepts. Run it on an idle machine.
"""

import argparse
import contextlib
import math
import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speed import peers_python, probe

import canter
from canter.cli.flags import env_arguments
from canter.training.options import RunOptions
from canter.training.plan import plan


@dataclass(frozen=True)
class Race:
    env: str
    score: float
    eval_every: int
    steps: int
    algorithm: str
    peer: str
    tuned: canter.Algorithm  # the peer's settings, in Canter's names
    envs: int  # the peer's
    floor: float
    goal: float | None = None


RACES = [
    Race(
        "Pendulum-v1",
        -200,
        500,
        20_000,
        "SAC",
        "sbx",
        canter.SAC.paper(lr=1e-3, warmup=100),
        1,
        2,
        4,
    ),
    Race(
        *("CartPole-v1", 475, 4_096, 100_000, "PPO", "sb3"),
        canter.PPO.paper(
            rollout=32, batch_size=256, epochs=20, gamma=0.98, gae_lambda=0.8, lr=1e-3, lr_decay=1
        ),
        *(8, 1),
    ),
    Race(
        *("LunarLander-v3", 200, 32_768, 1_000_000, "PPO", "sb3"),
        canter.PPO.paper(rollout=1024, epochs=4, gamma=0.999, gae_lambda=0.98, entropy_bonus=0.01),
        *(16, 4, 10),
    ),
    Race(
        *("HalfCheetah-v5", 5_000, 5_000, 300_000, "SAC", "sbx"),
        canter.TD3.paper(hidden=(256, 256), batch_size=256, lr=1e-3, noise_std=0.1, warmup=10_000),
        *(1, 5, 12),
    ),
]


def job_of(race: Race, runner: str, changes: dict[str, Any]) -> dict[str, Any]:
    job = {name: getattr(race, name) for name in ("env", "score", "eval_every", "steps")}
    if runner == "canter":
        return job | {"library": "canter", "algorithm": race.algorithm, "settings": changes}
    algorithm, envs = race.tuned, race.envs
    if runner == "ours":
        with contextlib.ExitStack() as resources:
            options = RunOptions(steps=race.steps, eval_every=0)
            planned = plan(getattr(canter, race.algorithm)(**changes), race.env, options, resources)
        algorithm, envs = planned.algorithm, planned.lanes.count
    settings, name = algorithm.as_dict(), type(algorithm).__name__
    return job | {"library": race.peer, "algorithm": name, "settings": settings, "envs": envs}


def finish(python: Path | str, job: dict[str, Any]) -> tuple[float, float]:
    """The seconds and the steps; both are infinite if the budget runs out."""
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        started = time.time()
        outcome = probe(python, "probe_race.py", job)
    return (outcome[0] - started, outcome[1]) if outcome else (math.inf, math.inf)


def main() -> None:
    runners = ["canter", "tuned", "ours"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of envs' names")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--runners", nargs="+", choices=runners, default=runners)
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="try a setting")
    parser.add_argument("--peers", type=Path, help="a Python that has peers.txt installed")
    given = parser.parse_args()
    print(
        "| Race | Runner | Seconds for each seed | Median | Steps | Over Canter's | Floor | Goal |"
    )
    print("|---" * 8 + "|")
    for race in (x for x in RACES if any(part.lower() in x.env.lower() for part in given.only)):
        canters = math.nan
        for runner in given.runners:
            python = sys.executable if runner == "canter" else given.peers or peers_python()
            job = job_of(race, runner, env_arguments(given.set))
            seconds, steps = zip(
                *(finish(python, job | {"seed": x}) for x in given.seeds), strict=True
            )
            median = statistics.median(seconds)
            canters = median if runner == "canter" else canters
            cells = [
                f"{race.env}, {race.score:,}",
                f"{job['library']} {job['algorithm']}" + f", {runner}" * (runner != "canter"),
                "; ".join(f"{x:.1f}" for x in seconds),
                f"{median:.1f}",
                "; ".join(f"{x:,}" for x in steps),
                f"{median / canters:.2f}",
                *(str(x or "") * (runner == "tuned") for x in (race.floor, race.goal)),
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
