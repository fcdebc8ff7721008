"""Time Canter beside Stable-Baselines3 and SBX at equal settings, and measure its memory.

    python benchmarks/speed.py [--only TEXT ...] [--repeats 3] [--seconds 5]

Run it on an idle machine. The first run installs the peers in .venv-peers.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import venv
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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


def sized(width: int, batch_size: int, **more: Any) -> dict[str, Any]:
    return {"hidden": (width, width), "batch_size": batch_size, **more}


CHEETAH, CARTPOLE = "HalfCheetah-v5", "CartPole-v1"
# A fixed epsilon: the peers skip the network when they explore.
DQN = sized(64, 32, train_every=1, epsilon_start=0.05)
ROWS = [
    Row("SAC 256", "sac", CHEETAH, 2, 3, sized(256, 256, warmup=100)),
    Row("TD3 256", "td3", CHEETAH, 1.4, 2, sized(256, 256, warmup=100)),
    Row("SAC 64", "sac", CHEETAH, 2.2, 3.5, sized(64, 64, warmup=100)),
    Row("DDPG 64", "ddpg", "InvertedDoublePendulum-v5", 2.2, 3, sized(64, 64, actor_lr=None)),
    Row("DQN 64", "dqn", CARTPOLE, 5, 8, DQN),
    Row("PPO 1 env", "ppo", CHEETAH, 5, 8, sized(64, 64)),
    Row("PPO 8 envs", "ppo", CARTPOLE, 3, 5, sized(64, 256, rollout=128, epochs=4), envs=8),
    Row("A2C 8 envs", "a2c", CARTPOLE, envs=8),
    Row("SAC 512, 348 inputs", "sac", "Humanoid-v5", settings=sized(512, 256, warmup=100)),
    Row("PPO 64 envs", "ppo", "Acrobot-v1", settings=sized(64, 1024, rollout=64), envs=64),
    Row("Acting, SAC 256", "sac", CHEETAH, settings=sized(256, 256, warmup=100), measure="act"),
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


def compare(row: Row, peers: Path | None, repeats: int, seconds: float) -> bool:
    settings = BUILT_IN[row.algorithm].paper(**row.settings).as_dict()
    job = vars(row) | {"settings": settings, "seconds": seconds}
    names = ["canter"] + [x for x in PEERS if peers and (x, row.algorithm) != ("sbx", "a2c")]
    rates: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(repeats):  # in turn, so that a noisy minute hurts all alike
        for name in names:
            python = sys.executable if name == "canter" else peers
            rates[name].append(probe(python, "probe_rate.py", job | {"library": name}))
    median = {name: statistics.median(each) for name, each in rates.items()}
    ratio = median["canter"] / max(median.get(x, 0) for x in PEERS) if peers else float("nan")
    is_met = not ratio < (row.floor or 0)
    cells = [
        row.name,
        row.env,
        f"{median['canter']:,.0f} ({min(rates['canter']):,.0f} to {max(rates['canter']):,.0f})",
        *(f"{median[name]:,.0f}" if name in median else "" for name in PEERS),
        f"{ratio:.2f}" + ("" if is_met else " MISSED"),
        str(row.floor or ""),
        str(row.goal or ""),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of rows' names, or 'costs'")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="timed for each measurement")
    parser.add_argument("--peers", type=Path, help="a Python that has peers.txt installed")
    parser.add_argument("--alone", action="store_true", help="time Canter only")
    given = parser.parse_args()

    def is_wanted(name: str) -> bool:
        return any(part.lower() in name.lower() for part in given.only)

    met = []
    if rows := [row for row in ROWS if is_wanted(row.name)]:
        peers = None if given.alone else given.peers or peers_python()
        print("| Row | Env | Canter, steps/s | SB3 | SBX | Ratio | Floor | Goal |")
        print("|---|---|---|---|---|---|---|---|")
        met = [compare(row, peers, given.repeats, given.seconds) for row in rows]
    if is_wanted("costs"):
        print("\n| Cost | Measured |\n|---|---|")
        for name in "start", "replay", "steady":
            for cost, measured in probe(sys.executable, "probe_cost.py", {"name": name}).items():
                print(f"| {cost} | {measured} |", flush=True)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
