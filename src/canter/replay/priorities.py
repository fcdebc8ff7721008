"""Prioritized replay (Schaul et al., 2016)."""

import numpy as np

from canter.leaf import Array
from canter.replay.sampling import Starts, turns
from canter.replay.sum_tree import SumTree

_LEAST_ERROR = 1e-6
_SHARE_OF_LARGEST = 0.9  # in a sequence's error; the rest is its mean (Kapturowski et al., 2019)


class Priorities:
    """Draws each start in proportion to (|error| + 1e-6) ** alpha, within its task."""

    def __init__(self, starts: Starts, alpha: float) -> None:
        self._tasks = starts.store.tasks
        self.tree = SumTree(starts.store.size // self._tasks, self._tasks)
        self.largest = 1.0  # of all priorities so far, alpha applied
        self._starts = starts
        self._alpha = alpha

    def add(self, ids: Array) -> Array:
        """Take in the ids [count] of new steps. Returns the starts given the largest priority."""
        retired, fresh = self._starts.add(ids)
        self.tree.set(self._leaves(retired), 0)
        self.tree.set(self._leaves(fresh), self.largest)
        return fresh

    def draw(self, rng: np.random.Generator, count: int, beta: float) -> tuple[Array, Array]:
        """Positions, and their importance weights, of which the largest is 1."""
        if self._tasks == 1:
            rows = self.tree.draw(rng, count)
            priorities = self.tree.leaves.take(rows)
        else:
            tasks = turns(rng, self._tasks, count)
            leaves = self.tree.draw(rng, count, tasks)
            priorities = self.tree.leaves.take(leaves) / self.tree.totals.take(tasks)
            rows = leaves % self.tree.stride * self._tasks + tasks
        return rows, (priorities.min() / priorities) ** beta

    def update(self, rows: Array, errors: Array) -> None:
        """`rows` must still hold the steps that the errors belong to."""
        priorities = (np.abs(errors, dtype=np.float64) + _LEAST_ERROR) ** self._alpha
        self.largest = priorities.max(initial=self.largest)
        self.tree.set(self._leaves(rows), priorities)

    def of(self, rows: Array) -> Array:
        return self.tree.leaves[self._leaves(rows)]

    def restore(self, rows: Array, priorities: Array, largest: float) -> None:
        self.tree.leaves[self._leaves(rows)] = priorities
        self.tree.rebuild()
        self.largest = float(largest)

    def _leaves(self, rows: Array) -> Array:
        if self._tasks == 1:
            return rows
        return rows % self._tasks * self.tree.stride + rows // self._tasks


def sequence_errors(errors: Array, is_real: Array) -> Array:
    """One error for each sequence, from its steps' [sequence, step]."""
    errors = abs(errors) * is_real
    mean = errors.sum(1) / is_real.sum(1)
    return _SHARE_OF_LARGEST * errors.max(1) + (1 - _SHARE_OF_LARGEST) * mean
