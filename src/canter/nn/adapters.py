"""Between the env's raw values and an algorithm's, inside compiled code."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from canter.action_map import ActionMap
from canter.leaf import Leaf
from canter.nn.exchange import Picture, View
from canter.perception import Perception
from canter.pictures import brightest

_MOST_DEVIATIONS = 10.0


class Scales(NamedTuple):
    """Normalisation, frozen at one moment. It is part of an agent."""

    # Each starts with [task] if the tasks have their own.
    mean: list[Any]  # [size] for each normalised column; empty if observations are left raw
    gain: list[Any]  # 1 / deviation; a picture has one for all its pixels and tasks
    reward: Any  # multiplies rewards
    reward_limit: Any  # bounds a scaled reward that is far larger than any before it

    def reward_of(self, task: Array | None) -> Array:
        return self.reward if task is None else self.reward[task]

    def rewards(self, raw: Array, task: Array | None = None) -> Array:
        return jnp.clip(raw * self.reward_of(task), -self.reward_limit, self.reward_limit)


def view(perception: Perception, scales: Scales, columns: Sequence[Array]) -> View:
    """Raw columns [..., *shape], or [..., frames, *shape], as float vectors [..., inputs].

    Pictures stay raw, and have no scales yet.
    """
    spaces = perception.spaces
    task = None if spaces.task is None else columns[spaces.task]
    moments = _moments(perception, scales)

    def part(index: int) -> Array:
        leaf = spaces.columns[index]
        flat: Array = leaf.flat(columns[index])
        flat = _one_hot(leaf, flat) if leaf.is_one_hot else flat.astype(jnp.float32)
        if leaf.is_image:
            flat /= 255
        elif index in moments:
            mean, gain = (_spread(x, task, flat) for x in moments[index])
            flat = jnp.clip((flat - mean) * gain, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        return flat.reshape(*flat.shape[:-2], -1) if perception.is_stacked[index] else flat

    early, late = (
        jnp.concatenate(list(map(part, indices)), -1) if indices else None
        for indices in (perception.early, perception.late)
    )
    pictures = [Picture(columns[index]) for index in perception.pictures] or None
    if early is None:
        first = perception.pictures[0]
        early = jnp.zeros(
            (*columns[first].shape[: -len(perception.shape_of(first))], 0), jnp.float32
        )
    mask = None if spaces.blocked is None else columns[spaces.blocked] == 0
    return View(early, task, mask, late, pictures=pictures)


def scaled_pictures(perception: Perception, scales: Scales, raw: list[Picture]) -> list[Picture]:
    moments, scaled = _moments(perception, scales), []
    for index, picture in zip(perception.pictures, raw, strict=True):
        leaf = perception.spaces.columns[index]
        mean, gain = moments.get(
            index, (jnp.zeros(leaf.size, jnp.float32), jnp.float32(1 / brightest(leaf)))
        )
        scaled.append(Picture(picture.values, mean.reshape(leaf.shape), gain))
    return scaled


def _moments(perception: Perception, scales: Scales) -> dict[int, tuple[Array, Array]]:
    return dict(
        zip(perception.normalised, zip(scales.mean, scales.gain, strict=True), strict=False)
    )


def _spread(moment: Array, task: Array | None, values: Array) -> Array:
    """The row of `moment` [task, size] for each of `values`, which may be sequences or stacks."""
    if task is None or moment.ndim == 1:
        return moment
    if task.ndim == 1:  # the steps of a sequence have one task
        task = task.reshape(len(values), -1)[:, 0]
    return jnp.expand_dims(moment[task], range(task.ndim, values.ndim - 1))


def _one_hot(leaf: Leaf, flat: Array) -> Array:
    entry = np.repeat(np.arange(leaf.size), leaf.counts)
    choice = np.concatenate(list(map(np.arange, leaf.low, leaf.high + 1, strict=True)))
    return ((flat if leaf.size == 1 else flat[..., entry]) == choice).astype(jnp.float32)


def action_input(leaf: Leaf, action: Array) -> Array:
    """An action in the env's space as a memory reads it."""
    return ActionMap(leaf).from_env(action) if leaf.is_box else _one_hot(leaf, leaf.flat(action))
