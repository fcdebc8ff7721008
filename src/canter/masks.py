"""Action masks: reading them from an env or a caller, and drawing among what they allow."""

from typing import Any

import numpy as np

from canter.leaf import Array, InvalidValueError, Leaf


def blocked_choices(
    action: Leaf, mask: Any, lead: tuple[int, ...] = (), ended: bool = False
) -> Array:
    """True for each choice that `mask` forbids: [*lead, choices], over all the action's entries.

    Once an episode has `ended`, a mask may allow nothing. It then blocks nothing.
    """
    counts = action.counts
    try:
        if not lead and len(counts) > 1 and len(mask) == len(counts):  # one array for each entry
            mask = np.concatenate([np.ravel(part) for part in mask])
        values = np.asarray(mask).reshape(*lead, sum(counts))
        blocked: Array = values == 0
        is_valid = values.dtype == bool or (blocked | (values == 1)).all()
    except TypeError, ValueError:
        is_valid = False
    if not is_valid:
        raise InvalidValueError(
            f"the action mask is {mask!r:.80}. Give {sum(counts)} flags"
            f"{' for each observation' if lead else ''}, one for each choice of {action.space}: "
            "1 or True where it is allowed, and 0 or False where it is not."
        )
    if not np.logical_and.reduceat(blocked, _firsts(counts), -1).any():
        return blocked
    if ended:
        return np.zeros_like(blocked)
    raise InvalidValueError(
        "the action mask allows nothing, but the episode goes on. Allow at least one action, or "
        "end the episode."
    )


def random_allowed(action: Leaf, blocked: Array, rng: np.random.Generator) -> Array:
    """Uniform choices [lane, size] among those that `blocked` [lane, choices] leaves."""
    entries = np.split(rng.random(blocked.shape) - blocked, _firsts(action.counts)[1:], -1)
    return np.stack([entry.argmax(-1) for entry in entries], -1) + action.low


def _firsts(counts: tuple[int, ...]) -> list[int]:
    return [0, *np.cumsum(counts[:-1]).tolist()] if len(counts) > 1 else [0]
