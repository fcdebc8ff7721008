"""Recognising envs that stack their own frames, so that a store can keep each frame once."""

from typing import Any

from gymnasium import spaces, wrappers

from canter.spaces import Stack

_KEEP_OBSERVATIONS = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.RecordEpisodeStatistics,
    wrappers.TransformReward,
    wrappers.ClipReward,
    wrappers.ClipAction,
    wrappers.RescaleAction,
)


def stack_of(env: Any) -> Stack | None:
    """Only exact types are trusted: a subclass may do anything."""
    while type(env) in _KEEP_OBSERVATIONS:
        env = env.env
    if (
        type(env) is wrappers.FrameStackObservation
        and isinstance(env.observation_space, spaces.Box)
        and len(env.observation_space.shape) > 2  # vectors are small, and faster to read whole
        and env.padding_type in ("reset", "zero")
        and not (env.padding_type == "zero" and env.padding_value.any())  # its low bound, if not 0
    ):
        return Stack(env.stack_size, pads_with_zeros=env.padding_type == "zero")
    return None
