"""Time `canter plot` on 100 runs of 10,000 episodes, from the start of its process.

python benchmarks/plotting.py [--repeats 3]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tomli_w

RUNS, EPISODES, TARGET_SECONDS = 100, 10_000, 10


def write_runs(folder: Path, experiments: int) -> None:
    rng = np.random.default_rng(0)
    for run in range(RUNS):
        seed, experiment = divmod(run, experiments)
        path = folder / f"{experiment}/seed-{seed}"
        path.mkdir(parents=True)
        config = {"algorithm": "ppo", "env": "Toy-v0", "seed": seed, "epochs": experiment + 1}
        (path / "config.toml").write_text(tomli_w.dumps(config))
        lengths = rng.integers(10, 500, EPISODES)
        returns = np.log1p(np.arange(EPISODES) * rng.uniform(1, 2) * (experiment + 1))
        rows = returns + rng.normal(size=EPISODES), lengths, lengths.cumsum() / 9973
        header = '#{"t_start": 0, "env_id": "Toy-v0"}\nr,l,t'
        formats = "%.17g,%d,%.6f"
        np.savetxt(path / "monitor.csv", np.transpose(rows), formats, header=header, comments="")


def seconds_to_plot(folder: Path) -> float:
    started = time.perf_counter()
    words = [sys.executable, "-m", "canter", "plot", str(folder), "--out", str(folder / "x.png")]
    subprocess.run(words, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print("| Curves | Seeds in each | Median seconds | Target |\n|---|---|---|---|")
    for experiments in 1, 10, 100:
        with tempfile.TemporaryDirectory() as folder:
            write_runs(Path(folder), experiments)
            median = statistics.median(seconds_to_plot(Path(folder)) for _ in range(repeats))
        print(f"| {experiments} | {RUNS // experiments} | {median:.1f} | {TARGET_SECONDS} |")


if __name__ == "__main__":
    main()
