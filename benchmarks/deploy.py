"""Time `Agent.act` beside Stable-Baselines3's `predict`, and compare ONNX files with their agents.

    python benchmarks/deploy.py [--only TEXT ...] [--peers PYTHON]

Run it on an idle machine. The first run installs the peers in .venv-peers.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import envs  # noqa: F401  (it registers them)
import gymnasium
import numpy as np
import onnxruntime
from speed import peers_python, probe

import canter
from canter.algorithms.registry import BUILT_IN

TOLERANCE, CALLS, STEPS_COMPARED = 1e-5, 10_000, 2_000
ARM, CARTPOLE, CHEETAH = "canter/Arm-v0", "CartPole-v1", "HalfCheetah-v5"


@dataclass(frozen=True)
class Row:
    name: str
    algorithm: str
    env: str
    settings: dict[str, Any] = field(default_factory=dict)
    tasks: list[dict[str, Any]] = field(default_factory=lambda: [{}])  # each one's env arguments
    steps: int = 3_000
    described: bool = False  # the tasks have their lengths as descriptors


WIDE = {"hidden": (256, 256)}
ACTING = [
    Row("Acting, SAC", "sac", CHEETAH, WIDE),
    Row("Acting, PPO", "ppo", CHEETAH, WIDE),
    Row("Acting, DQN", "dqn", CARTPOLE, WIDE),
    Row("Acting, PPO with an LSTM", "ppo", CHEETAH, WIDE | {"memory": "lstm", "memory_size": 256}),
]
PIXELS, LENGTHS = [{"observation": "pixels"}], [{"lengths": (x, 1 - x)} for x in (0.3, 0.5, 0.7)]
EXPORTS = [
    *(
        Row(f"ONNX, {cls.__name__}", name, CARTPOLE if cls.actions == "discrete" else ARM)
        for name, cls in BUILT_IN.items()
    ),
    Row("ONNX, search after 20,000 steps", "qtopt", "Pendulum-v1", steps=20_000),
    Row("ONNX, search in 6 dimensions", "qtopt", CHEETAH, WIDE),
    *(
        Row(f"ONNX, pictures by {name}", "ppo", ARM, {"encoder": name}, PIXELS, 1_024)
        for name in ("small", "keypoints", "nature", "flat")
    ),
    Row("ONNX, memory by LSTM", "ppo", "PendulumNoVelocity", {"memory": "lstm"}),
    Row("ONNX, memory by GRU", "dqn", "CartPoleNoVelocity", {"memory": "gru"}),
    Row("ONNX, frames", "td3", "PendulumNoVelocity", {"frames": 4}),
    Row("ONNX, Dict and hindsight", "sac", ARM, {"hindsight": True}, [{"observation": "goal"}]),
    Row("ONNX, masks", "ppo", "Taxi-v4"),
    Row("ONNX, tasks of two bodies", "sac", ARM, tasks=[{"joints": 2}, {"joints": 4}]),
    Row("ONNX, descriptors", "ppo", ARM, tasks=LENGTHS, described=True),
]


def start(row: Row) -> canter.Run:
    tasks = [
        canter.Task(row.env, arguments["lengths"] if row.described else None, env_args=arguments)
        for arguments in row.tasks
    ]
    env, arguments = (tasks, None) if len(tasks) > 1 else (row.env, row.tasks[0])
    algorithm = BUILT_IN[row.algorithm](**row.settings)
    return canter.Run(
        algorithm, env, steps=row.steps, env_args=arguments, eval_every=0, progress=False
    )


def time_acting(row: Row, peers: Path, folder: Path) -> tuple[list[str], bool]:
    with start(row) as run:
        run.agent.save(path := folder / "agent.safetensors")
    job = {"path": str(path), "env": row.env, "calls": CALLS, "memory": "memory" in row.settings}
    job["algorithm"] = BUILT_IN[row.algorithm].__name__
    ours, theirs = (
        probe(python, "probe_act.py", job | {"library": library})
        for python, library in ((sys.executable, "canter"), (peers, "sb3"))
    )
    cells = [f"{a:,.0f} / {b:,.0f}" for a, b in zip(ours, theirs, strict=True)]
    return cells, all(a <= b / 2 for a, b in zip(ours[:2], theirs[:2], strict=True))


def compare_in_episodes(row: Row, agent: canter.Agent, path: Path) -> tuple[Any, list[float]]:
    """Each step's difference as a share of the range, and the file's time. The last task runs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    shapes = {port.name: port.shape[1:] for port in session.get_inputs()}
    env, task = gymnasium.make(row.env, **row.tasks[-1]), len(row.tasks) - 1
    told = {"task": np.array([task]), "descriptor": np.float32([row.tasks[-1].get("lengths", 0)])}
    space, errors, times = env.action_space, [], []
    size = space.high - space.low if isinstance(space, gymnasium.spaces.Box) else 1
    while len(errors) < STEPS_COMPARED:
        (observation, info), is_over = env.reset(seed=len(errors)), False
        memory = [np.zeros((1, *shapes.get("memory", [])), np.float32)]
        agent.reset()
        while not is_over:
            given = observation if isinstance(observation, dict) else {"observation": observation}
            feed = {name: np.asarray(x)[None] for name, x in given.items()}
            feed = {k: np.float32(x) if x.dtype.kind == "f" else x for k, x in feed.items()}
            mask = info.get("action_mask")
            feed |= told | {"action_mask": np.array([mask], bool)}
            feed |= zip(["memory"], memory, strict=False)
            feed = {name: feed[name] for name in shapes}
            started = time.perf_counter()
            found, *memory = session.run(None, feed)
            times.append(time.perf_counter() - started)
            action = agent.act(observation, task=task, action_mask=mask)
            errors.append((abs(found[0] - action) / size).max())
            observation, _, terminated, truncated, info = env.step(action)
            is_over = terminated or truncated
    return np.array(errors), times


