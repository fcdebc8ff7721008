"""Returns and errors: pure functions on arrays."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from canter.nn.exchange import Batch, View


def advantages(errors: Array, decay: Array) -> Array:
    """Generalised advantages from one-step TD errors [time, ...]: A[t] = e[t] + decay[t] A[t+1]."""

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = step[0] + step[1] * later
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(errors[0]), (errors, decay), reverse=True)[1]


def rollout_targets(
    rollout: Batch, value: Callable[[View], Array], gae_lambda: float
) -> dict[str, Array]:
    """Each step's "advantage" and "return". A truncated episode bootstraps from its last view."""
    assert rollout.continues is not None
    values = value(rollout.now)
    errors = rollout.reward + rollout.discount * value(rollout.next) - values
    advantage = advantages(errors, gae_lambda * rollout.discount * rollout.continues)
    return {"advantage": advantage, "return": advantage + values}


def lambda_returns(rollout: Batch, next_value: Array, decay: float) -> Array:
    """R[t] = reward + discount * ((1 - decay) * next_value + decay * R[t + 1]).

    Where the episode or the rollout stops, all the weight is on `next_value`.
    """
    assert rollout.continues is not None
    later = decay * rollout.continues.at[-1].set(0)
    own = rollout.reward + rollout.discount * (1 - later) * next_value
    return advantages(own, rollout.discount * later)


def huber(errors: Array, delta: float) -> Array:
    """Half the square up to `delta`, and linear beyond it."""
    size = jnp.abs(errors)
    inner = jnp.minimum(size, delta)
    return inner * (size - 0.5 * inner)
