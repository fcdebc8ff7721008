"""What the core hands to an algorithm, and what it gets back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from canter.perception import Past


class Picture(NamedTuple):
    """Raw pixels. An encoder reads them as (values - mean) * gain."""

    values: Array  # [..., *shape]
    mean: Any = None
    gain: Any = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class View:
    """Observations as a network gets them. Algorithms pass a view on without looking inside."""

    values: Array  # [..., features]: normalised observations, or an encoder's output
    task: Array | None = None  # [...]; None when there is one task
    # True for each choice that is allowed or, of a Box action, each dimension that the task has.
    action_mask: Array | None = None
    late: Array | None = None  # [..., features] that join after the memory
    past: Past | None = None  # with a memory
    # In sequences, `values` and `past` are [sequence, time, ...], but for the carry at time 0.
    # All else is [sequence * step], and so are the encoder's outputs.
    burn_in: int = field(default=0, metadata={"static": True})  # times before the first step
    at: Array | None = None  # [sequence, step]: the time of each step; None if they are in order
    pictures: list[Picture] | None = None  # they lie like `values`, which leaves them out
    seen: Array | None = None  # [..., features]: the pictures, as the shared encoder gave them

    def used(self, action: Array) -> Array:
        """A Box action [..., size], with zeros in the dimensions that its task lacks."""
        return action if self.action_mask is None else jnp.where(self.action_mask, action, 0)

    def used_share(self) -> Array | float:
        """The part of a Box action's dimensions that the task has."""
        return 1.0 if self.action_mask is None else self.action_mask.mean(-1)

    def of_task(self, values: Array) -> Array:
        """From one value for each task, those that apply here."""
        return values[0] if self.task is None else values[self.task]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    """Transitions for which value(now) = reward + discount * value(next).

    A minibatch has the leading axis [batch]; a rollout has [time, lane].
    """

    now: View
    action: Array  # as executed: [..., size], within -1 and 1 or as indices from 0
    reward: Array  # scaled, and summed over the steps up to `next`
    discount: Array  # 0 after termination, never after truncation
    next: View
    weight: Array  # 0 for padding; with priorities, the importance weight
    continues: Array | None = None  # in a rollout: whether the next time step follows this one
    extras: Mapping[str, Array] = field(default_factory=dict)  # from `act` and `targets`

    def mean(self, losses: Array) -> Array:
        """The weighted mean over steps. Any further leading axes, such as critics, are summed."""
        return (losses * self.weight).sum() / jnp.maximum((self.weight > 0).sum(), 1)

    def average(self, values: Array) -> Array:
        """A mean to report, which the size of the importance weights does not change."""
        return (values * self.weight).sum() / jnp.maximum(self.weight.sum(), 1e-30)

    def standardize(self, values: Array) -> Array:
        """Zero mean and unit deviation over the steps, unless there is only one."""
        centred = values - self.mean(values)
        standard = centred * jax.lax.rsqrt(self.mean(centred**2) + 1e-12)
        return jnp.where((self.weight > 0).sum() > 1, standard, values)


@dataclass(frozen=True)
class Clock:
    """Where the run is, for schedules."""

    step: Array  # environment steps so far
    budget: int  # environment steps in the whole run
    updates: Array | int = 0  # gradient steps before this one
    previous_step: Array | int = 0  # `step` at the update before this one

    @property
    def progress(self) -> Array:
        return jnp.minimum(self.step / self.budget, 1.0)

    def linear(self, start: float, end: float, fraction: float = 1.0) -> Array:
        """A value that moves from `start` to `end` over the first `fraction` of the run."""
        return start + (end - start) * jnp.minimum(self.progress / fraction, 1.0)

    def passed(self, steps: int) -> Array:
        """Whether a multiple of `steps` environment steps has passed since the last update."""
        return self.step // steps > self.previous_step // steps

    def every[State](self, updates: int, change: Callable[[State], State], state: State) -> State:
        """`change(state)` in one of each `updates` updates, the first included; else `state`."""
        if updates == 1:
            return change(state)
        return jax.lax.cond(self.updates % updates == 0, change, lambda x: x, state)


class Choice(NamedTuple):
    """The result of `act`."""

    action: Array  # [lane, size]; the core clips it and maps it to the env's space
    extras: Mapping[str, Array] | None = None  # stored, and handed back in `Batch.extras`
    noise: Array | None = None  # handed to the next `act`; zero at each episode's start


class Update[State](NamedTuple):
    """The result of `update`."""

    state: State
    errors: Array  # each step's absolute TD error
    metrics: dict[str, Any]  # scalars, logged as train/NAME unless the name has its own prefix
