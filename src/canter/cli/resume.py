"""`canter resume`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from canter.cli import flags, train
from canter.errors import CanterError
from canter.settings import Count, Settings
from canter.training import config
from canter.training.keeping import identity
from canter.training.keeping.folder import stored_config
from canter.training.seeds.seeds import stored_seeds


@dataclass(frozen=True, kw_only=True)
class _Flags(Settings):
    """Go on with a stopped run, or extend a finished one. It also takes the flags of `train`."""

    path: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="DIR")]
    """A run folder, or a folder of seeds."""
    steps: Count | None = None
    """Environment steps for the whole run, with those already taken. None: as before."""
    env: tuple[str, ...] = ()
    """Your own env again, or one for each task. Its file may have been edited."""
    eval_env: tuple[str, ...] = ()
    """Your own evaluation env again."""
    algorithm: str | None = None
    """file.py:Class, if it was trained with your own algorithm."""


def main(arguments: Sequence[str]) -> None:
    given, rest = flags.parse_known(_Flags, arguments, "canter resume")
    folder = Path(given.path).expanduser()
    seeds = stored_seeds(folder)
    tables = [stored_config(folder / f"seed-{seed}") for seed in seeds] or [stored_config(folder)]
    table = next(filter(None, tables), None)
    if table is None:
        raise CanterError(f"{folder} holds no run. Give the folder that `canter train` wrote.")
    stored = config.settings_of(table) | dict.fromkeys(table["origin"]["automatic"], "auto")
    named = {"algorithm": [given.algorithm] if given.algorithm else [], "env": given.env}
    missing = []
    for name, names in (named | {"eval_env": given.eval_env}).items():
        entries = stored.get(name) if isinstance(stored.get(name), list) else None
        old = [x.get("env") if isinstance(x, dict) else x for x in entries or []]
        old = old or [stored.get(name)]
        if not names and any(map(identity.is_code, old)):
            missing.append(_example(name, old))
        elif names and len(names) != len(old):
            raise CanterError(f"The run has {len(old)} of them, so give: {_example(name, old)}")
        elif names and entries:
            own = [entry if isinstance(entry, dict) else {} for entry in entries]
            stored[name] = [x | {"env": new} for x, new in zip(own, names, strict=True)]
        elif names:
            stored[name] = names[0]
    typed = flags.names(rest)
    for name in {"config", "out", "paper"}.intersection(typed):
        raise CanterError(f"--{name} has no place here: the folder has its settings. Leave it out.")
    for name, value in stored.items():
        is_named = name in ("algorithm", "env", "eval_env", "env_args", *identity.AT_START, *typed)
        if not is_named and identity.is_code(value):
            missing.append(_example(name, [value]))
    if missing:
        raise CanterError(
            "The run was trained with your own code, and Canter never runs code that a file names. "
            f"Name it again: canter resume {given.path} {' '.join(missing)}"
        )
    for name in identity.AT_START:
        if stored.get(name) is not None:
            stored[name] = "stored"  # the checkpoint has all that came from it
    if seeds:
        if {"seed", "seeds"}.intersection(typed):
            raise CanterError("To add seeds, repeat the `canter train` command with more --seeds.")
        stored |= {"seed": 0, "seeds": seeds}
    steps = {"steps": given.steps} if given.steps else {}
    train.train(stored | steps | {"out": str(folder), "edited": True}, rest)


def _example(name: str, values: list[Any]) -> str:
    names = [x["unsaved"] if config.is_unsaved(x) else x for x in values]
    texts = [
        f"file.py:{text}" if config.is_unsaved(value) and ":" not in str(text) else str(text)
        for text, value in zip(names, values, strict=True)
    ]
    return f"--{name.replace('_', '-')} {' '.join(texts)}"
