"""`canter check`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import tyro

import canter
from canter.cli import flags
from canter.errors import CanterError
from canter.settings import Count, Positive, Settings
from canter.training.options import Seed


@dataclass(frozen=True, kw_only=True)
class _Flags(Settings):
    """Look for the faults in an env that break learning, and suggest how to train on it.

    The exit status is 2 if there is a problem, and 0 if there are only warnings or nothing.
    """

    env: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="ENV")]
    """A registered id, package.module:Id-v0 or file.py:ClassOrFunction."""
    env_arg: flags.EnvArguments = ()
    """An argument for the env's constructor."""
    max_episode_steps: Count | None = None
    """Truncate episodes at this length."""
    seconds: Positive = 10.0
    """The most time to spend on random actions. The whole check takes up to three times this."""
    seed: Seed = 0
    """The same seed gives the same actions."""


def main(arguments: Sequence[str]) -> None:
    given = flags.parse(_Flags, arguments, "canter check")
    report = canter.check(
        given.env,
        env_args=flags.env_arguments(given.env_arg),
        max_episode_steps=given.max_episode_steps,
        seconds=given.seconds,
        seed=given.seed,
    )
    print(report, flush=True)
    if not report.ok:
        raise CanterError(f"{given.env} did not pass. Make the repairs above, and check again.")
