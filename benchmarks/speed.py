"""Time Canter beside Stable-Baselines3 and SBX at equal settings, and measure its memory.

    python benchmarks/speed.py [--only TEXT ...] [--repeats 3] [--seconds 5] [--record]

Beside the rows, --only takes "start" and "costs". Run it on an idle machine. The first
run installs the peers in .venv-peers.
"""

import json
import os
import statistics
import subprocess
import sys
import venv
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import page

import canter
from canter.algorithms.registry import BUILT_IN

HERE = Path(__file__).resolve().parent
PEERS = ("sb3", "sbx")


@dataclass(frozen=True)
class Row:
    """`settings` override the algorithm's `.paper()`, and the peers are given the result."""

    name: str
    algorithm: str
    env: str
    floor: float | None = None
    goal: float | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    envs: int = 1
    measure: str = "train"  # or "act": greedy actions a second, one observation at a time
    peers: tuple[str, ...] = PEERS
    tasks: int | None = None  # that many of the env, as tasks
    stored: int = 0  # random steps in the replay before timing
    # In place of the peers, Canter itself with these fields changed.
    beside: dict[str, Any] | None = None


def sized(width: int, batch_size: int, **more: Any) -> dict[str, Any]:
    return {"hidden": (width, width), "batch_size": batch_size, **more}


CHEETAH, CARTPOLE, PONG = "HalfCheetah-v5", "CartPole-v1", "PongNoFrameskip-v4"
# A fixed epsilon: the peers skip the network when they explore.
DQN = sized(64, 32, train_every=1, epsilon_start=0.05)
SAC_256, SAC_64 = sized(256, 256, warmup=100), sized(64, 64, warmup=100)
NATURE = {"encoder": "nature", "hidden": ()}
PONG_DQN = NATURE | {"buffer_size": 20_000, "epsilon_start": 0.05}
PONG_PPO = NATURE | {"rollout": 128, "epochs": 4, "batch_size": 256}
FLOAT32 = {"precision": "float32"}
SB3, SBX = ("sb3",), ("sbx",)


def recurrent(width: int) -> Row:
    """sb3-contrib trains on whole runs of steps, up to the rollout, so ours are as long."""
    settings = sized(64, 256, rollout=32, memory="lstm", memory_size=width, sequence_length=32)
    return Row(
        f"Recurrent PPO {width}", "ppo", "CartPoleNoVelocity", 3, None, settings, 8, peers=SB3
    )


def prioritized(width: int, floor: float) -> Row:
    uniform = sized(width, width, warmup=10**6)
    settings, beside = uniform | {"prioritized": True}, {"settings": uniform}
    return Row(
        f"Priorities {width}", "sac", CHEETAH, floor, None, settings, stored=10**6, beside=beside
    )


def ten_tasks(width: int) -> Row:
    """An update may cost 20% more than with ten copies of one task."""
    settings = sized(width, width, warmup=100)
    return Row(
        f"Ten tasks {width}",
        "sac",
        CHEETAH,
        0.83,
        None,
        settings,
        tasks=10,
        beside={"tasks": None, "envs": 10},
    )


ROWS = [
    Row("SAC 256", "sac", CHEETAH, 2, 3, SAC_256),
    Row("TD3 256", "td3", CHEETAH, 1.4, 2, sized(256, 256, warmup=100)),
    Row("SAC 64", "sac", CHEETAH, 2.2, 3.5, SAC_64),
    Row("DDPG 64", "ddpg", "InvertedDoublePendulum-v5", 2.2, 3, sized(64, 64, actor_lr=None)),
    Row("DQN 64", "dqn", CARTPOLE, 5, 8, DQN),
    Row("PPO 1 env", "ppo", CHEETAH, 5, 8, sized(64, 64)),
    Row("PPO 8 envs", "ppo", CARTPOLE, 3, 5, sized(64, 256, rollout=128, epochs=4), envs=8),
    Row("Pong DQN", "dqn", PONG, 1.2, 2, PONG_DQN, peers=SB3),
    Row("Pong PPO", "ppo", PONG, 1.2, 2, PONG_PPO, envs=8, peers=SB3),
    Row("Pong DQN, float32", "dqn", PONG, settings=PONG_DQN | FLOAT32, peers=SB3),
    Row("Pong PPO, float32", "ppo", PONG, settings=PONG_PPO | FLOAT32, envs=8, peers=SB3),
    Row("A2C 8 envs", "a2c", CARTPOLE, envs=8, peers=SB3),
    Row("SAC 512, 348 inputs", "sac", "Humanoid-v5", settings=sized(512, 256, warmup=100)),
    Row("PPO 64 envs", "ppo", "Acrobot-v1", settings=sized(64, 1024, rollout=64), envs=64),
    Row("Acting, SAC 256", "sac", CHEETAH, settings=SAC_256, measure="act"),
    Row("TQC 256", "tqc", CHEETAH, 1.5, None, SAC_256 | {"critics": 2}, peers=SBX),
    Row("CrossQ 256", "crossq", CHEETAH, 1.5, None, SAC_256, peers=SBX),
    *map(recurrent, (64, 256)),
    Row(
        "Hindsight 256",
        "sac",
        "PointMazeU",
        3,
        None,
        sized(256, 256, warmup=400, hindsight=True),
        peers=SB3,
    ),
    Row(
        "Hindsight 64",
        "sac",
        "PointMazeU",
        3,
        None,
        sized(64, 64, warmup=400, hindsight=True),
        peers=SB3,
    ),
    prioritized(256, 0.85),
    prioritized(64, 0.65),
    *map(ten_tasks, (256, 64)),
]


