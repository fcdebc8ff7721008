"""Several tasks as one: spaces that fit them all, and the way to and from each task's own."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from canter import padding
from canter.action_map import ActionMap
from canter.errors import CanterError, refuse_unknown
from canter.leaf import Array
from canter.spaces import Spaces

Descriptor = tuple[float, ...] | None


@dataclass(frozen=True)
class Member:
    """What is known of one task, without its env."""

    name: str
    spaces: Spaces
    descriptor: Descriptor = None


class Body:
    """A task's own observations and actions in the spaces that all tasks share.

    Arrays are padded with zeros at the end. The action's padding is blocked.
    """

    def __init__(self, member: Member, shared: Spaces, index: int) -> None:
        self.name, self.spaces, self.index = member.name, member.spaces, index
        self._descriptor = member.descriptor
        self.identity = index, member.descriptor  # all that the agent is told
        self._shared = shared
        self._sources = [[x.path for x in self.spaces.leaves].index(x.path) for x in shared.leaves]
        self._own_map, self._shared_map = ActionMap(self.spaces.action), ActionMap(shared.action)
        self.log_volume = self._own_map.log_volume

    def prepare(self, columns: list[Array]) -> None:
        """Write what never changes into shared columns [lane, ...] of zeros."""
        shared, action = self._shared, self.spaces.action
        assert shared.task is not None and shared.blocked is not None
        columns[shared.task][...] = self.index
        columns[shared.blocked][:, action.size if action.is_box else sum(action.counts) :] = True
        if shared.descriptor is not None:
            columns[shared.descriptor][...] = self._descriptor

    def share(self, own: list[Array], columns: list[Array]) -> None:
        """Write the task's own columns [lane, ...] into shared ones that are prepared."""
        for source, column in zip(self._sources, columns, strict=False):
            values = own[source]
            if values.shape == column.shape:
                column[...] = values
            else:
                column[:, : self.spaces.leaves[source].size] = values.reshape(len(values), -1)
        if self.spaces.blocked is not None:
            columns[-1][:, : own[-1].shape[1]] = own[-1]

    def shared(self, own: list[Array], lead: tuple[int, ...]) -> list[Array]:
        """New shared columns [lane, ...] for one observation, or for a batch of `lead`."""
        columns = self._shared.zeros(*lead or (1,))
        self.prepare(columns)
        self.share(own if lead else [np.asarray(column)[None] for column in own], columns)
        return columns

    def own_leaf(self, index: int, values: Array) -> Array:
        """The inverse of `share`, for the values [..., *shape] of one shared leaf."""
        leaf = self.spaces.leaves[self._sources[index]]
        flat = self._shared.leaves[index].flat(values)[..., : leaf.size]
        return flat.reshape(flat.shape[:-1] + leaf.shape).astype(leaf.dtype)

    def own_action(self, shared: Array) -> Array:
        return self.in_own_units(shared).astype(self.spaces.action.dtype)

    def in_own_units(self, shared: Any) -> Any:
        """`own_action` in 32 bits, for NumPy's arrays and JAX's."""
        action = self._shared_map.from_env(shared)[..., : self.spaces.action.size]
        return self._own_map.to_env(action)

    def shared_action(self, own: Array) -> Array:
        action = self._own_map.from_env(own)
        widths = [(0, 0)] * (action.ndim - 1) + [(0, self._shared.action.size - action.shape[-1])]
        return self._shared_map.to_env(np.pad(action, widths))


