"""Drawing indices in proportion to weights that keep changing."""

import math

import numpy as np

from canter.leaf import Array

_CHILDREN = 16  # NumPy's cost is mostly for each call, so a shallow tree beats a binary one
_MOST_ROOTS = 512
# A product with this is several times as fast as `cumsum` along short rows.
_RUNNING_SUM = np.triu(np.ones((_CHILDREN, _CHILDREN)))


class SumTree:
    """Setting and drawing cost O(log size) for each index, and a few NumPy calls for a batch.

    A node is always recomputed from its children, so no rounding error builds up in it.
    """

    def __init__(self, size: int, groups: int = 1) -> None:
        """Each group has `size` leaves, from `group * stride` on, and is drawn from by itself."""
        most_roots = max(_MOST_ROOTS // groups, _CHILDREN)
        depth = max(math.ceil(math.log(size / most_roots, _CHILDREN)), 0)
        self._groups = groups
        self.stride = -(-size // _CHILDREN**depth) * _CHILDREN**depth
        roots = groups * self.stride // _CHILDREN**depth
        self._roots = np.zeros(roots)
        # From the top down; each is [parent, child].
        self._levels = [np.zeros((roots * _CHILDREN**level, _CHILDREN)) for level in range(depth)]
        self._changed: list[Array] = []

    @property
    def leaves(self) -> Array:
        return self._levels[-1].ravel() if self._levels else self._roots

    @property
    def nbytes(self) -> int:
        return sum(level.nbytes for level in [self._roots, *self._levels])

    def set(self, indices: Array, weights: Array | float) -> None:
        """Of a repeated index, the last weight stays."""
        self.leaves[indices] = weights
        self._changed.append(indices)
        if len(self._changed) > 16:
            self._refresh()

    @property
    def totals(self) -> Array:
        """Of each group."""
        self._refresh()
        return self._roots.reshape(self._groups, -1).sum(1)

    def draw(self, rng: np.random.Generator, count: int, groups: Array | int = 0) -> Array:
        """Indices, with replacement, from the `groups` [count]. Each needs a weight above zero."""
        self._refresh()
        # A fresh number below 1 at each level: a remainder, once rounded, could reach a zero.
        fractions = rng.random((len(self._levels) + 1, count))
        sums = self._roots.reshape(self._groups, -1).cumsum(1)
        if self._groups == 1:
            targets = fractions[-1] * sums[0, -1]
        else:  # group g's sums run from g to g + 1
            sums = sums / sums[:, -1:] + np.arange(self._groups)[:, None]
            targets = fractions[-1] * (1 - 1e-9) + groups
        nodes = sums.ravel().searchsorted(targets, "right")
        for level, fraction in zip(self._levels, fractions, strict=False):
            sums = level.take(nodes, 0).dot(_RUNNING_SUM)
            fraction *= sums[:, -1]
            nodes *= _CHILDREN
            nodes += (sums > fraction[:, None]).argmax(1)
        return nodes

    def rebuild(self) -> None:
        """After `leaves` were written directly."""
        for above, level in reversed(
            list(zip([self._roots, *self._levels], self._levels, strict=False))
        ):
            above.ravel()[:] = _sums(level)

    def _refresh(self) -> None:
        if not self._changed:
            return
        nodes = np.concatenate(self._changed)
        self._changed.clear()
        above = [self._roots, *self._levels]
        for depth in reversed(range(len(self._levels))):
            nodes //= _CHILDREN
            above[depth].put(nodes, _sums(self._levels[depth].take(nodes, 0)))


def _sums(children: Array) -> Array:
    """Unlike a product's, its rounding does not depend on a row's place among the others."""
    return np.einsum("ij->i", children)
