"""How much of an episode an agent sees at each step."""

import math
from typing import Any, NamedTuple

from canter.pictures import is_picture
from canter.spaces import Spaces


class Past(NamedTuple):
    """What a memory knows beside the observation."""

    action: Any  # the one that led to the observation
    is_first: Any  # of its episode: the action and the carry then count as zero
    carry: Any  # [..., carries]: of every network with a memory, before the observation


class Perception:
    """Which of an observation's columns are stacked and remembered, and where they enter.

    Under hindsight the desired goal has no past, so it can be substituted without changing a stack
    or a stored carry. Neither has the task or the action mask.
    """

    def __init__(
        self,
        spaces: Spaces,
        frames: int = 1,
        remembers: bool = False,
        hindsight: bool = False,
        convolves: bool = False,
    ) -> None:
        self.spaces = spaces
        self.frames = frames
        self.remembers = remembers
        self.hindsight = hindsight
        goal = spaces.goals.desired if hindsight and spaces.goals else None
        columns = range(len(spaces.columns))
        self.has_past = [index != goal and index < len(spaces.leaves) for index in columns]
        self.is_stacked = [frames > 1 and has_past for has_past in self.has_past]
        told = spaces.task if spaces.descriptor is None else spaces.descriptor
        late = told, goal if remembers else None
        # The columns that are convolved, those that the encoder reads as one vector, and those
        # that join the features after any memory.
        leaves = [index for index in range(len(spaces.leaves)) if index not in late]
        self.pictures = [x for x in leaves if convolves and is_picture(spaces.leaves[x])]
        self.early = [index for index in leaves if index not in self.pictures]
        self.late = [index for index in columns if index in late]
        self.inputs, self.late_inputs = (
            sum(spaces.columns[x].inputs * (frames if self.is_stacked[x] else 1) for x in indices)
            for indices in (self.early, self.late)
        )
        pixels = sum(math.prod(self.shape_of(index)) for index in self.pictures)
        spaces.refuse_inputs(self.inputs + pixels)
        # Measurements are normalised; flags, choices and images as vectors have a known range.
        self.normalised = [
            index
            for index, leaf in enumerate(spaces.columns)
            if index in self.pictures or (leaf.is_box and not leaf.is_image and leaf.dtype != bool)
        ]

    def shape_of(self, column: int) -> tuple[int, ...]:
        shape = self.spaces.columns[column].shape
        return (self.frames, *shape) if self.is_stacked[column] else shape

    @property
    def history(self) -> int:
        """The steps before an observation that an agent must keep."""
        return max(self.frames - 1, int(self.remembers))

    @property
    def reach(self) -> int:
        """The rows before an observation's own that are read with it from a store."""
        return self.history + (self.spaces.stack.frames - 1 if self.spaces.stack else 0)
