"""`canter train`."""

import argparse
import contextlib
import dataclasses
import itertools
import re
import sys
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

import canter
from canter import user_code
from canter.algorithms import Algorithm
from canter.algorithms.registry import BUILT_IN
from canter.by_input import ByInput
from canter.cli import flags
from canter.envs.task import Envs, as_tasks
from canter.errors import CanterError, refuse_unknown
from canter.settings import Auto, checked
from canter.training import config
from canter.training.keeping.folder import LATEST
from canter.training.options import RunOptions

_USAGE = "canter train ALGORITHM ENV... [flags]"
_OF_SEEDS = "seeds", "parallel"
_ABOUT = f"""Train an agent, and keep its logs and weights in a run folder.

ALGORITHM is {", ".join(BUILT_IN)} or file.py:Class. ENV is a registered id, package.module:Id-v0
or file.py:ClassOrFunction. Several envs are the tasks of one agent. Both may come from --config
instead, which can also give each task its own arguments and a descriptor.

`canter train ALGORITHM --help` adds that algorithm's settings."""


@dataclass(frozen=True, kw_only=True)
class _RunFlags(RunOptions):
    out: str | None = None
    env_args: tyro.conf.Suppress[dict[str, Any] | None] = None
    start_from: str | None = None
    dataset: str | None = None
    eval_env: tuple[str, ...] | None = None
    env_arg: flags.EnvArguments = ()
    """An argument for the env's constructor."""
    seeds: int | None = None
    """Train this many seeds side by side, counting from --seed, each in OUT/seed-N."""
    parallel: int | None = None
    """Seeds that run at once. None: as many as have cores or a GPU of their own."""
    paper: tyro.conf.FlagCreatePairsOff[bool] = False
    """Start from the textbook settings, not Canter's defaults."""
    config: str | None = None
    """A TOML file of settings, such as a run's config.toml. Flags override it."""


def main(arguments: Sequence[str]) -> None:
    """Flags override the config, which overrides the defaults or the paper's settings."""
    names, rest = split(arguments)
    train(configured(names, rest), rest)


def split(arguments: Sequence[str]) -> tuple[list[str], Sequence[str]]:
    """The algorithm and the envs, and then the flags."""
    names = list(itertools.takewhile(lambda word: not word.startswith("-"), arguments))
    return names, arguments[len(names) :]


def configured(names: list[str], rest: Sequence[str]) -> dict[str, Any]:
    """The values of any config, under those names."""
    file = _early(rest).config
    stored = config.settings_of(config.read_table(file)) if file else {}
    stored |= {"algorithm": names[0]} if names else {}
    return stored | ({"env": _one_or_list(names[1:])} if names[1:] else {})


def train(stored: dict[str, Any], arguments: Sequence[str]) -> None:
    """Run what a config's values and the flags over them describe."""
    algorithm, env, options = read(stored, arguments)
    with contextlib.ExitStack() as afterwards:
        give_folder(options, algorithm, env, afterwards)
        if options["seeds"] is not None:
            _train_seeds(algorithm, env, options)
            return
        del options["seeds"]
        if options.pop("parallel") is not None:
            raise CanterError("--parallel has no effect without --seeds. Leave it out.")
        run = canter.Run(algorithm, env, **options)
        afterwards.callback(_say_if_saved, Path(options["out"]))
        with run:
            run.advance(run.options.steps)
    if run.evaluation is not None:
        print(run.evaluation)


def give_folder(
    options: dict[str, Any],
    algorithm: Algorithm,
    env: Envs,
    afterwards: contextlib.ExitStack,
    suffix: str = "",
) -> None:
    if options["out"] is None:
        options["out"] = fresh = _fresh_folder(f"{type(algorithm).__name__.lower()}{suffix}", env)
        afterwards.callback(_remove_if_empty, fresh)


def _train_seeds(algorithm: Algorithm, env: Envs, options: dict[str, Any]) -> None:
    result = canter.train_seeds(algorithm, env, **options)
    print(result)
    print(f"Saved in {options['out']}", file=sys.stderr)
    if result.failures:
        raise SystemExit(1)


def _say_if_saved(folder: Path) -> None:
    if (folder.expanduser() / LATEST).exists():
        print(f"Saved in {folder}", file=sys.stderr)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
        folder.parent.rmdir()


def _early(arguments: Sequence[str]) -> argparse.Namespace:
    """The flags that decide how the others are read."""
    first = argparse.ArgumentParser(_USAGE, add_help=False, allow_abbrev=False)
    first.add_argument("--config", type=Path)
    first.add_argument("--paper", action="store_true")
    first.add_argument("-h", "--help", action="store_true")
    return first.parse_known_args(arguments)[0]


