"""A ring of raw steps with one lane for each env copy."""

import numpy as np

from canter.leaf import Array
from canter.spaces import Spaces
from canter.steps import Steps


class Store:
    """Each observation is stored once: a step's successor is the next row of its lane.

    An episode's final observation has a row of its own, and so has the newest observation of an
    open episode. Neither is a step, so a walk along a lane stops by itself at an episode's end and
    at the write cursor. Of an env's own stack of frames, only the newest is stored.

    A row's id never repeats: it is `lanes * (rows written to the lane before it) + lane`. Its
    successor is `id + lanes`, and it lives at `id % size` until newer rows evict it.

    A memory's carry, `carries` wide, is kept for one row in `carry_every` of each lane. Only a
    replay thins them so. Its carries are stale by the time they are read, so they are kept as
    float16.
    """

    def __init__(
        self,
        spaces: Spaces,
        capacity: int,
        lanes: int,
        extras: dict[str, Array],
        carries: int = 0,
        carry_every: int = 1,
    ) -> None:
        self.lanes = lanes
        self.tasks = spaces.tasks  # a row's task is its position % tasks
        self._carry_every = carry_every
        rows = -(-capacity // lanes) + 1  # in each lane
        kept_rows = -(-rows // carry_every)
        self.size = kept_rows * carry_every * lanes
        self.carry: Array = np.zeros(
            (kept_rows * lanes, carries), "f4" if carry_every == 1 else "f2"
        )
        self.cursor = np.arange(lanes)  # [lane]: the id that the lane's next step gets
        self.used = 0  # only rows before this position have been written
        self.observation = [
            np.zeros((self.size, *shape), leaf.dtype)
            for leaf, shape in zip(spaces.columns, spaces.stored_shapes, strict=True)
        ]
        self._has_stacks = spaces.stack is not None
        # Until a mask blocks something its column is left as zeros, which take no memory.
        self._written = range(len(spaces.columns) - (spaces.blocked is not None))
        self.action = spaces.action.zeros(self.size)
        self.reward = np.zeros(self.size, np.float32)
        self.is_step = np.zeros(self.size, bool)
        self.is_terminal = np.zeros(self.size, bool)  # of rows that are not steps
        self.extras = {
            name: np.zeros((self.size, *example.shape[1:]), example.dtype)
            for name, example in extras.items()
        }

    def __len__(self) -> int:
        """The number of steps held."""
        return int(np.count_nonzero(self.is_step))

    @property
    def nbytes(self) -> int:
        columns = [*self.observation, self.action, self.reward, self.is_step, self.is_terminal]
        return sum(column.nbytes for column in [*columns, self.carry, *self.extras.values()])

    def add(self, steps: Steps) -> Array:
        """Append steps and return their ids [time, lane]. Ids of steps not live mean nothing."""
        time = len(steps.reward)
        if time > 1 and (2 * time + 1) * self.lanes > self.size:  # the block could lap itself
            halves = slice(time // 2), slice(time // 2, None)
            return np.concatenate([self.add(steps.at(half)) for half in halves])
        stride = np.add(steps.live, steps.ended, dtype=np.int64)
        stride *= self.lanes
        after = stride.cumsum(axis=0) if time > 1 else stride.copy()
        after += self.cursor
        ids, self.cursor = after - stride, after[-1]
        live = ... if np.count_nonzero(steps.live) == ids.size else steps.live
        rows = ids[live] % self.size
        successors = (rows + self.lanes) % self.size

        # Successors first: most of them are the next step's row, which then overwrites them.
        self.is_step[successors] = False
        self.is_terminal[successors] = steps.terminated[live]
        if len(self._written) < len(self.observation) and (
            np.count_nonzero(steps.observation[-1]) or np.count_nonzero(steps.next_observation[-1])
        ):
            self.write_every_column()
        for index in self._written:
            column = self.observation[index]
            now, following = steps.observation[index], steps.next_observation[index]
            if self._has_stacks and index == 0:
                now, following = now[:, :, -1], following[:, :, -1]
            column[successors] = following[live]
            column[rows] = now[live]
        self.is_step[rows] = True
        self.action[rows] = steps.action[live]
        self.reward[rows] = steps.reward[live]
        for name, column in self.extras.items():
            column[rows] = steps.extras[name][live]
        if steps.carry is not None:
            is_kept = self.keeps_carry(rows)
            # An LSTM's content can grow by 1 a step.
            self.set_carry(rows[is_kept], steps.carry[live][is_kept].clip(-6e4, 6e4))
        if self.used < self.size:
            self.note_used()
        return ids

    def note_used(self) -> None:
        self.used = min(self.size, (max(self.cursor.tolist()) // self.lanes + 1) * self.lanes)

    def write_every_column(self) -> None:
        self._written = range(len(self.observation))

    def columns(self) -> dict[str, Array]:
        """Every array that has a value for each row, by name."""
        own = {name: getattr(self, name) for name in ("action", "reward", "is_step", "is_terminal")}
        seen = {f"observation.{index}": self.observation[index] for index in self._written}
        return seen | own | {f"extras.{name}": column for name, column in self.extras.items()}

    def cut(self, lane: int) -> None:
        """Close the lane's open episode as truncated at its newest observation."""
        self.cursor[lane] += self.lanes

    def oldest(self, lane: Array) -> Array:
        """The id of the oldest row that each lane can hold: negative until the ring fills."""
        cursor = self.cursor[lane]
        # After an ending, the cursor's row is yet to be written.
        return cursor - self.size + self.lanes * ~self.is_step[cursor % self.size]

    def holds(self, ids: Array) -> Array:
        return ids >= self.oldest(ids % self.lanes)

    def id_at(self, rows: Array) -> Array:
        """Of the steps at these positions."""
        newest = self.cursor[rows % self.lanes] - self.lanes
        return newest - (newest - rows) % self.size

    def outcome(self, rows: Array) -> tuple[Array, Array]:
        """The reward of the steps at these positions, and whether they terminated."""
        # `take` wraps by repeated subtraction, so give it positions, not ids.
        terminated = self.is_terminal.take(rows + self.lanes, mode="wrap")
        return self.reward.take(rows, mode="wrap"), terminated

    def keeps_carry(self, rows: Array) -> Array:
        return rows // self.lanes % self._carry_every == 0

    def carry_after(self, rows: Array) -> Array:
        """Meaningless for a row that is not a step, or that keeps no carry."""
        return self.carry.take(self._carry_slots(rows), 0, mode="wrap")

    def set_carry(self, rows: Array, carry: Array) -> None:
        self.carry[self._carry_slots(rows)] = carry

    def _carry_slots(self, rows: Array) -> Array:
        return rows // (self.lanes * self._carry_every) * self.lanes + rows % self.lanes

    def grow(self) -> None:
        """Double the ring. Ids stay as they are."""
        old_size, self.size = self.size, 2 * self.size
        # Tiling puts every id where it belongs, and a stale twin half a ring away from it.
        rows = np.arange(self.size)
        newest = self.cursor[rows % self.lanes]
        fresh = (newest - rows) % self.size <= old_size
        self.observation = [np.concatenate([column] * 2) for column in self.observation]
        self.action, self.reward, self.is_step, self.is_terminal, self.carry = (
            np.concatenate([column] * 2)
            for column in (self.action, self.reward, self.is_step, self.is_terminal, self.carry)
        )
        self.extras = {name: np.concatenate([column] * 2) for name, column in self.extras.items()}
        self.is_step &= fresh & (rows != newest % self.size)
        self.used = self.size
