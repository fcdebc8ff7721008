"""Starting a new run from a saved agent's weights and normalisation."""

import dataclasses
import os
from typing import Any

import jax

from canter.errors import CanterError
from canter.nn.adapters import Scales
from canter.nn.model import is_model
from canter.training import agent_file
from canter.training.acting.agent import Agent
from canter.training.acting.policy import Policy
from canter.training.space_json import spaces_from_json

# Other settings that change a network also change the shapes of its arrays.
_SHAPELESS = ("activation", "frames", "memory")
_SHAPING = (
    "hidden",
    "actor_hidden",
    "encoder",
    "layer_norm",
    "batch_norm",
    "normalize",
    "memory_size",
)


def starting_point(source: Any, policy: Policy, env_name: str) -> tuple[Any, Scales, int]:
    """The first state, the scales, and the steps that they were measured over."""
    if not isinstance(source, Agent | str | os.PathLike):
        raise CanterError(
            f"start_from is {source!r:.80}. Give an agent, an agent's file or a run folder."
        )
    name = "the agent" if isinstance(source, Agent) else str(source)
    with agent_file.contents(source) as (description, arrays):
        spaces, settings = spaces_from_json(description), dict(description["settings"])
        step = int(description["step"])
    if difference := spaces.difference(policy.spaces) or spaces.reordering(policy.spaces):
        raise CanterError(
            f"Cannot start from {name} in {env_name}: {difference}. Use an env with the agent's "
            "spaces, or leave start_from out."
        )
    ours = policy.algorithm.as_dict()
    differing = [key for key in _SHAPELESS if key in settings and settings[key] != ours[key]]
    mismatch = agent_file.mismatch(policy, arrays)
    if mismatch or differing:
        hints = [
            f"{key}={settings[key]!r}"
            for key in (*differing, *_SHAPING)
            if key in settings
            and key in ours
            and agent_file.stored_form(ours[key]) != settings[key]
        ]
        raise CanterError(
            f"Cannot start from {name}: its networks differ from this run's"
            f"{f' ({mismatch})' if mismatch else ''}. Give the algorithm and the settings that "
            f"shaped them: it is {description['algorithm']}{''.join(f', {x}' for x in hints)}."
        )
    loaded, scales = agent_file.filled(policy, arrays)

    def started(first: Any, stored: Any) -> Any:
        if not is_model(first):
            return stored
        target = None if first.target_weights is None else stored.weights
        return dataclasses.replace(first, weights=stored.weights, target_weights=target)

    nodes, structure = jax.tree.flatten(policy.first_state, is_leaf=is_model)
    pairs = zip(nodes, jax.tree.leaves(loaded, is_leaf=is_model), strict=True)
    return jax.tree.unflatten(structure, [started(*pair) for pair in pairs]), scales, step
