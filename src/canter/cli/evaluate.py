"""`canter eval`."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import tyro

import canter
from canter.cli import flags
from canter.envs.task import Envs, Task
from canter.errors import CanterError
from canter.settings import Count, Settings
from canter.training.options import Seed


@dataclass(frozen=True, kw_only=True)
class AgentFlags(Settings):
    """A saved agent, and the envs to run it in."""

    path: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="DIR_OR_FILE")]
    """A run folder, for its latest agent, or a .safetensors file."""
    env: tuple[str, ...] = ()
    """The env, or one for each task. By default, the registered ids that it was trained on."""
    descriptor: tuple[float, ...] = ()
    """The descriptor of a task that it was not trained on."""
    seed: Seed = 0
    """The same seed gives the same episodes."""
    env_arg: flags.EnvArguments = ()
    """An argument for the env's constructor, over those that it was trained with."""
    max_episode_steps: Count | None = None
    """Truncate episodes at this length. None: as in training."""
    algorithm: str | None = None
    """file.py:Class, if it was trained with your own algorithm."""
    encoder: str | None = None
    """file.py:name, if it was trained with your own network."""

    def load(self) -> tuple[canter.Agent, Envs]:
        from canter.training.evaluation import registered_envs  # it imports JAX

        agent = canter.load(self.path, self.algorithm, self.encoder, warm=False)
        names = list(self.env or registered_envs(agent))
        if not self.descriptor:
            return agent, names if len(names) > 1 else names[0]
        if len(set(names)) > 1:
            raise CanterError("--descriptor describes one env. Name it with --env.")
        return agent, Task(names[0], self.descriptor)


@dataclass(frozen=True, kw_only=True)
class _Flags(AgentFlags):
    """Run greedy episodes of a trained agent, and print its score."""

    episodes: Count = 10
    """Episodes to run, for each task."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print one JSON object, and nothing else on standard output."""


def main(arguments: Sequence[str]) -> None:
    given = flags.parse(_Flags, arguments, "canter eval")
    env_args = flags.env_arguments(given.env_arg)
    with _output_to_stderr() if given.json else contextlib.nullcontext():
        result = canter.evaluate(
            *given.load(),
            episodes=given.episodes,
            seed=given.seed,
            env_args=env_args,
            max_episode_steps=given.max_episode_steps,
        )
    keys = "mean", "returns", "lengths", "success_rate"
    scores = {key: getattr(result, key) for key in keys}
    if result.tasks:
        scores["tasks"] = {
            name: {key: getattr(x, key) for key in keys} for name, x in result.tasks.items()
        }
    print(json.dumps(scores) if given.json else result)


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Envs print, and simulators do so from C, which only the file descriptor catches."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)
