"""Canter's costs other than its rate, for speed.py: start-up, memory and recompilation."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

import psutil

import canter


def resident_megabytes() -> float:
    return psutil.Process().memory_info().rss / 1e6


def start() -> dict[str, str]:
    def seconds(command: str) -> str:
        times = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as folder:
                started = time.perf_counter()
                arguments = [sys.executable, "-m", "canter", *command.split()]
                cold = os.environ | {"XDG_CACHE_HOME": folder}
                subprocess.run(arguments, cwd=folder, env=cold, capture_output=True)
                times.append(time.perf_counter() - started)
        return f"{statistics.median(times):.2f} s"

    commands = [
        "--help",
        "train sac --help",
        "train sac Pendulum-v1 --gama 0.9",
        "train sac Pendlum-v1",
        "train sac CartPole-v1",
        "train sac Pendulum-v1 --steps 20000",
        "train ppo CartPole-v1 --steps 100000",
    ]
    return {f"`canter {command}`": seconds(command) for command in commands}


def first_update() -> list[tuple[str, list[float]]]:
    """Each run's seconds with a cold cache and with a warm one."""
    program = """import sys, time, canter
with canter.Run(getattr(canter, sys.argv[1])(), sys.argv[2], steps=20_000, progress=False) as run:
    while not run.updates:
        run.advance(8)
    print(time.time())"""

    def seconds(cache: str, *names: str) -> float:
        command, started = [sys.executable, "-c", program, *names], time.time()
        variables = os.environ | {"XDG_CACHE_HOME": cache}
        return float(subprocess.check_output(command, env=variables)) - started

    found = []
    for names in ("SAC", "Pendulum-v1"), ("DQN", "CartPole-v1"), ("PPO", "CartPole-v1"):
        pairs = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as cache:
                pairs.append((seconds(cache, *names), seconds(cache, *names)))
        medians = list(map(statistics.median, zip(*pairs, strict=True)))
        found.append((", ".join(names), medians))
    return found


def replay() -> dict[str, str]:
    warnings.simplefilter("ignore")  # the run only collects
    algorithm, steps = canter.SAC(warmup=10**6), 10**6
    with canter.Run(algorithm, "HalfCheetah-v5", steps=steps, eval_every=0, progress=False) as run:
        before = resident_megabytes()
        run.advance(steps)
        grown = resident_megabytes() - before
    return {"Memory that a million HalfCheetah steps add to the process": f"{grown:.0f} MB"}


def steady() -> dict[str, str]:
    import jax

    compilations: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compilations.append(event) if "backend_compile" in event else None
    )
    costs = {}
    for algorithm, env, steps in [
        (canter.SAC(hidden=(64, 64), batch_size=64, buffer_size=10_000), "Pendulum-v1", 150_000),
        (canter.PPO(), "CartPole-v1", 2_000_000),
    ]:
        with (
            tempfile.TemporaryDirectory() as out,
            canter.Run(algorithm, env, steps=steps, out=out, progress=False) as run,
        ):
            while not run.updates:
                run.advance(1)
            compilations.clear()
            run.advance(steps // 5)
            before = resident_megabytes()
            run.advance(steps)
            name = f"{type(algorithm).__name__} on {env}, {steps:,} steps"
            costs[name] = (
                f"{resident_megabytes() - before:+.1f} MB after the first fifth; "
                f"{len(compilations)} compilations after the first update"
            )
    return costs


if __name__ == "__main__":
    probes = {"start": start, "first_update": first_update, "replay": replay, "steady": steady}
    print(json.dumps(probes[json.loads(sys.argv[1])["name"]]()))