def measure_export(row: Row, folder: Path) -> tuple[list[str], bool]:
    with start(row) as run:
        run.advance(row.steps)
    started = time.perf_counter()
    result = canter.export(run.agent, folder / "policy.onnx", action_mask="masks" in row.name)
    seconds = time.perf_counter() - started
    errors, times = compare_in_episodes(row, run.agent, result.path)
    is_within = errors <= TOLERANCE
    shares = 1 - result.ties / result.probes, is_within.mean()
    cells = [
        *(f"{share:.2%}" for share in shares),
        f"{max(result.error, errors[is_within].max(initial=0)):.0e}",
        f"{seconds:.1f}",
        f"{1e6 * np.median(times):,.0f}",
    ]
    return cells, min(shares) >= (0.99 if row.algorithm == "qtopt" else 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of rows' names")
    parser.add_argument("--peers", type=Path, help="a Python that has peers.txt installed")
    given, met = parser.parse_args(), []

    def table(rows: list[Row], columns: list[str]) -> list[Row]:
        rows = [x for x in rows if any(part.lower() in x.name.lower() for part in given.only)]
        if rows:
            print(f"\n| Row | Env | {' | '.join(columns)} |\n{'|---' * (len(columns) + 2)}|")
        return rows

    def report(row: Row, cells: list[str], is_met: bool) -> None:
        name = row.name + ("" if is_met else " MISSED")
        print(f"| {' | '.join([name, row.env, *cells])} |", flush=True)
        met.append(is_met)

    with tempfile.TemporaryDirectory() as folder:
        for row in table(ACTING, ["First call, µs (Canter / SB3)", "Median", "99.9th percentile"]):
            given.peers = given.peers or peers_python()
            report(row, *time_acting(row, given.peers, Path(folder)))
        columns = ["Probes within 1e-5", "Steps within 1e-5", "Their largest error"]
        for row in table(EXPORTS, [*columns, "Export, s", "ONNX Runtime, µs"]):
            report(row, *measure_export(row, Path(folder)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
