"""One library's time for each greedy action of a control loop, from the first after loading."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import envs  # noqa: F401  (it registers them)
import gymnasium
import numpy as np

Act = Callable[[Any], Any]


def canter_act(job: dict[str, Any]) -> Act:
    import canter

    return canter.load(job["path"]).act


def peer_act(job: dict[str, Any]) -> Act:
    import sb3_contrib
    import stable_baselines3
    import torch

    torch.set_num_threads(1)  # one observation has no work to share
    cls, policy = getattr(stable_baselines3, job["algorithm"]), "MlpPolicy"
    if job["memory"]:
        cls, policy = sb3_contrib.RecurrentPPO, "MlpLstmPolicy"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.zip"
        cls(policy, job["env"], policy_kwargs={"net_arch": [256, 256]}).save(path)
        model, state = cls.load(path), None

    def act(observation: Any) -> Any:
        nonlocal state
        action, state = model.predict(observation, state, deterministic=True)
        return action

    return act


def main() -> None:
    job = json.loads(sys.argv[1])
    env = gymnasium.make(job["env"])
    observation, _ = env.reset(seed=0)
    act, times = (canter_act if job["library"] == "canter" else peer_act)(job), []
    for _ in range(job["calls"]):
        started = time.perf_counter()
        action = act(observation)
        times.append(1e6 * (time.perf_counter() - started))
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            observation, _ = env.reset()
    print(json.dumps([times[0], *np.percentile(times, [50, 99.9])]))


if __name__ == "__main__":
    main()
