"""Batch renormalisation (Ioffe, 2017)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from canter.nn.exchange import Batch

_EPSILON = 1e-3
_MOST_RATIO, _MOST_SHIFT = 3.0, 5.0


class Renorm:
    """One pass through a head that was built with `batch_norm=True`.

    `running` is a list with the mean and variance [2, width] of each of its layers, in order. It
    lives in the algorithm's state beside the model, so no optimiser touches it. Without `weight`
    the pass uses those. With it, the pass uses the statistics of the steps whose weight is not 0,
    corrected towards the running ones if `corrects`, and `updated` then gives the new ones.
    """

    def __init__(
        self, running: list[Array] | None, weight: Array | None = None, corrects: Any = False
    ) -> None:
        assert running is not None
        self._running = running
        self._corrects = corrects
        self._share = None if weight is None else (weight > 0) / (weight > 0).sum()
        self._seen: list[Array] = []

    def __call__(self, x: Array, scale: Array, bias: Array) -> Array:
        running = self._running[len(self._seen)]
        mean, gain = running[0], jax.lax.rsqrt(running[1] + _EPSILON)
        if self._share is None:
            self._seen.append(running)
            return x * (gain * scale) + (bias - mean * gain * scale)
        normalised, moments = _normalise(x, self._share, running, self._corrects, scale, bias)
        self._seen.append(moments)
        return normalised

    def updated(self, momentum: float) -> list[Array]:
        pairs = zip(self._running, self._seen, strict=True)
        return [momentum * old + (1 - momentum) * jax.lax.stop_gradient(new) for old, new in pairs]


def now_and_next(
    critics: Any,
    batch: Batch,
    next_action: Array,
    running: list[Array] | None,
    momentum: float = 0.99,
    corrects: Any = False,
) -> tuple[Array, Array, list[Array] | None]:
    """Q [critics, batch] of the stored actions and of the next ones, and new running statistics.

    With batch normalisation it is one pass, so that both have the same statistics. Without, the
    compiler drops a half that is not used.
    """
    if not running:
        return critics(batch.now, batch.action), critics(batch.next, next_action), running
    renorm = Renorm(running, jnp.tile(batch.weight, 2), corrects)
    both = critics.jointly([batch.now, batch.next], [batch.action, next_action], renorm=renorm)
    q, next_q = jnp.split(both, 2, -1)
    return q, next_q, renorm.updated(momentum)


@jax.custom_vjp
def _normalise(
    x: Array, share: Array, running: Array, corrects: Array, scale: Array, bias: Array
) -> tuple[Array, Array]:
    """`x` [batch, width] normalised, and its moments, through which no gradient passes."""
    return _forward(x, share, running, corrects, scale, bias)[0]


def _forward(
    x: Array, share: Array, running: Array, corrects: Array, scale: Array, bias: Array
) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
    mean = share @ x
    variance = share @ (x - mean) ** 2
    gain, running_gain = jax.lax.rsqrt(variance + _EPSILON), jax.lax.rsqrt(running[1] + _EPSILON)
    ratio = jnp.where(corrects, jnp.clip(running_gain / gain, 1 / _MOST_RATIO, _MOST_RATIO), 1)
    shift = jnp.clip((mean - running[0]) * running_gain, -_MOST_SHIFT, _MOST_SHIFT) * corrects
    slope = gain * ratio * scale
    result = (x - mean) * slope + (shift * scale + bias), jnp.stack([mean, variance])
    return result, (x, share, mean, gain, ratio, shift, slope)


def _backward(kept: tuple[Array, ...], slopes: tuple[Array, Array]) -> tuple[Array | None, ...]:
    """By hand, it takes two sums over the batch, where JAX's own takes five."""
    (x, share, mean, gain, ratio, shift, slope), later = kept, slopes[0]
    to_bias, along = later.sum(0), (later * (x - mean)).sum(0) * gain
    to_x = slope * (later - share[:, None] * (to_bias + (x - mean) * (gain * along)))
    return to_x, None, None, None, along * ratio + to_bias * shift, to_bias


_normalise.defvjp(_forward, _backward)
