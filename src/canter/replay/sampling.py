"""Choosing which rows of a store to read."""

import numpy as np

from canter.leaf import Array
from canter.replay.store import Store


def uniform(store: Store, rng: np.random.Generator, count: int) -> Array:
    """Positions of `count` steps, with replacement. The store must hold at least one."""
    found = np.empty(0, np.int64)
    while len(found) < count:
        # Rows that are not steps are rejected; drawing extra makes one pass enough, mostly.
        rows = (rng.random(count + count // 4 + 8) * store.used).astype(np.int64)
        rows = rows[store.is_step.take(rows)]
        found = np.concatenate([found, rows]) if len(found) else rows
    return found[:count]
