"""A network bundled with its optimiser and its target copy."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from canter.nn.exchange import Clock
from canter.nn.optimizers import Optimizer


class Layout:
    """Where each of a network's weights lies in one flat vector.

    With one vector, the optimiser and the target are a few long loops rather than several for each
    layer, and a compiled call passes a few arrays rather than dozens.
    """

    def __init__(self, network: Any) -> None:
        weights, self._rest = eqx.partition(network, eqx.is_inexact_array)
        named, self._structure = jax.tree.flatten_with_path(weights)
        self.names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in named]
        self.shapes: list[tuple[int, ...]] = [leaf.shape for _, leaf in named]
        self._edges = list(itertools.accumulate(map(math.prod, self.shapes), initial=0))

    def split(self, flat: Any) -> list[Any]:
        spans = zip(itertools.pairwise(self._edges), self.shapes, strict=True)
        return [flat[start:end].reshape(shape) for (start, end), shape in spans]

    def network(self, weights: Sequence[Array]) -> Any:
        return eqx.combine(jax.tree.unflatten(self._structure, weights), self._rest)

    @staticmethod
    def join(weights: Sequence[Array]) -> Array:
        return jnp.concatenate([weight.ravel() for weight in weights])

    @staticmethod
    def weights_of(network: Any) -> Any:
        """The flat vector of a newly built network, made on the host to save compiling it."""
        leaves = jax.tree.leaves(eqx.filter(network, eqx.is_inexact_array))
        return np.concatenate([np.asarray(leaf, np.float32).ravel() for leaf in leaves])


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["weights", "target_weights", "optimizer_state", "loss"],
    meta_fields=["layout", "optimizer"],
)
@dataclass(frozen=True)
class Model:
    """Immutable: `minimize` and `track` return a new model."""

    weights: Array
    target_weights: Array | None
    optimizer_state: Any
    loss: Array | None  # at the latest `minimize`
    layout: Layout
    optimizer: Optimizer | None

    @functools.cached_property
    def net(self) -> Any:
        """The network, to be called. Gradients pass through it to its inputs only."""
        return self.layout.network(self.layout.split(self.weights))

    @functools.cached_property
    def target(self) -> Any:
        """The target copy of the network."""
        return self.layout.network(self.layout.split(self.target_weights))

    def minimize(
        self, loss: Callable[[Any], tuple[Array, Any]], clock: Clock
    ) -> tuple["Model", Any]:
        """One gradient step on `loss(network) -> (loss, other)`. Returns the model and `other`."""
        assert self.optimizer is not None
        layout = self.layout
        differentiate = jax.value_and_grad(lambda x: loss(layout.network(x)), has_aux=True)
        (value, other), gradients = differentiate(layout.split(self.weights))
        change, state = self.optimizer.step(
            layout.join(gradients), self.optimizer_state, self.weights, layout, clock.progress
        )
        return replace(
            self, weights=self.weights + change, optimizer_state=state, loss=value
        ), other

    def track(self, tau: float | Array) -> "Model":
        """Move the target a fraction `tau` of the way to the network."""
        assert self.target_weights is not None
        return replace(self, target_weights=(1 - tau) * self.target_weights + tau * self.weights)


def is_model(node: Any) -> bool:
    return isinstance(node, Model)


def without_training(state: Any) -> Any:
    """An algorithm's state less its targets and optimisers: what an agent keeps."""

    def strip(node: Any) -> Any:
        return Model(node.weights, None, None, None, node.layout, None) if is_model(node) else node

    return jax.tree.map(strip, state, is_leaf=is_model)


def ready_to_train(state: Any) -> Any:
    """A new state with each model's optimiser started."""

    def start(node: Any) -> Any:
        if not is_model(node):
            return node
        started = node.optimizer.init(node.weights, node.layout)
        return replace(node, optimizer_state=started, loss=jnp.zeros((), jnp.float32))

    return jax.tree.map(start, state, is_leaf=is_model)