class TaskSet:
    """The tasks that one agent is trained on."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = list(members)
        self.names = [member.name for member in members]
        first = members[0]
        for member in members:
            if reason := _obstacle(first, member):
                raise CanterError(
                    f"The tasks {first.name} and {member.name} cannot share an agent: {reason}. "
                    "Make them alike with wrappers, or train them apart."
                )
        stacks = {member.spaces.stack for member in members}
        is_stacked_alike = len(stacks) == 1 and first.spaces.leaves[0].is_image  # others are padded
        self.spaces = Spaces(
            *padding.widest([member.spaces for member in members]),
            tasks=len(members),
            descriptor_size=len(first.descriptor or ()),
            stack=first.spaces.stack if is_stacked_alike else None,
        )
        self.bodies = [Body(member, self.spaces, index) for index, member in enumerate(members)]
        self.has_descriptors = first.descriptor is not None

    def find(self, task: Any) -> Body:
        """The body of a task given by its position, its name or a descriptor."""
        if task is None and len(self.bodies) == 1:
            return self.bodies[0]
        if isinstance(task, str):
            refuse_unknown([task], self.names, "task")
            return self.bodies[self.names.index(task)]
        if isinstance(task, numbers.Integral) and 0 <= int(task) < len(self.bodies):
            return self.bodies[int(task)]
        if self.has_descriptors and np.ndim(task) == 1:
            return self._described(read_descriptor(task))
        raise CanterError(
            f"task is {task!r:.80}, but the agent knows {len(self.names)} tasks: "
            f"{', '.join(self.names)}. Give task= a position from 0, "
            f"{'a name or a descriptor' if self.has_descriptors else 'or a name'}."
        )

    def fit(self, member: Member, position: int | None) -> Body:
        """The body of an env that has a descriptor, or that stands for the task at `position`."""
        if member.descriptor is None:
            known = self.members[self.find(position).index]
            if reason := known.spaces.difference(member.spaces):
                raise CanterError(
                    f"The agent cannot act in {member.name} as its task {known.name}: {reason}. "
                    "Tasks are matched by position; check their order and env_args."
                )
            return Body(
                Member(member.name, member.spaces, known.descriptor),
                self.spaces,
                self.members.index(known),
            )
        if not self.has_descriptors:
            raise CanterError(
                f"{member.name} has a descriptor, but the agent was trained without them. Leave it "
                "out, or train with a descriptor for each task."
            )
        if reason := _obstacle(self.members[0], member) or padding.excess(
            self.spaces, member.spaces
        ):
            raise CanterError(
                f"The agent cannot act in {member.name}, as compared with its task "
                f"{self.names[0]}: {reason}. Include a task like it in training."
            )
        # Values are in the units of the nearest task's rewards.
        return Body(member, self.spaces, int(self.nearest(member.descriptor)))

    def nearest(self, descriptor: Any) -> Any:
        """The position of the task whose descriptor is most like this one, which may be traced."""
        known = np.array([each.descriptor for each in self.members])
        return (((known - descriptor) / (known.std(0) + 1e-12)) ** 2).sum(1).argmin()

    @property
    def are_alike(self) -> bool:
        """Whether all have the same spaces, so that a descriptor says all about a task."""
        first = self.members[0].spaces
        return not any(first.difference(member.spaces) for member in self.members)

    def _described(self, descriptor: Descriptor) -> Body:
        for member, body in zip(self.members, self.bodies, strict=True):
            if member.descriptor == descriptor:
                return body
        if not self.are_alike:
            raise CanterError(
                "The agent's tasks differ in their spaces, so a new descriptor does not tell it "
                "the shapes. Give task=canter.Task(env, descriptor)."
            )
        return self.fit(Member("the described task", self.members[0].spaces, descriptor), None)


def read_descriptor(values: Any) -> Descriptor:
    if values is None:
        return None
    try:
        array = np.asarray(values, np.float64).ravel()
    except TypeError, ValueError:
        array = np.empty(0)
    if not array.size or not (abs(array) < 1e30).all():
        raise CanterError(f"The descriptor is {values!r:.80}. Give a list of finite numbers.")
    return tuple(array.tolist())


def _obstacle(first: Member, other: Member) -> str | None:
    sizes = [len(member.descriptor or ()) for member in (first, other)]
    if sizes[0] != sizes[1]:
        return f"their descriptors have {sizes[0]} and {sizes[1]} numbers"
    return padding.obstacle(first.spaces, other.spaces)
