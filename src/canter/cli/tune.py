"""`canter tune`."""

import ast
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import tyro

import canter
from canter.cli import flags, train
from canter.errors import CanterError
from canter.settings import Count, Settings

_USAGE = "canter tune ALGORITHM ENV... [flags]"


@dataclass(frozen=True, kw_only=True)
class _Flags(Settings):
    """Search for an algorithm's best settings, and write them to OUT/best.toml for --config.

    It also takes the flags of `train`. A setting that you give stays fixed, --steps is the length
    of each trial, and --seeds (3) is the number of fresh seeds for the finalists. Run again with
    the same --out, it resumes.
    """

    trials: Count = 30
    """Trials in all."""
    search: Annotated[flags.EnvArguments, tyro.conf.arg(metavar="NAME=VALUES")] = ()
    """A range, as in lr=1e-4:1e-2, or a list of choices, as in "hidden=[(64,64),(256,256)]"."""
    finalists: Count = 3
    """The best trials, which are trained again on fresh seeds."""


def main(arguments: Sequence[str]) -> None:
    names, rest = train.split(arguments)
    given, rest = flags.parse_known(_Flags, rest, _USAGE)
    stored = train.configured(names, rest)
    fixed = [*stored, *(name.removeprefix("no_") for name in flags.names(rest))]
    algorithm, env, options = train.read(stored, rest)
    search = {name: None for name in fixed if name in algorithm.as_dict()}
    search |= dict(map(_entry, given.search))
    options["seeds"] = 3 if options["seeds"] is None else options["seeds"]
    with contextlib.ExitStack() as afterwards:
        train.give_folder(options, algorithm, env, afterwards, "-tuning")
        print(
            canter.tune(
                algorithm,
                env,
                trials=given.trials,
                search=search,
                finalists=given.finalists,
                **options,
            )
        )


def _entry(text: str) -> tuple[str, Any]:
    name, _, values = text.partition("=")
    try:
        entry = ast.literal_eval(values if "[" in values else values.replace(":", ","))
    except ValueError, SyntaxError:
        entry = None
    if not (isinstance(entry, list) or ":" in values) or entry is None:
        raise CanterError(
            f"--search takes a range, such as lr=1e-4:1e-2, or a list, such as n_step=[1,3], with "
            f"any text in quotes. It got {text!r}."
        )
    return name.replace("-", "_"), entry
