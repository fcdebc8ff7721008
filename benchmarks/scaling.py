"""Workers, actors, seeds and a Ray cluster, each beside one process or a peer.

    python benchmarks/scaling.py [--only waiting scores overhead seeds costs cluster]

Run it on an idle machine.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from envs import Waiting
from speed import HERE, peers_python, probe

import canter

NARROW_SAC = canter.SAC(hidden=(64, 64))
QUIET = {"eval_every": 0, "progress": False}


def show(name: str, ours: float, baseline: float, floor: float, unit: str = "steps/s") -> None:
    ratio = f"{ours / baseline:.2f}" + ("" if ours / baseline >= floor else " MISSED")
    print(f"| {name} | {ours:,.0f} {unit} | {baseline:,.0f} | {ratio} | {floor} |", flush=True)


def rate(algorithm: canter.Algorithm, steps: int, **keywords: Any) -> float:
    """Of a run of 20,000 steps, after its first 1,024, through log points."""
    started = time.perf_counter()
    with canter.Run(algorithm, Waiting, steps=20_000, **QUIET, **keywords) as run:
        print(f"  ({keywords} starts in {time.perf_counter() - started:.1f} s)", file=sys.stderr)
        run.advance(1_024)
        started = time.perf_counter()
        run.advance(steps)
        return steps / (time.perf_counter() - started)


def waiting(given: argparse.Namespace) -> None:
    ppo = canter.PPO(rollout=128)
    for name, computes in ("an env that only waits", False), ("Pendulum", True):
        same = {"envs": 8, "env_args": {"computes": computes}}
        show(
            f"PPO, 8 workers, {name}",
            rate(ppo, 4_096, workers=8, **same),
            rate(ppo, 1_024, **same),
            6.5,
        )
    show("SAC, 4 actors", rate(NARROW_SAC, 5_000, actors=4), rate(NARROW_SAC, 1_000), 3.5)


def score(agent: canter.Agent) -> str:
    return f"{canter.evaluate(agent, 'Pendulum-v1', episodes=100, seed=10_000).mean:.0f}"


def scores(given: argparse.Namespace) -> None:
    """Waiting changes no serial result, so that run skips it."""
    for name, env, actors in ("4 actors", Waiting, 4), ("serial", "Pendulum-v1", 0):
        agents = (
            canter.train(NARROW_SAC, env, steps=12_000, seed=seed, actors=actors, **QUIET)
            for seed in range(3)
        )
        print(f"| Pendulum at 12,000 steps, {name} | {'; '.join(map(score, agents))} | | | |")


def overhead(given: argparse.Namespace) -> None:
    pythons = {"canter": sys.executable, "sb3": given.peers or peers_python()}
    for env, trains in ("HalfCheetah-v5", False), ("Camera", False), ("HalfCheetah-v5", True):
        job = {"env": env, "trains": trains, "seconds": 2}
        rates = [
            [probe(x, "probe_stepping.py", job | {"library": name}) for name, x in pythons.items()]
            for _ in range(given.repeats)
        ]
        ours, theirs = map(statistics.median, zip(*rates, strict=True))
        show(f"8 of {env}, {'PPO' if trains else 'stepping alone'}", ours, theirs, 2)


def seeds(given: argparse.Namespace) -> None:
    steps = 40_000
    command = f"-m canter train sac Pendulum-v1 --hidden 64 64 --no-progress --steps {steps}"

    def throughput(*flags: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            for each in flags:
                arguments = [sys.executable, *f"{command} {each}".split()]
                subprocess.run(arguments, cwd=folder, check=True, capture_output=True)
            return 2 * steps / (time.perf_counter() - started)

    show("Two seeds", throughput("--seeds 2"), throughput("--seed 0", "--seed 1"), 1.7)


def costs(given: argparse.Namespace) -> None:
    """The learner's own processor time, from which its saturation follows."""
    for train_every in 1, 32:
        algorithm, steps = (
            canter.SAC(layer_norm=True, train_every=train_every, warmup=100),
            4_096 * train_every,
        )
        with canter.Run(algorithm, "HalfCheetah-v5", steps=10**6, actors=1, **QUIET) as run:
            run.advance(1_000)
            learner = run._learner
            before = time.thread_time(), learner.learning_seconds, run.updates, learner._orders
            run.advance(steps)
            after = time.thread_time(), learner.learning_seconds, run.updates, learner._orders
        whole, learning, updates, blocks = np.subtract(after, before)
        update, block = 1e6 * learning / updates, 1e6 * (whole - learning) / blocks
        print(
            f"| The learner's costs, train_every={train_every} | {update:.0f} µs an update; "
            f"{block:.0f} µs a block of {steps / blocks:.0f} steps | | | |"
        )


def cluster(given: argparse.Namespace) -> None:
    sys.path.append(str(HERE.parent / "tests"))
    from loopback import two_nodes

    with (
        two_nodes() as (nodes, second),
        canter.Run(
            NARROW_SAC, Waiting, steps=12_000, actors=4, cluster=nodes.address, **QUIET
        ) as run,
    ):
        run.advance(3_000)
        raylet = psutil.Process(nodes.head_node.all_processes["raylet"][0].process.pid)
        actor = next(x for x in raylet.children(True) if x.name().startswith("ray::Servant"))
        os.kill(actor.pid, signal.SIGKILL)
        run.advance(3_000)
        nodes.remove_node(second, allow_graceful=False)
        [*_, row] = run
        store = run._learner.store
        rows = np.flatnonzero(store.is_step)
        distinct = len(np.unique(np.hstack([store.observation[0], store.action])[rows], axis=0))
    print(
        f"| Ray: an actor killed, then a node | Score {score(run.agent)}; {run.step:,} steps "
        f"acknowledged, {len(rows):,} stored, {distinct:,} distinct; "
        f"{row['time/restarts']:.0f} restarts | | | |"
    )


PARTS: list[Callable[[argparse.Namespace], None]] = [
    waiting,
    scores,
    overhead,
    seeds,
    costs,
    cluster,
]


def main() -> None:
    names = [part.__name__ for part in PARTS]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", type=Path, help="a Python that has peers.txt installed")
    given = parser.parse_args()
    print("| Row | Canter | Baseline | Ratio | Floor |\n|---|---|---|---|---|")
    for part in PARTS:
        if part.__name__ in given.only:
            part(given)


if __name__ == "__main__":
    main()
