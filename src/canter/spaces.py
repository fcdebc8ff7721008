"""The space adapter: any supported Gymnasium space as an ordered list of plain arrays."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from canter.errors import CanterError
from canter.leaf import Array, Leaf, Path
from canter.masks import random_allowed
from canter.pictures import is_large_picture

MOST_INPUTS = 10_000_000


class Goals(NamedTuple):
    """Where a goal env's two goals are among its leaves."""

    achieved: int
    desired: int


class Stack(NamedTuple):
    """An env's promise that its one Box is its latest frames, oldest first."""

    frames: int
    pads_with_zeros: bool  # at an episode's start; otherwise it repeats the first frame


class Spaces:
    """An env's observation and action spaces.

    An observation travels as one array for each of `columns`: its leaves, and then whichever of
    these apply, whose attributes hold their positions.

    - `descriptor`: the vector that describes its task.
    - `task`: its task's number.
    - `blocked`: True for each choice that its mask forbids, or each dimension of a Box action that
      its task lacks. Zeros therefore stand for an env that has no mask.
    """

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        tasks: int | None = None,
        descriptor_size: int = 0,
        masked: bool = True,
        stack: Stack | None = None,
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.leaves = list(_leaves(observation_space, ()))
        self.action = Leaf(action_space, "action")
        self.stack = stack
        self.has_pictures = any(map(is_large_picture, self.leaves))
        self.goals = _goals(self.leaves)
        self.tasks = tasks or 1
        self.columns = list(self.leaves)
        self.descriptor = self.task = self.blocked = None
        if descriptor_size:
            self.descriptor = self._add(
                "descriptor", spaces.Box(-np.inf, np.inf, (descriptor_size,))
            )
        if tasks:
            self.task = self._add("task", spaces.Discrete(tasks))
        if tasks or (masked and not self.action.is_box):
            flags = self.action.size if self.action.is_box else sum(self.action.counts)
            if flags > MOST_INPUTS:
                raise CanterError(
                    f"The action space has {flags:,} choices, and a network can have at most "
                    f"{MOST_INPUTS:,} outputs. Split it into a MultiDiscrete, or use a Box."
                )
            self.blocked = self._add("blocked", spaces.MultiBinary(flags))
        self.refuse_inputs(sum(leaf.inputs for leaf in self.leaves))

    @staticmethod
    def refuse_inputs(inputs: int) -> None:
        if not 0 < inputs <= MOST_INPUTS:
            raise CanterError(
                f"The observation space gives a network {inputs:,} inputs; it needs 1 to "
                f"{MOST_INPUTS:,}. Each choice of a Discrete space is one input for each frame, "
                "so declare counts and measurements as a Box."
            )

    @property
    def stored_shapes(self) -> list[tuple[int, ...]]:
        """Of each column in a store, which keeps only the newest frame of a stack."""
        first, *others = (leaf.shape for leaf in self.columns)
        return [first[1:] if self.stack else first, *others]

    @property
    def step_bytes(self) -> int:
        """The size in a store of one observation, one action, a reward and two flags."""
        pairs = zip(
            [*self.columns, self.action], [*self.stored_shapes, self.action.shape], strict=True
        )
        return sum(math.prod(shape) * leaf.dtype.itemsize for leaf, shape in pairs) + 6

    def zeros(self, *lead: int) -> list[Array]:
        return [leaf.zeros(*lead) for leaf in self.columns]

    def read(self, observation: Any, lead: tuple[int, ...] = ()) -> list[Array]:
        return [leaf.read(observation, lead) for leaf in self.leaves]

    def nest(self, arrays: Sequence[Any]) -> Any:
        """The inverse of `read`: arrays back in the observation's dicts and tuples."""
        return _nest(self.observation_space, iter(arrays))

    def random_actions(self, rng: np.random.Generator, observation: list[Array]) -> Array:
        """Uniform among those allowed in each lane; standard normal where a bound is lacking."""
        leaf, count = self.action, len(observation[0])
        shape = (count, leaf.size)
        blocked = None if self.blocked is None else observation[self.blocked]
        if blocked is not None and not leaf.is_box and blocked.any():
            flat = random_allowed(leaf, blocked, rng)
        elif leaf.is_float:
            bounded = np.isfinite(leaf.high - leaf.low)
            low, high = np.where(bounded, leaf.low, 0), np.where(bounded, leaf.high, 0)
            flat = low + (high - low) * rng.random(shape)
            if not bounded.all():
                normal = rng.standard_normal(shape).clip(leaf.low, leaf.high)
                flat = np.where(bounded, flat, normal)
            flat = flat if blocked is None else np.where(blocked, 0, flat)
        else:
            low, high = leaf.low.astype(np.int64), leaf.high.astype(np.int64)
            flat = rng.integers(low, high, shape, endpoint=True)
        return flat.astype(leaf.dtype).reshape(count, *leaf.shape)

    def difference(self, other: Spaces) -> str | None:
        """Why an agent made for these spaces cannot act in the `other`, if it cannot."""
        ours, theirs = ({x.name: x.describe() for x in each.leaves} for each in (self, other))
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                return f"{name} is {theirs.get(name, 'absent')}, not {ours.get(name, 'absent')}"
        mine, yours = self.action, other.action
        if mine.describe() != yours.describe() or not np.allclose(
            [mine.low, mine.high], [yours.low, yours.high], atol=0
        ):
            return f"the action space is {yours.space}, not {mine.space}"
        return None

    def reordering(self, other: Spaces) -> str | None:
        """Networks read a Dict's members by position, so equal members in another order differ."""
        ours, theirs = (", ".join(leaf.name for leaf in each.leaves) for each in (self, other))
        return None if ours == theirs else f"its members are in the order {theirs}, not {ours}"

    def _add(self, name: str, space: spaces.Space[Any]) -> int:
        self.columns.append(Leaf(space, name))
        return len(self.columns) - 1


def _leaves(space: Any, path: Path) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict):
        for key, member in space.spaces.items():
            yield from _leaves(member, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, member in enumerate(space.spaces):
            yield from _leaves(member, (*path, index))
    else:
        yield Leaf(space, "observation", path)


def _goals(leaves: list[Leaf]) -> Goals | None:
    places = {leaf.path: index for index, leaf in enumerate(leaves)}
    achieved, desired = places.get(("achieved_goal",)), places.get(("desired_goal",))
    if achieved is None or desired is None or leaves[achieved].shape != leaves[desired].shape:
        return None
    return Goals(achieved, desired)


def _nest(space: Any, arrays: Iterator[Array]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nest(member, arrays) for key, member in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(member, arrays) for member in space.spaces)
    return next(arrays)
