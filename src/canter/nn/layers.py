"""Layers, and the pairing of an encoder with a head."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from canter.nn.exchange import View
from canter.nn.memory import Memory
from canter.nn.products import product
from canter.nn.renorm import Renorm
from canter.perception import Past


class Linear(eqx.Module):
    weight: Array  # [inputs, outputs]
    bias: Array

    def __call__(self, x: Array, *, may_round: bool = False) -> Array:
        return product(x, self.weight, may_round) + self.bias

    def of_pairs(self, x: Array, candidates: Array) -> Array:
        """Of x [batch, ...] joined to each of [count, batch, ...], with x's part computed once."""
        shared, own = jnp.split(self.weight, [x.shape[-1]])
        return product(x, shared, False) + self.bias + product(candidates, own, False)


class LayerNorm(eqx.Module):
    scale: Array
    bias: Array

    def __call__(self, x: Array) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        variance = (centred**2).mean(-1, keepdims=True)
        return centred * jax.lax.rsqrt(variance + 1e-5) * self.scale + self.bias


class BatchNorm(eqx.Module):
    """Its weights. `Renorm` applies them."""

    scale: Array
    bias: Array


class MLP(eqx.Module):
    """Hidden layers, each followed by the activation. Heads add their own output layers."""

    layers: list[Linear]
    norms: list[LayerNorm | None]
    activation: Callable[[Array], Array] = eqx.field(static=True)
    outputs: int = eqx.field(static=True)
    batch_norms: list[BatchNorm] = eqx.field(default_factory=list)  # of the input and each layer

    def __call__(
        self, x: Array, action: Array | None = None, renorm: Renorm | None = None
    ) -> Array:
        """An `action` joins the input. It may have a leading axis of candidates."""
        if action is not None and (action.ndim == x.ndim or self.batch_norms or not self.layers):
            x = jnp.broadcast_to(x, (*action.shape[:-1], x.shape[-1]))
            x, action = jnp.concatenate([x, action], -1), None
        layers = self.layers
        if self.batch_norms and layers:
            # The input's scale and shift go into the weights, so the input needs no gradient.
            (first, *others), own = layers, self.batch_norms[0]
            shifted = first.bias + own.bias @ first.weight
            layers = [Linear(own.scale[:, None] * first.weight, shifted), *others]
            assert renorm is not None
            x = renorm(x, jnp.ones_like(own.scale), jnp.zeros_like(own.bias))
        else:
            x = self._renormalised(x, 0, renorm)
        for depth, (layer, norm) in enumerate(zip(layers, self.norms, strict=True)):
            if depth == 0 and action is not None:
                x = layer.of_pairs(x, action)
            else:
                x = layer(x, may_round=depth > 0)  # observations keep all their digits
            x = self._renormalised(
                self.activation(x if norm is None else norm(x)), depth + 1, renorm
            )
        return x

    def _renormalised(self, x: Array, index: int, renorm: Renorm | None) -> Array:
        if not self.batch_norms:
            return x
        assert renorm is not None
        return renorm(x, self.batch_norms[index].scale, self.batch_norms[index].bias)


class Encoder(eqx.Module):
    """Convolutions or a user's network of one observation, if there are any, and then any memory.

    The features of the present pass beside the memory too, so it need only hold the past.
    """

    network: Callable[[Array], Array] | None
    memory: Memory | None = None
    vision: Callable[..., Array] | None = None  # one network has it, and the others use `view.seen`

    def __call__(self, view: View) -> View:
        view = self._joined(view)
        if self.memory is None or view.past is None:
            parts = [self.features(view.values)]
        elif view.past.carry.ndim == view.values.ndim:
            parts = [self.features(view.values), self.memory.output(self.carry_after(view))]
        else:
            parts = [self._unroll(view)]
        parts += [] if view.late is None else [view.late]
        return View(jnp.concatenate(parts, -1), view.task, view.action_mask)

    def sharing(self, view: View) -> View:
        """The view with its pictures encoded, so that others' gradients reach this encoder too."""
        if self.vision is None or view.pictures is None:
            return view
        return replace(view, pictures=None, seen=self.vision(view.pictures))

    def features(self, x: Array) -> Array:
        if self.network is None:
            return x
        features = jax.vmap(self.network)(x.reshape(-1, x.shape[-1]))
        return jnp.reshape(features, (*x.shape[:-1], -1))

    def carry_after(self, view: View) -> Array:
        """The memory's carry once it has seen a view of single steps."""
        assert self.memory is not None and view.past is not None
        past = view.past._replace(carry=self.memory.own(view.past.carry))
        return self.memory.step(self.features(self._joined(view).values), past)

    def _joined(self, view: View) -> View:
        seen = self.sharing(view).seen
        if seen is None:
            return view
        values = jnp.concatenate([view.values, seen], -1)
        return replace(view, values=values, pictures=None, seen=None)

    def _unroll(self, view: View) -> Array:
        memory, past = self.memory, view.past
        assert memory is not None and past is not None

        def unroll(times: slice, carry: Array) -> tuple[Array, Array]:
            values, action, is_first = (
                x[:, times].swapaxes(0, 1) for x in (view.values, past.action, past.is_first)
            )
            features = self.features(values)
            return features, memory.unroll(features, Past(action, is_first, carry))

        carry = memory.own(past.carry)
        if view.burn_in:
            carry = jax.lax.stop_gradient(unroll(slice(view.burn_in), carry)[1][-1])
        features, carries = unroll(slice(view.burn_in, None), carry)
        steps = jnp.concatenate([features, memory.output(carries)], -1).swapaxes(0, 1)
        if view.at is not None:
            steps = jnp.take_along_axis(steps, view.at[..., None] - view.burn_in, 1, mode="clip")
        return steps.reshape(-1, steps.shape[-1])


class Network(eqx.Module):
    """Only the encoder sees observations; a candidate action enters the head."""

    encoder: Encoder
    head: Any

    def __call__(self, view: View, *action: Array, **options: Any) -> Any:
        return self.head(self.encoder(view), *action, **options)

    def jointly(self, views: list[View], actions: list[Array], **options: Any) -> Any:
        """One pass of the head over several batches, end to end."""
        pairs = zip(map(self.encoder, views), actions, strict=True)
        return self.head(*jax.tree.map(lambda *parts: jnp.concatenate(parts), *pairs), **options)
