"""Convolutions as plain matrix products, which are what a CPU computes fastest.

A stride is folded into the channels first, so every convolution here has a stride of 1.
"""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
from jax import Array

from canter.nn.products import contract, is_rounding, product, rounded


def fold(x: Array, row_axis: int, stride: int, size: tuple[int, int]) -> Array:
    """Pictures [count, ...] as [count, *size, channels], each cell a square of `stride` pixels.

    The other axes become channels, wherever they are. The far edges are cut or padded to fit.
    """
    before, sides = x.shape[1:row_axis], x.shape[row_axis : row_axis + 2]
    x = x.reshape(len(x), math.prod(before), *sides, -1)
    edges = [(0, stride * cells - side, 0) for cells, side in zip(size, sides, strict=True)]
    x = jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), (0, 0, 0), *edges, (0, 0, 0)])
    if stride == x.shape[1] == 1:
        return x[:, 0]
    # Fused with any arithmetic, a transposition takes up to twenty times as long.
    x = jax.lax.optimization_barrier(x).reshape(*x.shape[:2], size[0], stride, size[1], -1)
    return jax.lax.optimization_barrier(x.transpose(0, 2, 4, 1, 3, 5).reshape(len(x), *size, -1))


def convolve(x: Array, weight: Array) -> Array:
    """x [count, rows, columns, inputs] and weight [rows, columns, inputs, outputs]; no padding."""
    if weight.shape[:2] == (1, 1):
        return product(x, weight[0, 0], may_round=True)
    return _convolve(x, weight, is_rounding())


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve(x: Array, weight: Array, rounds: bool) -> Array:
    """One product gives every cell's share of each output. Patches of `x` would be far larger."""
    rows, columns = (x.shape[axis + 1] - weight.shape[axis] + 1 for axis in (0, 1))
    inputs, outputs = weight.shape[2:]
    cells, sideways = x.reshape(-1, inputs), weight.transpose(2, 0, 1, 3).reshape(inputs, -1)
    shares = contract(_ready(cells, rounds), 1, _ready(sideways, rounds), 0)
    shares = shares.reshape(*x.shape[:3], *weight.shape[:2], outputs)
    parts = [shares[:, i : i + rows, j : j + columns, i, j] for i, j in _offsets(weight)]
    return functools.reduce(jnp.add, parts)


def _forward(x: Array, weight: Array, rounds: bool) -> tuple[Array, tuple[Array, Array]]:
    return _convolve(x, weight, rounds), (x, weight)


def _backward(rounds: bool, kept: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    """Both gradients are products with the slope's patches. One that is unused is not computed."""
    x, weight = kept
    height, width, inputs, outputs = weight.shape
    rows, columns = x.shape[1:3]
    margins = (0, 0), (height - 1,) * 2, (width - 1,) * 2, (0, 0)
    padded = _ready(jnp.pad(slope, margins), rounds)
    # As integers, which XLA copies without converting them to float32 and back.
    bits = padded.view(jnp.uint16) if rounds else padded
    shifted = [bits[:, i : i + rows, j : j + columns] for i, j in reversed(_offsets(weight))]
    patches = jax.lax.optimization_barrier(jnp.concatenate(shifted, -1)).view(padded.dtype)
    patches = patches.reshape(-1, height * width * outputs)
    to_x = contract(patches, 1, _ready(weight.swapaxes(2, 3).reshape(-1, inputs), rounds), 0)
    to_weight = contract(_ready(x.reshape(-1, inputs), rounds), 0, patches, 0)
    return to_x.reshape(x.shape), jnp.moveaxis(to_weight.reshape(inputs, height, width, -1), 0, 2)


_convolve.defvjp(_forward, _backward)


def _offsets(weight: Array) -> list[tuple[int, int]]:
    return list(itertools.product(range(weight.shape[0]), range(weight.shape[1])))


def _ready(x: Array, rounds: bool) -> Array:
    return rounded(x) if rounds else jax.lax.optimization_barrier(x)
