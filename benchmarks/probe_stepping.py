"""Steps a second of 8 envs in other processes: Canter's two workers, or SB3's SubprocVecEnv."""

import contextlib
import json
import sys
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from probe_rate import rate

ENVS = 8
PPO_STEPS = 256 * ENVS  # in a rollout


def canter_work(job: dict[str, Any], resources: contextlib.ExitStack) -> Callable[[], object]:
    import canter
    from canter.envs.collector import Collector
    from canter.training.options import RunOptions
    from canter.training.plan import plan

    algorithm = canter.PPO.paper(rollout=256, epochs=4, batch_size=256)
    keywords = {"steps": 10**8, "envs": ENVS, "workers": 2, "eval_every": 0, "progress": False}
    if job["trains"]:
        run = resources.enter_context(canter.Run(algorithm, job["env"], **keywords))
        return lambda: run.advance(PPO_STEPS)
    lanes = plan(algorithm, job["env"], RunOptions(**keywords), resources).lanes
    collector, actions = Collector(lanes, 0, lambda _: None), lanes.spaces.action.zeros(ENVS)

    def step() -> None:
        collector.begin(actions)
        collector.step(ENVS)
        collector.clear()

    return step


def make(env: str) -> gymnasium.Env:
    return gymnasium.make(f"envs:{env}", disable_env_checker=True)


def peer_work(job: dict[str, Any], resources: contextlib.ExitStack) -> Callable[[], object]:
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import SubprocVecEnv

    env = SubprocVecEnv([lambda: make(job["env"])] * ENVS, start_method="fork")
    resources.callback(env.close)
    if job["trains"]:
        model = PPO("MlpPolicy", env, n_steps=256, n_epochs=4, batch_size=256)
        return lambda: model.learn(PPO_STEPS, reset_num_timesteps=False)
    env.reset()
    actions = np.zeros((ENVS, *env.action_space.shape), env.action_space.dtype)
    return lambda: env.step(actions)


def main() -> None:
    job = json.loads(sys.argv[1])
    with contextlib.ExitStack() as resources:
        work = (canter_work if job["library"] == "canter" else peer_work)(job, resources)
        size = PPO_STEPS if job["trains"] else ENVS
        rate(work, size, 0.5)
        print(rate(work, size, job["seconds"]))


if __name__ == "__main__":
    main()
