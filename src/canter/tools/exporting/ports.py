"""What an exported file takes and gives, and the tasks that it serves."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.leaf import Leaf
from canter.spaces import Spaces
from canter.tasks import Body, TaskSet
from canter.training.acting.agent import Snapshot
from canter.training.acting.agent_input import Bodies

ACTION, MASK, TASK, DESCRIPTOR = "action", "action_mask", "task", "descriptor"
MEMORY, NEXT_MEMORY = "memory", "next_memory"


@dataclass(frozen=True)
class Port:
    """An input or output. Its array has a free batch axis before `shape`."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    meaning: str


class Ports:
    """`bodies` are the tasks that the file serves, and `spaces` those of its inputs and outputs.

    These are the env's own, unless the tasks' shapes differ: then they are the padded ones.
    """

    def __init__(self, snapshot: Snapshot, task: Any, has_mask: bool) -> None:
        policy, tasks = snapshot.policy, snapshot.tasks
        self.bodies: list[Body] = tasks.bodies if tasks else []
        if task is not None:
            body = Bodies(tasks, snapshot.origins).of(task)
            self.bodies = [body] if body else []
        own = [body.spaces for body in self.bodies] or [policy.spaces]
        is_padded = any(_forms(each) != _forms(own[0]) for each in own)
        self.spaces = policy.spaces if is_padded else own[0]
        self.memory_parts = _memory_parts(snapshot)

        leaves, action = self.spaces.leaves, self.spaces.action
        told = _task_ports(tasks) if tasks and task is None else []
        told += [_mask_port(action)] if has_mask else []
        cut = ", once cut to the task's size" if is_padded and action.is_box else ""
        self.outputs = [Port(ACTION, _dtype(action), action.shape, f"For env.step{cut}")]
        if self.memory_parts:
            form = np.dtype(np.float32), (sum(map(math.prod, self.memory_parts.values())),)
            told.append(Port(MEMORY, *form, f"Zeros at an episode's start, then {NEXT_MEMORY}"))
            self.outputs.append(Port(NEXT_MEMORY, *form, f"The next step's {MEMORY}"))
        names = _names(leaves, {port.name for port in told + self.outputs})
        self.observation = [
            Port(name, _dtype(leaf), leaf.shape, _meaning(leaf, is_padded))
            for name, leaf in zip(names, leaves, strict=True)
        ]
        self.inputs = self.observation + told

    def has(self, name: str) -> bool:
        """Whether the file has that input beside the observation."""
        return any(port.name == name for port in self.inputs[len(self.observation) :])


def _task_ports(tasks: TaskSet) -> list[Port]:
    if tasks.has_descriptors and tasks.are_alike:
        size = len(tasks.members[0].descriptor or ())
        return [Port(DESCRIPTOR, np.dtype(np.float32), (size,), "Of a task, trained on or new")]
    names = "; ".join(f"{index} for {name}" for index, name in enumerate(tasks.names))
    return [Port(TASK, np.dtype(np.int64), (), names)] if len(tasks.names) > 1 else []


def _mask_port(action: Leaf) -> Port:
    if action.is_box:
        raise CanterError("Only discrete actions have a mask. Leave action_mask out.")
    return Port(MASK, np.dtype(bool), (sum(action.counts),), "True for each allowed choice")


def _meaning(leaf: Leaf, is_padded: bool) -> str:
    is_filled = is_padded and leaf.is_box and not leaf.is_image
    return f"The raw {leaf.name}{', flat, with zeros after it' if is_filled else ''}"


def _forms(spaces: Spaces) -> dict[str, Any]:
    """Bounds may differ between tasks whose arrays are alike."""
    return {x.name: (x.describe(), _dtype(x)) for x in [*spaces.leaves, spaces.action]}


def _dtype(leaf: Leaf) -> np.dtype[Any]:
    return np.dtype(np.float32) if leaf.is_float else leaf.dtype


def _names(leaves: list[Leaf], taken: set[str]) -> list[str]:
    """A Dict's own keys, unless they would clash."""
    paths = [leaf.path for leaf in leaves]
    plain = [
        path if path and isinstance(path[0], str) else ("observation", *path) for path in paths
    ]
    for choice in plain, [("observation", *path) for path in paths]:
        names = [".".join(map(str, path)) for path in choice]
        if len(set(names) - taken - {""}) == len(names):
            return names
    return [leaf.name for leaf in leaves]


def _memory_parts(snapshot: Snapshot) -> dict[str, tuple[int, ...]]:
    """The shapes of what lies end to end in the memory."""
    policy = snapshot.policy
    perception, spaces = policy.perception, policy.spaces
    parts: dict[str, tuple[int, ...]] = {"has_started": ()} if perception.history else {}
    if perception.remembers:
        parts |= {"action": spaces.action.shape, "carry": (policy.carries,)}
    for leaf, is_stacked in zip(spaces.columns, perception.is_stacked, strict=True):
        if is_stacked:
            parts[leaf.name] = (perception.frames - 1, *leaf.shape)
    return parts
