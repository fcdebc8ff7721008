"""Which runs are seeds of one experiment, and what to call each experiment."""

import itertools
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from canter.algorithms.registry import BUILT_IN
from canter.training.config import is_unsaved
from canter.training.keeping.identity import FREE

# Where a run ran and what it reported do not make it another experiment.
_IGNORED = (FREE - {"steps"}) | {"seed", "info_keys", "algorithm", "env"}
_MOST_IN_A_LABEL = 3
# In a part of a path: seed-3 or run_3; a bare 3; Stable-Baselines3's PPO_3 and CartPole-v1_3.
_SEED = re.compile(
    rf"[-_ ]?(?<![a-z])(seed|run)[-_= ]?\d+|^\d+$|(?<=-v\d)_\d+$|^({'|'.join(BUILT_IN)})[-_]\d+$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Experiment:
    """What a run tried. Without settings, its name alone says."""

    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    automatic: frozenset[str] = frozenset()

    @classmethod
    def of_config(cls, config: dict[str, Any]) -> Experiment:
        name, env = _text(config["algorithm"]).rpartition(":")[2], config["env"]
        origin = config["origin"] if isinstance(config.get("origin"), dict) else {}
        tasks = dict(enumerate(env)) if isinstance(env, list) else {}
        settings = {"tasks": len(tasks) or 1} | _flat({"task": tasks})
        settings |= _flat({key: x for key, x in config.items() if key not in _IGNORED})
        if files := origin.get("files"):
            settings["code"] = "+".join(str(digest)[:6] for digest in files)
        shown = BUILT_IN[name].__name__ if name in BUILT_IN else name
        return cls(shown, settings, frozenset(origin.get("automatic", ())))

    @classmethod
    def of_path(cls, path: Path, given: list[Path], env: str) -> Experiment:
        """Named by its path from the folders `given`, less any seed's number and the env."""
        homes = [x.absolute() for x in given]
        root = Path(os.path.commonpath([*homes, path.absolute()]))
        parts = [root.name, *path.absolute().relative_to(root).parts]
        names = [_without_seed(part, env) for part in parts]
        above = (_without_seed(part, env) for part in reversed(root.resolve().parts))
        return cls("/".join(filter(None, names[1:])) or next(filter(None, above), "run"))

    def differences(self, other: Experiment) -> list[str]:
        """Settings that one lacks are newer than it, but an env's argument had its default."""
        ours, theirs = self.settings, other.settings
        return [
            key
            for key in ours | theirs
            if ours.get(key) != theirs.get(key)
            and ((key in ours and key in theirs) or key.startswith("env_args."))
            and not (key in self.automatic and key in other.automatic)
        ]


def grouped(experiments: list[Experiment]) -> list[list[int]]:
    """The positions of each one's seeds."""
    groups: list[list[int]] = []
    for index, one in enumerate(experiments):
        for group in groups:
            first = experiments[group[0]]
            if first.name == one.name and not first.differences(one):
                group.append(index)
                break
        else:
            groups.append([index])
    return groups


def labels(panels: list[list[Experiment]]) -> list[list[str]]:
    """Each one's name, and the settings that tell it from its neighbours in any panel."""
    keys: dict[str, dict[str, None]] = {one.name: {} for panel in panels for one in panel}
    pairs = [pair for panel in panels for pair in itertools.combinations(panel, 2)]
    apart: dict[str, set[tuple[str, ...]]] = {name: set() for name in keys}
    for one, other in pairs:
        if one.settings and other.settings:
            differing = one.differences(other)
            if one.name == other.name:
                apart[one.name].add(tuple(differing))
            else:  # two algorithms differ in many settings, but their envs must not pass as one
                differing = [x for x in differing if x.startswith(("env_args.", "tasks", "max_ep"))]
            for name in one.name, other.name:
                keys[name] |= dict.fromkeys(differing)
    shown = {name: _enough(list(keys[name]), apart[name]) for name in keys}

    def label(one: Experiment) -> str:
        own = shown[one.name] if one.settings else []
        values = [f"{x.removeprefix('env_args.')}={one.settings.get(x, 'default')}" for x in own]
        return ", ".join([one.name, *values, *["…"] * (0 < len(own) < len(keys[one.name]))])

    return [list(map(label, panel)) for panel in panels]


def _enough(keys: list[str], differences: set[tuple[str, ...]]) -> list[str]:
    """Of many keys, a few that still hold one from each pair's differences."""
    kept = list(keys)
    for key in reversed(keys):
        others = set(kept) - {key}
        if len(kept) > _MOST_IN_A_LABEL and all(others.intersection(x) for x in differences):
            kept.remove(key)
    return kept


def _without_seed(part: str, env: str) -> str:
    part = re.sub(r"\.?(monitor|progress)\.csv$", "", part)
    part = _SEED.sub(lambda match: match[2] or "", part)
    return "" if part == env else part.strip("-/")


def _flat(table: dict[Any, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in table.items():
        is_table = isinstance(value, dict) and (not prefix or prefix == "task.")
        if is_table and not is_unsaved(value):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = _text(value)
    return flat


def _text(value: Any) -> str:
    """A stored value as a user would write it."""
    if isinstance(value, dict) and value.keys() & {"unsaved", "python", "path", "array"}:
        return str(next(iter(value.values())))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
