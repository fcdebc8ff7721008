"""Convolutional encoders: from raw pictures to features."""

from __future__ import annotations  # Equinox reads those of a constructor at once

import math
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from canter.nn.convolution import convolve, fold
from canter.nn.exchange import Picture
from canter.nn.hardware import pictures_at_once
from canter.nn.layers import LayerNorm, Linear

if TYPE_CHECKING:
    from canter.nn.builder import Builder

# At full size, the dense features let a critic learn each episode by heart instead.
_BESIDE_KEYPOINTS = 0.1


class Design(NamedTuple):
    layers: list[tuple[int, int, int]]  # kernel, stride, channels; the stride divides the kernel
    features: int
    most_cells: int  # a larger picture gets more layers, each of which halves its sides
    pads: bool  # the edge that a stride leaves over; otherwise it is cut off


def design(name: str, sides: tuple[int, int]) -> Design:
    if name == "nature":
        return Design([(8, 4, 32), (4, 2, 64), (3, 1, 64)], 512, most_cells=400, pads=False)
    patch = min(-(-min(sides) // 21), 4)
    return Design([(patch, patch, 16), (4, 2, 32), (2, 2, 64)], 256, most_cells=64, pads=True)


def keypoints(maps: Array) -> Array:
    """The row and then the column, from -2 to 2, of the centre of each channel's squares."""
    count, *sides, channels = maps.shape
    grid = np.meshgrid(*(np.linspace(-2, 2, side) for side in sides), indexing="ij")
    places = np.stack([np.ones(sides), *grid], dtype=np.float32).reshape(3, -1)
    sums = jnp.einsum("npc,dp->ndc", maps.reshape(count, -1, channels) ** 2, places)
    return (sums[:, 1:] / (sums[:, :1] + 1e-3)).reshape(count, -1)


class Convolution(eqx.Module):
    """Its weight is that of a strided convolution, arranged for the folded input."""

    weight: Array  # [rows, columns, inputs * stride**2, outputs]
    bias: Array
    norm: LayerNorm | None
    stride: int = eqx.field(static=True)
    cells: tuple[int, int] = eqx.field(static=True)  # of the folded input

    def __call__(self, folded: Array) -> Array:
        x = convolve(folded, self.weight) + self.bias
        return jax.nn.relu(x if self.norm is None else self.norm(x))


class Tower(eqx.Module):
    """The encoder of one picture, of any layout. Layers shrink to fit a small one."""

    convolutions: list[Convolution]
    output: Linear
    norm: LayerNorm | None
    shape: tuple[int, ...] = eqx.field(static=True)
    row_axis: int = eqx.field(static=True)
    has_keypoints: bool = eqx.field(static=True)

    def __init__(
        self, build: Builder, name: str, shape: tuple[int, ...], row_axis: int, layer_norm: bool
    ) -> None:
        self.shape, self.row_axis, self.has_keypoints = shape, row_axis, name == "keypoints"
        rows, columns = shape[row_axis : row_axis + 2]
        layers, features, most_cells, pads = design(name, (rows, columns))
        channels, self.convolutions = math.prod(shape) // (rows * columns), []
        while layers or rows * columns > most_cells:
            kernel, stride, outputs = layers.pop(0) if layers else (2, 2, channels)
            reach, stride = kernel // stride, stride if pads else min(stride, max(rows, columns))
            rows, columns = (-(-x // stride) if pads else x // stride or 1 for x in (rows, columns))
            window, inputs = (min(reach, rows), min(reach, columns)), channels * stride**2
            first = build.rectified(math.prod(window) * inputs, outputs)
            weight = first.weight.reshape(*window, inputs, outputs)
            norm = build.layer_norm(outputs) if layer_norm and name == "nature" else None
            self.convolutions.append(Convolution(weight, first.bias, norm, stride, (rows, columns)))
            rows, columns, channels = rows - window[0] + 1, columns - window[1] + 1, outputs
        self.output = build.rectified(rows * columns * channels, features)
        self.norm = build.layer_norm(features) if layer_norm or name != "nature" else None

    def __call__(self, picture: Picture) -> Array:
        lead = picture.values.shape[: -len(self.shape)]
        raw = picture.values.reshape(-1, *self.shape)
        mean = self._folded(jnp.broadcast_to(picture.mean, self.shape)[None])

        def maps(part: Array) -> list[Array]:
            x = self.convolutions[0]((self._folded(part) - mean) * picture.gain)
            points = [keypoints(x)] if self.has_keypoints else []
            for layer in self.convolutions[1:]:
                x = layer(fold(x, 1, layer.stride, layer.cells))
            return [x.reshape(len(x), -1), *points]

        count = len(raw)
        parts = -(-count // pictures_at_once(self._values_of_each()))
        if parts == 1:
            x, *points = maps(raw)
        else:  # recomputing a part's maps for its gradient is faster than keeping them all
            raw = jnp.pad(raw, [(0, -count % parts)] + [(0, 0)] * len(self.shape))
            found = jax.lax.map(jax.checkpoint(maps), raw.reshape(parts, -1, *self.shape))
            x, *points = (each.reshape(len(raw), -1)[:count] for each in found)
        x = self.output(x, may_round=True)
        x = jax.nn.relu(x if self.norm is None else self.norm(x))
        if points:
            x = jnp.concatenate([_BESIDE_KEYPOINTS * x, *points], -1)
        return x.reshape(*lead, -1)

    @property
    def features(self) -> int:
        return len(self.output.bias) + 2 * len(self.convolutions[0].bias) * self.has_keypoints

    def _folded(self, raw: Array) -> Array:
        first = self.convolutions[0]
        return fold(raw, self.row_axis + 1, first.stride, first.cells)

    def _values_of_each(self) -> int:
        """The inputs and the shares of outputs that one picture makes in all the layers."""
        sizes = [(math.prod(x.cells), x.weight.shape[2], x.weight.size) for x in self.convolutions]
        return sum(cells * (inputs + weights // inputs) for cells, inputs, weights in sizes)


class Vision(eqx.Module):
    """A tower for each picture of an observation."""

    towers: list[Tower]

    def __call__(self, pictures: list[Picture]) -> Array:
        pairs = zip(self.towers, pictures, strict=True)
        return jnp.concatenate([tower(picture) for tower, picture in pairs], -1)

    @property
    def products(self) -> int:
        """The multiplications of the convolutions, for each observation."""
        layers = [layer for tower in self.towers for layer in tower.convolutions]
        return sum(math.prod(layer.cells) * layer.weight.size for layer in layers)

    @property
    def features(self) -> int:
        return sum(tower.features for tower in self.towers)
