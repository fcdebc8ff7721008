"""The matrix product of a layer, with gradients in the forms that a CPU computes fastest."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array

_is_rounding = contextvars.ContextVar("is_rounding", default=False)


@contextlib.contextmanager
def rounding(is_on: bool) -> Iterator[None]:
    """While tracing inside, products that may do so round their inputs to bfloat16.

    Sums, weights and everything else stay in float32.
    """
    token = _is_rounding.set(is_on)
    try:
        yield
    finally:
        _is_rounding.reset(token)


def is_rounding() -> bool:
    return _is_rounding.get()


def product(x: Array, weight: Array, may_round: bool) -> Array:
    """x [..., inputs] times weight [inputs, outputs]."""
    rows = _product(x.reshape(-1, x.shape[-1]), weight, may_round and is_rounding())
    return rows.reshape(*x.shape[:-1], -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _product(x: Array, weight: Array, rounds: bool) -> Array:
    if not rounds:
        return x @ weight
    return contract(rounded(x), 1, rounded(weight), 0)


def _forward(x: Array, weight: Array, rounds: bool) -> tuple[Array, tuple[Array, Array]]:
    return _product(x, weight, rounds), (x, weight)


def _backward(rounds: bool, inputs: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    x, weight = inputs
    if rounds:
        slope = rounded(slope)
        return contract(slope, 1, rounded(weight), 1), contract(rounded(x), 0, slope, 0)
    if weight.shape[1] < weight.shape[0]:
        # A wide, flat result is up to ten times as fast to compute as a tall, thin one.
        flat: Array = jax.lax.optimization_barrier(contract(slope, 0, x, 0))
        return slope @ weight.T, flat.T
    return slope @ weight.T, contract(x, 0, slope, 0)


_product.defvjp(_forward, _backward)


def rounded(x: Array) -> Array:
    # By the bits, which takes a third of the time of `astype`.
    upper_half = (x.astype(jnp.float32).view(jnp.uint32) + 0x8000) >> 16
    return jax.lax.optimization_barrier(upper_half.astype(jnp.uint16).view(jnp.bfloat16))


def contract(left: Array, left_axis: int, right: Array, right_axis: int) -> Array:
    axes = ((left_axis,), (right_axis,)), ((), ())
    return jax.lax.dot_general(left, right, axes, preferred_element_type=jnp.float32)
