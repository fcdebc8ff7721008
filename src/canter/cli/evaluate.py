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
from canter.errors import CanterError
from canter.settings import Count, Settings
from canter.training.options import Seed


@dataclass(frozen=True, kw_only=True)
class _Flags(Settings):
    """Run greedy episodes of a trained agent, and print its score."""

    path: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="DIR_OR_FILE")]
    """A run folder, for its latest agent, or a .safetensors file."""
    env: str | None = None
    """The env. None: the registered id that it was trained on."""
    episodes: Count = 10
    """Episodes to run."""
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
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print one JSON object, and nothing else on standard output."""


def main(arguments: Sequence[str]) -> None:
    given = flags.parse(_Flags, arguments, "canter eval")
    env_args = flags.env_arguments(given.env_arg)
    with _output_to_stderr() if given.json else contextlib.nullcontext():
        agent = canter.load(given.path, given.algorithm, given.encoder)
        origin = agent.snapshot.origin
        if given.env is None and (not origin.is_registered or ":" in origin.name):
            example = origin.name if ":" in origin.name else f"file.py:{origin.name}"
            raise CanterError(
                f"The agent was trained on your own env, {origin.name}, and Canter never runs code "
                f"that a file names. Name it again: --env {example}"
            )
        result = canter.evaluate(
            agent,
            given.env or origin.name,
            episodes=given.episodes,
            seed=given.seed,
            env_args=env_args,
            max_episode_steps=given.max_episode_steps,
        )
    keys = "mean", "returns", "lengths", "success_rate"
    print(json.dumps({key: getattr(result, key) for key in keys}) if given.json else result)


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
