"""One library's run of one race: it prints when the score was reached, and the step."""

import functools
import importlib
import json
import sys
import time
from typing import Any

EPISODES = 10
Outcome = tuple[float, int] | None  # seconds spent on evaluating, and the step


def canter_race(job: dict[str, Any]) -> Outcome:
    import canter

    algorithm = getattr(canter, job["algorithm"])(**job["settings"])
    keywords = {name: job[name] for name in ("steps", "seed", "eval_every")}
    with canter.Run(
        algorithm, job["env"], eval_episodes=EPISODES, progress=False, **keywords
    ) as run:
        for row in run:
            if row.get("eval/mean_reward", -float("inf")) >= job["score"]:
                return row["time/eval_seconds"], run.step
    return None


def peer_race(job: dict[str, Any]) -> Outcome:
    import probe_rate
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

    class Judge(BaseCallback):
        seconds, judged_at, is_won = 0.0, 0, False

        def _on_step(self) -> bool:
            if self.num_timesteps >= self.judged_at + job["eval_every"]:
                started, self.judged_at = time.perf_counter(), self.num_timesteps
                sync_envs_normalization(env, held_out)
                held_out.seed(job["seed"] + 1_000)
                self.is_won = evaluate_policy(self.model, held_out, EPISODES)[0] >= job["score"]
                self.seconds += time.perf_counter() - started
            return not self.is_won

    # SB3 would ask for rgb_array, with which LunarLander simulates its exhaust, and is far slower.
    make = functools.partial(make_vec_env, job["env"], env_kwargs={"render_mode": None})
    env, held_out = make(job["envs"], job["seed"]), make()
    ours = job["settings"]
    if ours["normalize"]:
        env = VecNormalize(env, norm_reward=ours["reward_scale"] == "auto", gamma=ours["gamma"])
        held_out = VecNormalize(held_out, training=False, norm_reward=False)
    theirs = probe_rate.peer_settings(job, env.action_space)
    if ours["lr_decay"]:
        theirs["learning_rate"] = lambda left: ours["lr"] * (1 - ours["lr_decay"] * (1 - left))
    if "entropy_bonus" in ours:
        theirs["ent_coef"] = ours["entropy_bonus"]
    if "temperature" in ours:
        theirs["ent_coef"] = f"auto_{ours['temperature']}"
    if job["library"] == "sbx":
        theirs["policy_kwargs"]["layer_norm"] = ours["layer_norm"]
        theirs["policy_delay"] = ours["actor_every"]
    library = importlib.import_module("sbx" if job["library"] == "sbx" else "stable_baselines3")
    model, judge = (
        getattr(library, job["algorithm"])("MlpPolicy", env, seed=job["seed"], **theirs),
        Judge(),
    )
    model.learn(job["steps"], judge)
    return (judge.seconds, judge.num_timesteps) if judge.is_won else None


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    outcome = (canter_race if job["library"] == "canter" else peer_race)(job)
    print(json.dumps(outcome and [time.time() - outcome[0], outcome[1]]))