def read(stored: dict[str, Any], rest: Sequence[str]) -> tuple[Algorithm, Envs, dict[str, Any]]:
    early = _early(rest)
    if early.help and "algorithm" not in stored:
        flags.parse(_RunFlags, ["--help"], _USAGE, description=_ABOUT)
    for name in ("algorithm",) if early.help else ("algorithm", "env"):
        if not isinstance(stored.get(name), str | list if name == "env" else str):
            raise CanterError(
                f"Name the {name}, before the flags or in the config, as in: canter train sac "
                "Pendulum-v1 --steps 20000"
            )
    cls, env = config.algorithm_class(stored.pop("algorithm")), stored.pop("env", "")
    paper = checked("paper", stored.pop("paper", False), bool) or early.paper
    of_run = {field.name for field in dataclasses.fields(RunOptions)}
    of_algorithm = {field.name for field in dataclasses.fields(cls)}
    cls.refuse_meaningless([*stored, *flags.names(rest)])
    refuse_unknown(
        stored, of_run | of_algorithm | set(_OF_SEEDS), f"setting of {cls.__name__} or of a run"
    )

    # Only the whole is checked: a flag may mend or complete what the config says.
    make = cls.paper if paper else cls
    given = _given(cls, make().as_dict(), rest, f"canter train {cls.__name__.lower()} ENV")
    stored_arguments = checked("env_args", stored.pop("env_args", {}), dict[str, Any])
    env_arguments = flags.env_arguments(given.pop("env_arg", ()))
    kept = {name: x for name, x in stored_arguments.items() if name not in env_arguments}
    values: dict[str, Any] = (
        stored | given | {"env_args": config.restore_arguments(kept) | env_arguments}
    )
    if "eval_env" in given:
        values["eval_env"] = _one_or_list(given["eval_env"] or [None])
    if isinstance(values.get("eval_env"), list):
        values["eval_env"] = config.read_tasks("eval_env", values["eval_env"])
    env = config.read_tasks("env", env) if isinstance(env, list) else env
    for name, value in values.items():
        if config.is_unsaved(value):
            raise CanterError(
                f"The config's {name} was an object ({value['unsaved']}) that a file cannot hold. "
                f"Give it again: --{name.replace('_', '-')} file.py:name"
            )
    settings = {}
    for name in of_algorithm & set(values):
        is_code = user_code.names_file(values[name])
        settings[name] = user_code.find(values[name]) if is_code else values[name]
    options = RunOptions(**{name: values[name] for name in of_run & set(values)})
    return make(**settings), env, options.as_dict() | {name: values.get(name) for name in _OF_SEEDS}


def _one_or_list(names: Sequence[Any]) -> Any:
    return names[0] if len(names) == 1 else list(names)


def _given(
    cls: type[Algorithm], defaults: dict[str, Any], arguments: Sequence[str], usage: str
) -> dict[str, Any]:
    """The values of the flags that were typed."""
    # A subclass that skips the checks, since these values are not the whole.
    unchecked = type(cls.__name__, (cls,), {"__post_init__": lambda self: None})
    fields = [("run", _RunFlags), ("algorithm", unchecked)]
    kind = dataclasses.make_dataclass("Train", fields, frozen=True)
    default = kind(_RunFlags(), unchecked(**defaults))
    parsed: Any = flags.parse(
        kind,
        _with_values(arguments, _automatic_switches(cls)),
        usage,
        default=default,
        description=_description(cls, defaults),
    )
    words = flags.names(arguments)
    values = parsed.run.as_dict() | parsed.algorithm.as_dict()
    return {name: x for name, x in values.items() if name in words or f"no_{name}" in words}


def _description(cls: type[Algorithm], defaults: dict[str, Any]) -> str:
    pairs = [f"{name} {x.images}" for name, x in defaults.items() if isinstance(x, ByInput)]
    return f"{cls.__doc__}\n\nDefaults that differ on images: {', '.join(pairs) or 'none'}."


def _automatic_switches(cls: type[Algorithm]) -> list[str]:
    """The flags of the settings that are True, False or auto."""
    kinds = typing.get_type_hints(cls)
    return [name.replace("_", "-") for name, kind in kinds.items() if kind == bool | Auto]


def _with_values(arguments: Sequence[str], switches: list[str]) -> list[str]:
    """A bare --hindsight or --batch-norm switches it on, as a bare --prioritized does."""
    bare = {"--hindsight": "--hindsight=future"}
    for name in switches:
        bare |= {f"--{name}": f"--{name}=True", f"--no-{name}": f"--{name}=False"}
    return [
        bare.get(word, word) if following.startswith("-") else word
        for word, following in itertools.pairwise([*arguments, "-"])
    ]


def _fresh_folder(algorithm: str, env: Envs) -> Path:
    """Made at once, so that runs started together do not choose the same one."""
    envs = dict.fromkeys(str(task.env).rpartition(":")[2] for task in as_tasks(env))
    name = re.sub(r"[^\w.+-]+", "_", "+".join(envs)).strip(".")[:100]
    number = 0
    while True:
        number += 1
        path = Path("runs", f"{name}-{algorithm}-{number}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise CanterError(f"Cannot make {path}: {error.strerror}. Give --out DIR.") from None
        return path
