"""Seconds from process start, with a cold cache, until 10 greedy episodes reach a score.

    python benchmarks/races.py [--only TEXT ...] [--seeds 0 1 2] [--runners canter tuned ours]
        [--record]

Evaluation is not timed. Canter runs its defaults. The peer runs its `tuned` settings, and then
those of `ours` that it accepts. Run it on an idle machine.
"""

import contextlib
import itertools
import math
import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import page
from speed import peers_python, probe

import canter
from canter.cli.flags import env_arguments
from canter.training.options import RunOptions
from canter.training.plan import plan

LIBRARIES = {"canter": "Canter", "sb3": "SB3", "sbx": "SBX"}
SETTINGS = {"canter": "", "tuned": ", tuned", "ours": ", Canter's settings"}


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
    runners = list(SETTINGS)
    parser = page.parser(__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--runners", nargs="+", choices=runners, default=runners)
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="try a setting")
    parser.add_argument("--peers", type=Path, help="a Python that has peers.txt installed")
    given = parser.parse_args()
    tables = page.Tables(given.record)
    peers = sys.executable if given.runners == ["canter"] else given.peers or peers_python()
    for race in (race for race in RACES if page.is_wanted(race.env, given)):
        jobs = {name: job_of(race, name, env_arguments(given.set)) for name in given.runners}
        outcomes: dict[str, list[tuple[float, float]]] = {name: [] for name in jobs}
        for seed, name in itertools.product(given.seeds, jobs):  # in turn, to share the noise
            python = sys.executable if name == "canter" else peers
            outcomes[name].append(finish(python, jobs[name] | {"seed": seed}))
            print(race.env, name, f"seed {seed}:", *outcomes[name][-1], file=sys.stderr, flush=True)
        medians = {name: statistics.median(x for x, _ in own) for name, own in outcomes.items()}
        for name, job in jobs.items():
            seconds, steps = zip(*outcomes[name], strict=True)
            cells = [
                "; ".join(f"{x:.1f}" for x in seconds),
                "; ".join(f"{x / 1000:,.1f}" for x in steps),
                f"{medians[name] / medians.get('canter', math.nan):.1f}" * (name != "canter"),
                *(str(x or "") * (name == "tuned") for x in (race.floor, race.goal)),
            ]
            runner = f"{LIBRARIES[job['library']]} {job['algorithm']}{SETTINGS[name]}"
            tables.row("races", [f"{race.env}, {race.score:,}", runner], cells)


if __name__ == "__main__":
    main()