def peers_python() -> Path:
    folder = HERE.parent / ".venv-peers"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True)
    install = [str(python), "-m", "pip", "install", "--quiet", "-r", str(HERE / "peers.txt")]
    subprocess.run(install, check=True, stdout=sys.stderr)
    return python


def probe(python: Path | str, script: str, job: dict[str, Any]) -> Any:
    """Each measurement has a process of its own."""
    command = [str(python), str(HERE / script), json.dumps(job)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{script} failed on {job}:\n{result.stderr}")
    return json.loads(result.stdout.splitlines()[-1])


def job_of(row: Row, library: str, seconds: float) -> dict[str, Any]:
    cls = BUILT_IN[row.algorithm]
    settings = cls.paper(**row.settings).as_dict()
    return vars(row) | {
        "algorithm": cls.__name__,
        "settings": settings,
        "seconds": seconds,
        "library": library,
    }


def compare(
    row: Row, peers: Path | None, repeats: int, seconds: float, tables: page.Tables
) -> bool:
    jobs = {"canter": (sys.executable, job_of(row, "canter", seconds))}
    if row.beside:
        jobs["itself"] = sys.executable, job_of(replace(row, **row.beside), "canter", seconds)
    elif peers:
        jobs |= {name: (peers, job_of(row, name, seconds)) for name in row.peers}
    rates: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(repeats):  # in turn, so that a noisy minute hurts all alike
        for name, (python, job) in jobs.items():
            rates[name].append(probe(python, "probe_rate.py", job))
    median = {name: statistics.median(each) for name, each in rates.items()}
    others = [rate for name, rate in median.items() if name != "canter"]
    ratio = median["canter"] / max(others, default=float("nan"))
    is_met = not ratio < (row.floor or 0)
    cells = [
        row.env,
        f"{median['canter']:,.0f}",
        *(f"{median[name]:,.0f}" if name in median else "" for name in (*PEERS, "itself")),
        f"{ratio:.2f}" if is_met else f"**{ratio:.2f}**",
        str(row.floor or ""),
        str(row.goal or ""),
        canter.__version__,
    ]
    tables.row("rates", [row.name], cells)
    return is_met


def main() -> int:
    parser = page.parser(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="timed for each measurement")
    parser.add_argument("--peers", type=Path, help="a Python that has peers.txt installed")
    parser.add_argument("--alone", action="store_true", help="time Canter only")
    given = parser.parse_args()
    tables, met = page.Tables(given.record), []
    if rows := [row for row in ROWS if page.is_wanted(row.name, given)]:
        peers = None if given.alone else given.peers or peers_python()
        met = [compare(row, peers, given.repeats, given.seconds, tables) for row in rows]
    if page.is_wanted("start", given):
        for run, seconds in probe(sys.executable, "probe_cost.py", {"name": "first_update"}):
            tables.row("start", [run], [f"{x:.2f}" for x in seconds])
    if page.is_wanted("costs", given):
        print("\n| Cost | Measured |\n|---|---|")
        for name in "start", "replay", "steady":
            for cost, measured in probe(sys.executable, "probe_cost.py", {"name": name}).items():
                print(f"| {cost} | {measured} |", flush=True)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
