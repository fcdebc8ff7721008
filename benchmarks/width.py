"""Steps a second of every algorithm and feature, with one thing at a time made large.

    python benchmarks/width.py [--only TEXT ...] [--seconds 1] [--record]

The base has one env of 4 values that costs almost nothing, and two layers of 64. Run it on an idle
machine.
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import page
from envs import Cheap, Noise
from probe_rate import rate, warmed_up
from speed import HERE

import canter
from canter.algorithms import OffPolicy
from canter.algorithms.registry import BUILT_IN

ROWS: list[tuple[str, dict[str, Any]]] = [
    *((name, {}) for name in BUILT_IN),
    *(("sac", {name: x}) for name, x in {"prioritized": True, "hindsight": "future"}.items()),
    *((name, x) for name in ("sac", "ppo") for x in ({"memory": "lstm"}, {"frames": 4})),
]
COLUMNS = {
    "Base": {},
    "512 wide": {"width": 512},
    "256 envs": {"envs": 256},
    "400 values": {"size": 400},
}
QUIET = {"eval_every": 0, "progress": False}


def described(name: str, feature: dict[str, Any], width: int, size: int) -> tuple[Any, Any]:
    """The settings, and the env's arguments."""
    cls = BUILT_IN[name]
    settings = {"hidden": (width, width), **feature}
    settings |= {"warmup": 256} if issubclass(cls, OffPolicy) else {}
    return settings, {
        "size": size,
        "discrete": cls.actions == "discrete",
        "goals": "hindsight" in feature,
    }


def timed(run: canter.Run, seconds: float) -> float:
    chunk = warmed_up(run)
    chunk = 400 * run.options.envs if isinstance(run.algorithm, canter.REINFORCE) else chunk
    return rate(lambda: run.advance(chunk), chunk, seconds)


def by_api(
    name: str,
    feature: dict[str, Any],
    seconds: float,
    width: int = 64,
    envs: int = 1,
    size: int = 4,
) -> float:
    settings, arguments = described(name, feature, width, size)
    keywords = {"steps": 1_200_000, "envs": envs, "env_args": arguments}
    with canter.Run(BUILT_IN[name](**settings), Cheap, **keywords, **QUIET) as run:
        return timed(run, seconds)


def by_command(name: str, feature: dict[str, Any], steps: int) -> float:
    """The base, with logs and checkpoints, over the second half of a run."""
    settings, arguments = described(name, feature, 64, 4)
    if "rollout" in BUILT_IN[name]().as_dict() and BUILT_IN[name]().rollout == "auto":
        settings["rollout"] = 2048
    flags = [
        f"--{key} {'' if x is True else x}" for key, x in (settings | {"hidden": "64 64"}).items()
    ]
    flags += [f"--env-arg {key}={x}" for key, x in arguments.items()]
    flags += [f"--steps {2 * steps} --log-every {steps} --envs 1 --eval-every 0"]
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "canter", "train", name, f"{HERE / 'envs.py'}:Cheap"]
        subprocess.run(
            [*command, "--out", out, *" ".join(flags).split()], check=True, capture_output=True
        )
        first, last = csv.DictReader(Path(out, "progress.csv").read_text().splitlines())
    return steps / (float(last["time/time_elapsed"]) - float(first["time/time_elapsed"]))


def with_replay(rows: int, prioritized: bool, seconds: float) -> float:
    algorithm = canter.SAC(hidden=(64, 64), buffer_size=rows, warmup=rows, prioritized=prioritized)
    with canter.Run(algorithm, Noise, steps=rows + 10**6, **QUIET) as run:
        run.advance(rows)
        return timed(run, seconds)


def main() -> None:
    parser = page.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=1)
    given = parser.parse_args()
    tables = page.Tables(given.record)
    for name, feature in ROWS:
        label = ", ".join([BUILT_IN[name].__name__, *feature])
        if page.is_wanted(label, given):
            rates = [by_api(name, feature, given.seconds, **each) for each in COLUMNS.values()]
            rates.append(by_command(name, feature, max(int(rates[0] * given.seconds), 512)))
            tables.row("width", [label], [f"{x:,.0f}" for x in rates])
    if page.is_wanted("replay", given):
        for label, prioritized in ("Uniform", False), ("Prioritized", True):
            rates = [with_replay(rows, prioritized, given.seconds) for rows in (10**4, 10**7)]
            tables.row("replay", [label], [f"{x:,.0f}" for x in rates])


if __name__ == "__main__":
    main()
