"""Heads: from a batch of features to policies and values."""

from __future__ import annotations  # Equinox reads those of a constructor at once

from typing import TYPE_CHECKING

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from canter.nn.distributions import EXCLUDED, Categorical, Gaussian, SquashedGaussian
from canter.nn.exchange import View
from canter.nn.layers import MLP, Linear
from canter.nn.renorm import Renorm

if TYPE_CHECKING:
    from canter.nn.builder import Builder


class DeterministicPolicy(eqx.Module):
    """An action within -1 and 1."""

    body: MLP
    output: Linear

    def __init__(self, build: Builder, features: int) -> None:
        self.body = build.mlp(features)
        self.output = build.linear(self.body.outputs, build.action_size)

    def __call__(self, view: View) -> Array:
        return view.used(jnp.tanh(self.output(self.body(view.values))))


class SquashedPolicy(eqx.Module):
    """A squashed Gaussian whose deviation depends on the observation."""

    body: MLP
    mean: Linear
    log_std: Linear
    log_std_bounds: tuple[float, float] = eqx.field(static=True)

    def __init__(
        self,
        build: Builder,
        features: int,
        log_std_bounds: tuple[float, float],
        batch_norm: bool = False,
    ) -> None:
        self.body = build.mlp(features, batch_norm=batch_norm)
        self.mean = build.linear(self.body.outputs, build.action_size)
        self.log_std = build.linear(self.body.outputs, build.action_size)
        self.log_std_bounds = log_std_bounds

    def __call__(self, view: View, renorm: Renorm | None = None) -> SquashedGaussian:
        hidden = self.body(view.values, renorm=renorm)
        log_std = jnp.clip(self.log_std(hidden), *self.log_std_bounds)
        return SquashedGaussian(Gaussian(self.mean(hidden), log_std, view.action_mask))


class StochasticPolicy(eqx.Module):
    """For a Box, a Gaussian with one learned deviation a dimension; otherwise, categorical."""

    body: MLP
    output: Linear
    log_std: Array | None
    choices: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, build: Builder, features: int, std: float) -> None:
        self.choices = build.action_choices
        self.body = build.mlp(features, orthogonal=True)
        # A small last layer starts the policy alike in every state.
        outputs = build.action_size * max(self.choices, default=1)
        self.output = build.linear(self.body.outputs, outputs, orthogonal_gain=0.01)
        self.log_std = None if self.choices else build.full(build.action_size, np.log(std))

    def __call__(self, view: View) -> Gaussian | Categorical:
        output = self.output(self.body(view.values))
        if self.log_std is not None:
            return Gaussian(output, self.log_std, view.action_mask)
        logits = output.reshape(*output.shape[:-1], len(self.choices), -1)
        mask = view.action_mask
        if len(set(self.choices)) > 1:
            exists = np.arange(max(self.choices)) < np.array(self.choices)[:, None]
            logits = jnp.where(exists, logits, EXCLUDED)
            mask = None if mask is None else mask[..., exists.cumsum() - 1]
        return Categorical(logits, None if mask is None else mask.reshape(logits.shape))


class StateValue(eqx.Module):
    """V: [...]."""

    body: MLP
    output: Linear

    def __init__(self, build: Builder, features: int) -> None:
        self.body = build.mlp(features, critic=True, orthogonal=True)
        self.output = build.linear(self.body.outputs, 1, orthogonal_gain=1.0)

    def __call__(self, view: View) -> Array:
        return self.output(self.body(view.values))[..., 0]


class Critics(eqx.Module):
    """Q of a given action, from each of `count` independent networks: [count, ...].

    With `quantiles`, that many of the return's: [count, quantiles, ...]. The action may have a
    leading axis of candidates. With `only`, only that many of the networks are computed.
    """

    bodies: list[MLP]
    outputs: list[Linear]
    has_quantiles: bool = eqx.field(static=True)

    def __init__(
        self,
        build: Builder,
        features: int,
        count: int,
        quantiles: int | None = None,
        batch_norm: bool = False,
    ) -> None:
        inputs = features + build.action_size
        self.bodies = [build.mlp(inputs, critic=True, batch_norm=batch_norm) for _ in range(count)]
        self.outputs = [build.linear(body.outputs, quantiles or 1) for body in self.bodies]
        self.has_quantiles = quantiles is not None

    def __call__(
        self, view: View, action: Array, only: int | None = None, renorm: Renorm | None = None
    ) -> Array:
        # Separate products: on a CPU, one batched product is up to three times slower.
        pairs = zip(self.bodies[:only], self.outputs, strict=False)
        values = [output(body(view.values, view.used(action), renorm)) for body, output in pairs]
        return jnp.stack(
            [jnp.moveaxis(x, -1, 0) if self.has_quantiles else x[..., 0] for x in values]
        )


class ActionValues(eqx.Module):
    """Q of every discrete action: [..., choices]. A masked action is below all the others."""

    body: MLP
    output: Linear
    value: Linear | None

    def __init__(self, build: Builder, features: int, dueling: bool) -> None:
        self.body = build.mlp(features, critic=True)
        self.output = build.linear(self.body.outputs, build.action_choices[0])
        self.value = build.linear(self.body.outputs, 1) if dueling else None

    def __call__(self, view: View) -> Array:
        hidden = self.body(view.values)
        q = self.output(hidden)
        if self.value is not None:
            q = self.value(hidden) + q - q.mean(-1, keepdims=True)
        return q if view.action_mask is None else jnp.where(view.action_mask, q, EXCLUDED)
