"""A first way to train on an env."""

import shlex
from typing import Any

import numpy as np

from canter.spaces import Spaces
from canter.training.config import store_argument


def train_command(
    env: Any,
    arguments: dict[str, Any],
    spaces: Spaces,
    limit: int | None,
    wants_hindsight: bool,
    wants_processes: bool,
) -> str:
    """A shell command or, for an env or arguments that only Python can give, a call."""
    action = spaces.action
    is_bounded = action.is_box and np.isfinite(action.high - action.low).all()
    is_one_choice = action.is_one_hot and action.shape == ()
    algorithm = "SAC" if is_bounded else "DQN" if is_one_choice and wants_hindsight else "PPO"
    has_hindsight = wants_hindsight and algorithm != "PPO"
    options = {"steps": 1_000_000 if spaces.has_pictures else 100_000}
    if limit:
        options["max_episode_steps"] = limit
    if wants_processes:
        options |= {"envs": 8, "workers": 8} if algorithm == "PPO" else {"actors": 4}
    if not (isinstance(env, str) and all(map(_is_literal, arguments.values()))):
        keywords = [f"{name}={value:_}" for name, value in options.items()]
        keywords += ["env_args=env_args"] if arguments else []
        settings = 'hindsight="future"' if has_hindsight else ""
        return f"canter.train(canter.{algorithm}({settings}), env, {', '.join(keywords)})"
    words = ["canter", "train", algorithm.lower(), env]
    for name, value in arguments.items():
        words += "--env-arg", f"{name}={value if _is_plain_word(value) else repr(value)}"
    for name, value in options.items():
        words += f"--{name.replace('_', '-')}", str(value)
    return shlex.join(words + ["--hindsight"] * has_hindsight)


def _is_literal(value: Any) -> bool:
    stored = store_argument(value)
    return stored is value or (isinstance(stored, dict) and "python" in stored)


def _is_plain_word(value: Any) -> bool:
    """Text that `--env-arg` reads as text without quotes."""
    is_word = isinstance(value, str) and value.isidentifier()
    return is_word and value.lower() not in ("true", "false", "none")
