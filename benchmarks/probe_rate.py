"""One library's rate on one row of speed.py, after warm-up and compilation, with logging on."""

import importlib
import json
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import envs  # noqa: F401  (it registers them)
import gymnasium
import numpy as np

Advance = Callable[[int], object]
Act = Callable[[Any], object]


def canter_functions(job: dict[str, Any], folder: str) -> tuple[Advance, Act]:
    import canter

    algorithm = getattr(canter, job["algorithm"])(**job["settings"])
    env = [job["env"]] * job["tasks"] if job["tasks"] else job["env"]
    steps = job["stored"] + 1_000_000
    run = canter.Run(algorithm, env, steps=steps, envs=job["envs"], out=folder, eval_every=0)
    run.advance(job["stored"])
    return run.advance, run.agent.act


def peer_functions(job: dict[str, Any], folder: str) -> tuple[Advance, Act]:
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.logger import configure
    from stable_baselines3.common.vec_env import VecFrameStack

    library = importlib.import_module("sbx" if job["library"] == "sbx" else "stable_baselines3")
    is_atari = job["settings"]["encoder"] == "nature"
    if is_atari:
        importlib.import_module("ale_py")
        env = VecFrameStack(make_atari_env(job["env"], job["envs"], 0, monitor_dir=folder), 4)
    else:
        env = make_vec_env(job["env"], job["envs"], seed=0, monitor_dir=folder)
    cls, policy = getattr(library, job["algorithm"]), "CnnPolicy" if is_atari else "MlpPolicy"
    if job["settings"]["memory"]:
        cls, policy = RecurrentPPO, "MlpLstmPolicy"
    elif isinstance(env.observation_space, gymnasium.spaces.Dict):
        policy = "MultiInputPolicy"
    model = cls(policy, env, seed=0, **peer_settings(job, env.action_space))
    model.set_logger(configure(folder, ["csv", "tensorboard"]))
    return (
        lambda steps: model.learn(steps, reset_num_timesteps=False),
        lambda observation: model.predict(observation, deterministic=True),
    )


def peer_settings(job: dict[str, Any], actions: Any) -> dict[str, Any]:
    from stable_baselines3 import HerReplayBuffer
    from stable_baselines3.common import noise

    ours = job["settings"]
    names = {
        "gamma": "gamma",
        "lr": "learning_rate",
        "batch_size": "batch_size",
        "buffer_size": "buffer_size",
        "warmup": "learning_starts",
        "train_every": "train_freq",
        "updates": "gradient_steps",
        "tau": "tau",
        "rollout": "n_steps",
        "epochs": "n_epochs",
        "gae_lambda": "gae_lambda",
        "target_every": "target_update_interval",
        "epsilon_start": "exploration_initial_eps",
        "epsilon_end": "exploration_final_eps",
    }
    theirs = {name: ours[key] for key, name in names.items() if key in ours}
    theirs["policy_kwargs"] = {"net_arch": ours["hidden"]}
    if ours["memory"]:
        theirs["policy_kwargs"]["lstm_hidden_size"] = ours["memory_size"]
    if ours.get("hindsight"):
        theirs["replay_buffer_class"] = HerReplayBuffer
    if "noise" in ours:
        is_ou = ours["noise"] == "ou"
        kind = noise.OrnsteinUhlenbeckActionNoise if is_ou else noise.NormalActionNoise
        theirs["action_noise"] = kind(
            np.zeros(actions.shape), np.full(actions.shape, ours["noise_std"])
        )
    return theirs


def rate(work: Callable[[], object], size: int, seconds: float) -> float:
    started, done = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds and done < 900_000:
        work()
        done += size
    return done / elapsed


def warmed_up(run: Any) -> int:
    """Train a `canter.Run` past its first update. Returns steps that make whole rollouts."""
    # An env's first steps are slower, while Canter watches for draws from `random`.
    while not run.updates or run.step < 64 * run.options.envs:
        run.advance(64)
    return max(getattr(run.algorithm, "rollout", 1) * run.options.envs, 64)


def main() -> None:
    job = json.loads(sys.argv[1])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        functions = canter_functions if job["library"] == "canter" else peer_functions
        advance, act = functions(job, folder)
        if job["measure"] == "act":
            observation, _ = gymnasium.make(job["env"]).reset(seed=0)
            act(observation)
            print(rate(lambda: act(observation), 1, job["seconds"]))
            return
        rollout = job["settings"].get("rollout", 1) * job["envs"]
        chunk = rollout * -(-250 // rollout)  # whole rollouts
        advance(chunk + (0 if job["stored"] else job["settings"].get("warmup", 0)))
        rate(lambda: advance(chunk), chunk, 1.0)
        print(rate(lambda: advance(chunk), chunk, job["seconds"]))


if __name__ == "__main__":
    main()
