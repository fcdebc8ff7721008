"""An agent as one safetensors file: named arrays, and a JSON description. Loading runs no code."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import canter
from canter import user_code
from canter.algorithms import Algorithm
from canter.algorithms.registry import BUILT_IN
from canter.envs import atari_ids
from canter.errors import CanterError
from canter.files import archive, atomic
from canter.leaf import Array
from canter.nn.adapters import Scales
from canter.nn.builder import TooLargeError
from canter.nn.model import is_model
from canter.spaces import MOST_INPUTS
from canter.tasks import Member, TaskSet, read_descriptor
from canter.training import config
from canter.training.acting.agent import Agent, Snapshot
from canter.training.acting.policy import Policy
from canter.training.keeping.folder import LATEST
from canter.training.space_json import claimed_size, spaces_from_json, spaces_to_json

FORMAT = 4
_KEY, _KIND = "canter", "agent"


def save(snapshot: Snapshot, path: str | os.PathLike[str]) -> None:
    path = Path(path).expanduser()
    if path.is_dir():
        raise CanterError(f"{path} is a folder. Name a file, such as {path / LATEST}.")
    with atomic.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    atomic.write_whole(path, archive.to_bytes(_KEY, _describe(snapshot), _arrays(snapshot)))


@contextlib.contextmanager
def contents(
    source: Agent | str | os.PathLike[str],
) -> Iterator[tuple[dict[str, Any], dict[str, Array]]]:
    """The description and the arrays. An error in using them is blamed on the file."""
    if isinstance(source, Agent):
        yield stored_form(_describe(source.snapshot)), _arrays(source.snapshot)
        return
    path = Path(source).expanduser()
    file = path / LATEST if path.is_dir() else path
    if not file.is_file():
        raise CanterError(f"There is no agent at {file}. Give a run folder or a .safetensors file.")
    description, arrays = archive.read(file, _KEY, FORMAT, _KIND)
    with archive.reading(file, _KIND):
        try:
            yield _migrated(description), arrays
        except TooLargeError:
            raise ValueError(
                "it claims networks far larger than the arrays that it holds"
            ) from None
        except CanterError as error:
            raise CanterError(f"{file}: {error}") from error


def stored_form(value: Any) -> Any:
    """A value as it comes back from a file."""
    return json.loads(json.dumps(value, default=config.unsaved))


def load(
    path: str | os.PathLike[str],
    algorithm: Algorithm | type[Algorithm] | str | None = None,
    encoder: Any = None,
    *,
    warm: bool = True,
) -> Agent:
    """The agent in a file, or the latest agent of a run folder. It needs no env.

    A file holds no code, so an agent trained with your own algorithm class or encoder needs them
    again, as objects or as "file.py:Name". If `warm`, the greedy `act` on one observation is
    compiled now, so that its first call is as fast as the rest.
    """
    if isinstance(algorithm, str):
        algorithm = config.algorithm_class(algorithm)
    code = algorithm.as_dict() if isinstance(algorithm, Algorithm) else {}
    if encoder is not None:
        code["encoder"] = user_code.find(encoder) if isinstance(encoder, str) else encoder
    cls = type(algorithm) if isinstance(algorithm, Algorithm) else algorithm
    with contents(path) as (description, arrays):
        agent = _rebuild(description, arrays, cls, code)
    if warm:
        agent.warm_up()
    return agent


def reduce(snapshot: Snapshot) -> tuple[Any, ...]:
    """What `pickle` stores: the file's contents, and the user's code by reference."""
    algorithm = snapshot.policy.algorithm
    code = {k: v for k, v in algorithm.as_dict().items() if not k.endswith("optimizer")}
    return _rebuild, (_describe(snapshot), _arrays(snapshot), type(algorithm), code)


def _describe(snapshot: Snapshot) -> dict[str, Any]:
    policy = snapshot.policy
    cls = type(policy.algorithm)
    is_built_in = cls in BUILT_IN.values()
    return {
        "format": FORMAT,
        "version": canter.__version__,
        "algorithm": cls.__name__.lower() if is_built_in else config.unsaved(cls),
        "settings": {
            name: value if config.is_data(value) else config.unsaved(value)
            for name, value in policy.algorithm.as_dict().items()
        },
        **spaces_to_json(policy.spaces),
        "seed": policy.seed,
        "step": snapshot.step,
        "budget": policy.budget,
        "envs": list(map(dataclasses.asdict, snapshot.origins)),
        "tasks": [
            {"name": member.name, "descriptor": member.descriptor, **spaces_to_json(member.spaces)}
            for member in (snapshot.tasks.members if snapshot.tasks else [])
        ],
    }


def _migrated(description: dict[str, Any]) -> dict[str, Any]:
    """The settings that an older format lacks are off by default."""
    if description["format"] == 1:  # it had one env
        description = description | {"envs": [description["env"]], "tasks": []}
    if description["format"] <= 2:  # an Atari id gave its raw frames
        for origin in description["envs"]:
            if atari_ids.is_surely_atari(origin["name"]):
                origin["arguments"]["preprocess"] = False
    return description


def _named(state: Any, scales: Any) -> list[dict[str, Array]]:
    """For each model or array of the state and the scales, its arrays by their names in a file."""
    name = functools.partial(jax.tree_util.keystr, simple=True, separator=".")
    groups = []
    for path, node in jax.tree.leaves_with_path(state, is_leaf=is_model):
        if is_model(node):
            parts = zip(node.layout.names, node.layout.split(node.weights), strict=True)
            groups.append({f"{name(path)}.{part}".strip("."): array for part, array in parts})
        else:
            groups.append({name(path): np.asarray(node)})
    return groups + [{f"scales.{name(path)}": x} for path, x in jax.tree.leaves_with_path(scales)]


def _arrays(snapshot: Snapshot) -> dict[str, Array]:
    state = jax.tree.unflatten(jax.tree.structure(snapshot.policy.agent_state), snapshot.weights)
    return {name: x for group in _named(state, snapshot.scales) for name, x in group.items()}


def _algorithm(description: dict[str, Any], cls: Any, code: dict[str, Any]) -> Algorithm:
    stored = description["algorithm"]
    if cls is None and config.is_unsaved(stored):
        raise CanterError(
            f"it was trained with your own algorithm, {stored['unsaved']}. Name it again: "
            "load(path, algorithm=Class), or --algorithm file.py:Class."
        )
    if cls is None and stored not in BUILT_IN:
        raise CanterError(f"its algorithm {stored!r} is not in this Canter. Upgrade Canter.")
    settings = dict(description["settings"])
    for name, value in description["settings"].items():
        if not config.is_unsaved(value):
            continue
        if name.endswith("optimizer"):
            del settings[name]  # an agent does not learn
        elif code.get(name) is None:
            how = "encoder=..., or --encoder file.py:name" if name == "encoder" else "algorithm=..."
            raise CanterError(
                f"it was trained with your own {name}, {value['unsaved']}. Name it again: {how}."
            )
        else:
            settings[name] = code[name]
    if callable(code.get("encoder")) and not callable(settings["encoder"]):
        raise CanterError("it was trained without an encoder of yours. Leave the encoder out.")
    return (cls or BUILT_IN[stored])(**settings)


def _rebuild(
    description: dict[str, Any], arrays: dict[str, Array], cls: Any, code: dict[str, Any]
) -> Agent:
    description = _migrated(description)
    if (size := sum(map(claimed_size, description["tasks"]))) > 10 * MOST_INPUTS:
        raise ValueError(f"it claims tasks of {size:,} values")
    members = [
        Member(x["name"], spaces_from_json(x), read_descriptor(x["descriptor"]))
        for x in description["tasks"]
    ]
    tasks = TaskSet(members) if members else None
    spaces = tasks.spaces if tasks else spaces_from_json(description)
    algorithm = _algorithm(description, cls, code)
    # An algorithm may build a network that it does not keep.
    most = 4 * sum(x.size + 100 for x in arrays.values()) + 100_000
    seed, budget, step = (int(description[key]) for key in ("seed", "budget", "step"))
    policy = Policy(algorithm, spaces, seed, budget, most)
    if difference := mismatch(policy, arrays):
        raise CanterError(f"{difference}. Give the algorithm and encoder that trained it.")
    state, scales = filled(policy, arrays)
    origins = [config.Origin(**each) for each in description["envs"]]
    return Agent(Snapshot(policy, jax.tree.leaves(state), scales, step, origins, tasks))


def mismatch(policy: Policy, arrays: dict[str, Array]) -> str | None:
    """Why stored arrays are not those of the policy's networks, if they are not."""
    groups = _named(policy.agent_state, policy.first_scales)
    needed = {name: x.shape for group in groups for name, x in group.items()}
    found = {name: x.shape for name, x in arrays.items()}
    for name in needed | found:
        if needed.get(name) != found.get(name):
            return (
                f"its array {name} is {found.get(name, 'absent')}, but the network needs it to be "
                f"{needed.get(name, 'absent')}"
            )
    return None


def filled(policy: Policy, arrays: dict[str, Array]) -> tuple[Any, Scales]:
    """The policy's `agent_state` and scales, with the stored values."""
    groups = _named(policy.agent_state, policy.first_scales)
    nodes, structure = jax.tree.flatten((policy.agent_state, policy.first_scales), is_leaf=is_model)
    for index, (node, group) in enumerate(zip(nodes, groups, strict=True)):
        stored = [arrays[name].astype(x.dtype, copy=False) for name, x in group.items()]
        if is_model(node):
            nodes[index] = dataclasses.replace(
                node, weights=node.layout.join(stored, np.concatenate)
            )
        else:
            [nodes[index]] = stored
    return jax.tree.unflatten(structure, nodes)
