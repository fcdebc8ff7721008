"""Kill runs at random moments and check that they end as if never killed; measure what that costs.

python benchmarks/resume.py [--only kills costs ...] [--kills 100]
"""

import argparse
import csv
import functools
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import envs
import gymnasium
import safetensors.numpy
from probe_cost import resident_megabytes

import canter

ARM = "canter/Arm-v0"
GOALS = f"{ARM} --env-arg observation=goal --env-arg reward=sparse"
PIXELS = f"{ARM} --env-arg observation=pixels --env-arg image_size=32"
SMALL = "--hidden 32 32 --batch-size 32"
COMMANDS = [
    *(f"{name} Pendulum-v1 {SMALL} --steps 6000" for name in ("td3", "svg", "crossq")),
    f"sac HalfCheetah-v5 {SMALL} --steps 6000 --prioritized --buffer-size 2000",
    f"tqc Hopper-v5 Walker2d-v5 {SMALL} --steps 4000",
    f"ddpg {GOALS} {SMALL} --steps 5000 --hindsight --prioritized --memory gru --noise ou",
    f"qtopt {ARM} {SMALL} --steps 3000",
    f"sac {PIXELS} {SMALL} --steps 3000 --frames 2",
    f"dqn LunarLander-v3 {SMALL} --steps 20000 --memory lstm --envs 3",
    "pqn Taxi-v4 --steps 50000",
    "ppo CartPole-v1 --steps 50000 --memory lstm",
    "a2c Acrobot-v1 --steps 50000",
    "reinforce CartPole-v1 --steps 150000",
]


def start(command: str, out: Path, *more: str) -> subprocess.Popen[str]:
    words = [sys.executable, "-m", "canter", "train", *command.split(), "--out", str(out), *more]
    # The cache only shortens the restarts.
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(out.parent / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.Popen(words, text=True, env=os.environ | cache, **pipes)


def outcome(out: Path) -> Any:
    """The weights, the episodes and the rows, less their seconds."""
    arrays = safetensors.numpy.load_file(out / "agent.safetensors")
    logs = []
    for name in "monitor.csv", "progress.csv":
        lines = [line for line in (out / name).read_text().splitlines() if line[0] != "#"]
        timed = "seconds", "fps", "elapsed"
        rows = csv.DictReader(lines)
        logs.append(
            [{k: x for k, x in row.items() if k != "t" and not k.endswith(timed)} for row in rows]
        )
    return {name: array.tobytes() for name, array in arrays.items()}, logs


def survive(command: str, kills: int) -> tuple[int, int, bool]:
    """The kills that landed, those that left a partial file, and whether the end is the same."""
    rng, landed, in_writes, errors = random.Random(command), 0, 0, ""
    with tempfile.TemporaryDirectory() as folder:
        whole, killed = Path(folder, "whole"), Path(folder, "killed")
        start(command, whole).communicate()
        for _ in range(kills):
            with start(command, killed, "--checkpoint-every", "0.005") as process:
                if rng.random() < 0.9:  # the others fall in starting and resuming
                    errors += process.stderr.readline()
                    time.sleep(rng.uniform(0, 0.5))
                    waits_for_a_write = rng.random() < 0.5
                    while waits_for_a_write and process.poll() is None:
                        waits_for_a_write = not any(killed.glob("checkpoint/*.partial"))
                else:
                    time.sleep(rng.uniform(0, 3))
                process.kill()
                errors += process.stderr.read()
            landed += process.returncode == -9
            in_writes += any(killed.rglob("*.partial"))
        with start(command, killed) as process:
            errors += process.communicate()[1]
        is_clean = process.returncode == 0 and "error" not in errors.lower() and "cut" not in errors
        return landed, in_writes, is_clean and outcome(killed) == outcome(whole)


def kills(total: int) -> bool:
    shares = [len(range(index, total, len(COMMANDS))) for index in range(len(COMMANDS))]
    print("| `canter train` | Kills | That left a partial file | Identical |\n|---|---|---|---|")
    recoveries = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for command, result in zip(COMMANDS, pool.map(survive, COMMANDS, shares), strict=True):
            print(f"| `{command}` | {' | '.join(map(str, result))} |", flush=True)
            recoveries += result[0] * result[2]
    print(f"\n{recoveries} whole recoveries of {total} kills\n")
    return recoveries == total


def disk_use(folder: str) -> int:
    return sum(file.stat().st_size for file in Path(folder, "checkpoint").iterdir())


def cost(name: str, algorithm: Any, env: Any, seconds: float = 62) -> None:
    """The warm-up fills the replay. Training then goes on past a checkpoint by the clock."""
    warnings.simplefilter("ignore")  # the vector envs' episodes are cut
    keywords = {"steps": 10**9, "eval_every": 0, "log_every": 2000, "progress": False}
    with tempfile.TemporaryDirectory() as out:
        with canter.Run(algorithm, env, out=out, **keywords) as run:
            before, grown = resident_megabytes(), []
            for tenths in 1, 9:
                run.advance(tenths * algorithm.warmup // 10)
                grown.append(f"{resident_megabytes() - before:,.0f}")
        started = time.perf_counter()
        with canter.Run(algorithm, env, **keywords):
            fresh = time.perf_counter() - started
        del run
        started = time.perf_counter()
        with canter.Run(algorithm, env, out=out, **keywords) as run:
            resuming = time.perf_counter() - started - fresh
            rows, started = iter(run), time.perf_counter()
            first = last = next(rows)
            while (elapsed := time.perf_counter() - started) < seconds:
                last = next(rows)
            share = (last["time/save_seconds"] - first["time/save_seconds"]) / elapsed
            replay = run._learner.store.nbytes
        sizes = f"{replay / 1e6:,.0f} MB | {'; '.join(grown)} MB | {disk_use(out) / replay:.2f}"
        print(f"| {name} | {share:.2%} | {sizes} | {resuming:.1f} s |", flush=True)


def full(cls: Any, rows: int, **settings: Any) -> Any:
    return cls(buffer_size=rows, warmup=rows, **settings)


GOAL_ARM = functools.partial(gymnasium.make, ARM, observation="goal", reward="sparse")
COSTS = {
    "SAC, HalfCheetah, a million rows": (full(canter.SAC, 10**6), "HalfCheetah-v5"),
    "SAC, priorities, ten million rows": (full(canter.SAC, 10**7, prioritized=True), envs.Noise),
    "DDPG, hindsight, a million rows": (full(canter.DDPG, 10**6, hindsight=True), GOAL_ARM),
    "DQN, Pong, 280,000 frames": (full(canter.DQN, 280_000), "PongNoFrameskip-v4"),
    "DQN, Pong, a million frames": (full(canter.DQN, 10**6), "PongNoFrameskip-v4"),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--only", nargs="+", default=["kills", "costs"], help="or parts of rows' names"
    )
    parser.add_argument("--kills", type=int, default=100)
    given = parser.parse_args()
    is_whole = "kills" not in given.only or kills(given.kills)
    wanted = [name for name in COSTS if any(x == "costs" or x in name for x in given.only)]
    if wanted:
        print("| Run | Time in checkpoints | Replay | Memory added | Disk | Resuming |")
        print("|---" * 6 + "|")
    for name in wanted:  # each in a process of its own, for its memory
        process = multiprocessing.get_context("spawn").Process(
            target=cost, args=(name, *COSTS[name])
        )
        process.start()
        process.join()
        is_whole &= process.exitcode == 0
    return int(not is_whole)


if __name__ == "__main__":
    sys.exit(main())
