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


def product(x: Array, weight: Array, may_round: bool) -> Array:
    """x [..., inputs] times weight [inputs, outputs]."""
    rows = _product(x.reshape(-1, x.shape[-1]), weight, may_round and _is_rounding.get())
    return rows.reshape(*x.shape[:-1], -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _product(x: Array, weight: Array, rounds: bool) -> Array:
    return _contract(_rounded(x), _rounded(weight), 0) if rounds else x @ weight


def _forward(x: Array, weight: Array, rounds: bool) -> tuple[Array, tuple[Array, Array]]:
    return _product(x, weight, rounds), (x, weight)


def _backward(rounds: bool, inputs: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    x, weight = inputs
    if rounds:
        # Flattened, the transpose is really made; a product with one folded in is far slower.
        transposed = _rounded(x.T.ravel()).reshape(x.shape[::-1])
        slope = _rounded(slope)
        return _contract(slope, _rounded(weight), 1), _contract(transposed, slope, 0)
    if weight.shape[1] < weight.shape[0]:
        # A wide, flat result is up to ten times as fast to compute as a tall, thin one.
        flat: Array = jax.lax.optimization_barrier(jnp.einsum("bo,bi->oi", slope, x))
        return slope @ weight.T, flat.T
    return slope @ weight.T, x.T @ slope


_product.defvjp(_forward, _backward)


def _rounded(x: Array) -> Array:
    # By the bits, which takes a third of the time of `astype`.
    upper_half = (x.astype(jnp.float32).view(jnp.uint32) + 0x8000) >> 16
    return jax.lax.optimization_barrier(upper_half.astype(jnp.uint16).view(jnp.bfloat16))


def _contract(left: Array, right: Array, axis: int) -> Array:
    """The rows of `left` against that axis of `right`, summed in float32."""
    axes = ((1,), (axis,)), ((), ())
    return jax.lax.dot_general(left, right, axes, preferred_element_type=jnp.float32)
