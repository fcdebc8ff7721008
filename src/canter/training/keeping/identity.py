"""Whether a run is the one that a folder holds."""

import dataclasses
from pathlib import Path
from typing import Any

from canter import user_code
from canter.algorithms import Algorithm
from canter.errors import CanterError
from canter.training import config
from canter.training.options import RunOptions

# These change how long a run goes on and what it reports, but not what it learns at each step.
FREE = {
    *("steps", "eval_every", "eval_episodes", "log_every", "video"),
    *("checkpoint_every", "checkpoint_replay", "versions", "origin"),
    *("workers", "threads", "worker_timeout", "max_restarts"),
}
AT_START = "start_from", "dataset"  # a checkpoint has all that came from these
_NEWER: dict[str, Any] = {"actors": 0, "dataset": "none"}  # for a run that does not list them
_FOLLOW = "buffer_size", "precision"  # if automatic, they follow more steps and another machine


def origin(algorithm: Algorithm, env: Any, options: RunOptions) -> dict[str, Any]:
    """What config.toml's values do not say: which were automatic, and what the named files held."""
    values = algorithm.as_dict() | options.as_dict()
    automatic = [
        name for name, value in values.items() if isinstance(value, str) and value == "auto"
    ]
    named = _names(config.to_table(algorithm, env, options, {}))
    hashes = set(filter(None, map(user_code.digest, filter(user_code.names_file, named))))
    return {"automatic": automatic, "files": sorted(hashes)}


def essentials(algorithm: Algorithm, env: Any, options: RunOptions) -> dict[str, str]:
    """As text, each value that decides what is learned or how it is scored."""
    table = config.to_table(algorithm, env, options, {})
    kept = {k: x for k, x in table.items() if k not in FREE or k.startswith("eval_")}
    files = {"the named files' hash": origin(algorithm, env, options)["files"]}
    return {name: repr(value) for name, value in _flat(kept | files).items()}


def continued(algorithm: Algorithm, stored: dict[str, Any]) -> Algorithm:
    """Automatic settings keep the values that they got when the run began."""
    began_automatic = stored.keys() & stored["origin"]["automatic"]
    if "batch_norm" not in stored:  # until checkpoint format 3, SAC's layer_norm was on by default
        began_automatic |= {"layer_norm"} if stored.get("layer_norm") else set()
    if stored.get("n_step") == 3:  # until version 0.7, TD3's default was 3 however long the run
        began_automatic |= {"n_step"}
    kept = {
        name: stored[name]
        for name, value in algorithm.as_dict().items()
        if name in began_automatic and name not in _FOLLOW and value == "auto"
    }
    return dataclasses.replace(algorithm, **kept)


def refuse_different(
    folder: Path, stored: dict[str, Any], ours: dict[str, Any], edited: bool
) -> None:
    """Both are tables of config.toml."""
    stored = _NEWER | stored
    follow = set(_FOLLOW).intersection(*(each["origin"]["automatic"] for each in (stored, ours)))
    old, new = (
        _flat({k: x for k, x in each.items() if k not in FREE | follow}) for each in (stored, ours)
    )
    # A setting that is newer than the stored run has no stored value.
    names = [name for name in old | new if name.partition(".")[0] in stored]
    differences = [
        f"{name} is {_shown(old, name)} there and {_shown(new, name)} here"
        for name in (["algorithm"] if _differs(old, new, "algorithm", edited) else names)
        if _differs(old, new, name, edited)
    ]
    repair = f"Give another folder as out (--out), or go on with that run: canter resume {folder}"
    if not differences and not edited and stored["origin"]["files"] != ours["origin"]["files"]:
        differences = ["the contents of the Python files that it names have changed"]
        repair = (
            "Give another folder as out (--out). To go on all the same, add edited=True (--edited)."
        )
    if differences:
        raise CanterError(
            f"{folder} holds another run, and Canter never overwrites one: "
            f"{'; '.join(differences)}. {repair}"
        )


def is_code(value: Any) -> bool:
    """Whether a config's value stands for the user's own code."""
    return config.is_unsaved(value) or (isinstance(value, str) and ":" in value)


def _differs(old: dict[str, Any], new: dict[str, Any], name: str, edited: bool) -> bool:
    values = old.get(name), new.get(name)
    if "env_args." in name:
        is_equal = values[0] == values[1] or repr(values[0]) == repr(values[1])  # NaN too
        return not (is_equal or (edited and config.is_unsaved(values[0])))
    if name in AT_START or all(map(is_code, values)):
        return not edited and _short(values[0]) != _short(values[1])
    return bool(values[0] != values[1])


def _short(value: Any) -> Any:
    """Code's own name, wherever its file has moved."""
    return str(value["unsaved"] if config.is_unsaved(value) else value).rpartition(":")[2]


def _shown(values: dict[str, Any], name: str) -> str:
    value = values.get(name, "not given")
    return f"{value['unsaved'] if config.is_unsaved(value) else value!s:.80}"


def _flat(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if key in ("env", "eval_env") and isinstance(value, list):
            value = dict(enumerate(value))
        is_nested = isinstance(value, dict) and not config.is_unsaved(value)
        flat |= _flat(value, f"{prefix}{key}.") if is_nested else {f"{prefix}{key}": value}
    return flat


def _names(table: dict[str, Any]) -> list[Any]:
    return [value for name, value in _flat(table).items() if "env_args." not in name]
