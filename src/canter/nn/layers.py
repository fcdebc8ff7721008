"""Layers, and the pairing of an encoder with a head."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from canter.nn.exchange import View
from canter.nn.products import product


class Linear(eqx.Module):
    weight: Array  # [inputs, outputs]
    bias: Array

    def __call__(self, x: Array, *, may_round: bool = False) -> Array:
        return product(x, self.weight, may_round) + self.bias


class LayerNorm(eqx.Module):
    scale: Array
    bias: Array

    def __call__(self, x: Array) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        variance = (centred**2).mean(-1, keepdims=True)
        return centred * jax.lax.rsqrt(variance + 1e-5) * self.scale + self.bias


class MLP(eqx.Module):
    """Hidden layers, each followed by the activation. Heads add their own output layers."""

    layers: list[Linear]
    norms: list[LayerNorm | None]
    activation: Callable[[Array], Array] = eqx.field(static=True)
    outputs: int = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        for depth, (layer, norm) in enumerate(zip(self.layers, self.norms, strict=True)):
            x = layer(x, may_round=depth > 0)  # observations keep all their digits
            x = self.activation(x if norm is None else norm(x))
        return x


class Encoder(eqx.Module):
    """A user's network of one observation, mapped over any leading axes; if None, the identity."""

    network: Callable[[Array], Array] | None

    def __call__(self, x: Array) -> Array:
        if self.network is None:
            return x
        features = jax.vmap(self.network)(x.reshape(-1, x.shape[-1]))
        return jnp.reshape(features, (*x.shape[:-1], -1))


class Network(eqx.Module):
    """Only the encoder sees observations; a candidate action enters the head."""

    encoder: Encoder
    head: Any

    def __call__(self, view: View, *action: Array, **options: Any) -> Any:
        return self.head(view.encode(self.encoder), *action, **options)
