"""Settings as data: config.toml, and the record of an agent's env."""

import ast
import importlib.metadata
import os
import platform
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import tomli_w

import canter
from canter import user_code
from canter.algorithms import Algorithm
from canter.algorithms.registry import BUILT_IN
from canter.envs.making import EnvRecipe
from canter.envs.task import Task, as_tasks, is_multitask
from canter.errors import CanterError, refuse_unknown
from canter.settings import checked
from canter.training.options import RunOptions

_NONE = "none"  # TOML has no null
_LARGEST = 50_000_000


def is_data(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_data, value))
    return value is None or type(value) in (bool, int, float, str)


def unsaved(value: Any) -> dict[str, str]:
    """What stands in a file for an object that is not data."""
    return {"unsaved": user_code.name_of(value) or getattr(value, "__name__", type(value).__name__)}


def is_unsaved(stored: Any) -> bool:
    return isinstance(stored, dict) and set(stored) == {"unsaved"}


def store_argument(value: Any) -> Any:
    """An env's argument as TOML and JSON can hold it, in a form that keeps its exact type."""
    if type(value) in (bool, int, float, str):
        return value
    if type(value).__module__ == "numpy" and value.dtype.kind in "biuf":
        if value.ndim == 0:
            return value.item()
        return {"array": value.tolist(), "dtype": value.dtype.name}
    if isinstance(value, Path):
        return {"path": str(value)}
    try:
        is_literal = ast.literal_eval(repr(value)) == value
    except ValueError, SyntaxError:
        is_literal = False
    return {"python": repr(value)} if is_literal is True else unsaved(value)


def restore_arguments(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: _restore_argument(name, value) for name, value in stored.items()}


def _restore_argument(name: str, stored: Any) -> Any:
    keys = set(stored) if isinstance(stored, dict) else None
    if is_unsaved(stored):
        raise CanterError(
            f"The env's argument {name} was an object ({stored['unsaved']}) that a file cannot "
            "hold. Give it again in env_args (--env-arg)."
        )
    if keys == {"array", "dtype"}:
        return np.array(stored["array"], stored["dtype"])
    if keys == {"path"}:
        return Path(stored["path"])
    return ast.literal_eval(stored["python"]) if keys == {"python"} else stored


@dataclass(frozen=True)
class Origin:
    """The env that an agent was trained on."""

    name: str
    is_registered: bool  # so building it runs none of the user's code
    arguments: dict[str, Any]  # as `store_argument` gives them
    max_episode_steps: int | None

    @classmethod
    def of(cls, recipe: EnvRecipe) -> Self:
        is_registered = isinstance(recipe.env, str) and ":" not in recipe.env
        arguments = {name: store_argument(x) for name, x in recipe.arguments.items()}
        return cls(recipe.name, is_registered, arguments, recipe.max_episode_steps)

    def is_named_by(self, name: str) -> bool:
        """Whether `name` means this env, though its file may have moved."""
        return name != "<lambda>" and _short_name(name) == _short_name(self.name)


def _short_name(name: str) -> str:
    return name.rpartition(":")[2]


def algorithm_class(name: str) -> type[Algorithm]:
    if not user_code.names_file(name):
        refuse_unknown([name.lower()], BUILT_IN, "algorithm")
        return BUILT_IN[name.lower()]
    cls = user_code.find(name)
    if not (isinstance(cls, type) and issubclass(cls, Algorithm)):
        raise CanterError(f"{name} is not an algorithm. Name a subclass of canter.Algorithm.")
    return cls


def to_table(
    algorithm: Algorithm, env: Any, options: RunOptions, origin: dict[str, Any]
) -> dict[str, Any]:
    """Every setting, as config.toml gives it back."""
    cls = type(algorithm)
    values = {"algorithm": cls.__name__.lower() if cls in BUILT_IN.values() else cls, "env": env}
    values |= options.as_dict() | algorithm.as_dict()
    del values["out"], values["progress"], values["edited"]  # these change no result
    del values["env_args"], values["cluster"]  # no file decides what Canter connects to
    stored = {name: _stored(value) for name, value in values.items()}
    for name in "env", "eval_env":
        if is_multitask(values[name]):
            stored[name] = list(map(_task_table, as_tasks(values[name])))
    stored["env_args"] = {name: store_argument(x) for name, x in (options.env_args or {}).items()}
    return tomllib.loads(tomli_w.dumps(stored | {"origin": origin}))


def changed_values(algorithm: Algorithm, env: Any, options: RunOptions) -> dict[str, Any]:
    """A config of only what differs from the defaults, so that the rest stays automatic."""
    table = to_table(algorithm, env, options, {})
    defaults: dict[str, Any] = (
        type(algorithm)().as_dict() | RunOptions().as_dict() | {"env_args": {}}
    )
    values = algorithm.as_dict() | options.as_dict() | {"env_args": options.env_args or {}}
    # A default that differs on pictures equals its usual value, which would then replace it.
    same = [k for k, x in defaults.items() if type(x) is type(values[k]) and x == values[k]]
    return {name: x for name, x in table.items() if name not in [*same, "origin"]}


def to_toml(table: dict[str, Any]) -> str:
    libraries = "jax", "optax", "equinox", "gymnasium", "numpy"
    versions = {"canter": canter.__version__, "python": platform.python_version()} | {
        name: importlib.metadata.version(name) for name in libraries
    }
    return tomli_w.dumps(table | {"versions": versions})


def _stored(value: Any) -> Any:
    if value is None:
        return _NONE
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if is_data(value) else user_code.name_of(value) or unsaved(value)


def _task_table(task: Task) -> dict[str, Any]:
    arguments = {name: store_argument(x) for name, x in task.env_args.items()}
    table = vars(task) | {"env": _stored(task.env), "env_args": arguments}
    return {name: value for name, value in table.items() if value}


def read_tasks(name: str, stored: list[Any]) -> list[Task]:
    """A config's list of envs, each a name or a table of a `Task`'s fields."""
    tasks = []
    for entry in stored:
        table = dict(entry) if isinstance(entry, dict) else {"env": entry}
        refuse_unknown(table, [x.name for x in fields(Task)], f"key of a task in {name}")
        if not isinstance(table.get("env"), str):
            raise CanterError(
                f"A task in the config's {name} has the env {table.get('env')!r}. Name it by its "
                "id, or as file.py:Name."
            )
        arguments = checked("env_args", table.pop("env_args", {}), dict[str, Any])
        tasks.append(Task(**table, env_args=restore_arguments(arguments)))
    return tasks


def read_table(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _LARGEST:
            raise ValueError(f"it has over {_LARGEST:,} bytes")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CanterError(f"Cannot read the config {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise CanterError(f"The config {path} is not TOML in UTF-8: {error}.") from None


def settings_of(table: dict[str, Any]) -> dict[str, Any]:
    """A config's values by the names of their settings."""
    return {
        name.replace("-", "_"): None if isinstance(x, str) and x.lower() == _NONE else x
        for name, x in table.items()
        if name not in ("versions", "origin")
    }
