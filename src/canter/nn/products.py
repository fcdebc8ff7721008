"""The matrix product of a layer, with gradients in the forms that a CPU computes fastest."""

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.layout import Layout, with_layout_constraint

_NEEDS_HELP = jax.__version_info__ < (0, 12)  # Python 3.11 has no later JAX
_THIN = 32 if _NEEDS_HELP else math.inf  # a layer with fewer outputs counts as thin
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
    return contract(rounded(_padded(x)), 1, rounded(weight), 0)[: len(x)]


def _forward(x: Array, weight: Array, rounds: bool) -> tuple[Array, tuple[Array, Array]]:
    return _product(x, weight, rounds), (x, weight)


def _backward(rounds: bool, inputs: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    x, weight = inputs
    if rounds:
        rows, slope = rounded(_padded(x)), rounded(_padded(slope))
        return contract(slope, 1, rounded(weight), 1)[: len(x)], contract_rows(rows, slope)
    if weight.shape[1] < min(weight.shape[0], _THIN):
        # A wide, flat result is up to ten times as fast to compute as a tall, thin one.
        flat: Array = jax.lax.optimization_barrier(contract_rows(slope, x))
        return slope @ weight.T, flat.T
    return slope @ weight.T, contract_rows(x, slope)


_product.defvjp(_forward, _backward)


def rounded(x: Array) -> Array:
    # By the bits, which takes a third of the time of `astype`.
    upper_half = (x.astype(jnp.float32).view(jnp.uint32) + 0x8000) >> 16
    return jax.lax.optimization_barrier(upper_half.astype(jnp.uint16).view(jnp.bfloat16))


def contract(left: Array, left_axis: int, right: Array, right_axis: int) -> Array:
    axes = ((left_axis,), (right_axis,)), ((), ())
    return jax.lax.dot_general(left, right, axes, preferred_element_type=jnp.float32)


def contract_rows(left: Array, right: Array) -> Array:
    """The transpose of `left`, times `right`."""
    if _NEEDS_HELP and left.shape[1] > 1:
        return contract(_transposed(left), 1, right, 0)
    return contract(left, 0, right, 0)


def _padded(x: Array) -> Array:
    """Older JAX picks a slow kernel for exactly 256 rows. Rows of zeros change no result."""
    return jnp.pad(x, ((0, 2), (0, 0))) if _NEEDS_HELP else x


def _transposed(x: Array) -> Array:
    """Older JAX contracts rows slowly, and transposes fast only in a copy of its own."""
    barrier: Callable[[Array], Array] = jax.lax.optimization_barrier
    bits = barrier(x.view(f"uint{8 * x.itemsize}")).T
    for order in (1, 0), (0, 1):  # by columns, as it lies; then by rows, which is the copy
        bits = barrier(with_layout_constraint(bits, Layout(order)))
    return barrier(bits.view(x.dtype))
