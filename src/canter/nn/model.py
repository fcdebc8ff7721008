"""A network bundled with its optimiser and its target copy."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from canter.nn.exchange import Clock
from canter.nn.layers import Network
from canter.nn.optimizers import Optimizer

_LARGE = 10_000  # weights in an array


class Layout:
    """A network's weights as a few blocks: each large array by itself, and the rest in one vector.

    The optimiser and the target then run a few long loops rather than several for each layer, and
    a compiled call passes a few arrays rather than dozens. Copying a large array out of a shared
    vector would cost more than that saves.
    """

    def __init__(self, network: Any) -> None:
        weights, self._rest = eqx.partition(network, eqx.is_inexact_array)
        named, self._structure = jax.tree.flatten_with_path(weights)
        self.names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in named]
        self._shapes: list[tuple[int, ...]] = [leaf.shape for _, leaf in named]

    def split(self, blocks: Sequence[Any]) -> list[Any]:
        """The network's own arrays."""
        large, start, arrays = iter(blocks), 0, []
        for shape in self._shapes:
            size = math.prod(shape)
            if size >= _LARGE:
                arrays.append(next(large))
            else:
                arrays.append(blocks[-1][start : start + size].reshape(shape))
                start += size
        return arrays

    @staticmethod
    def join(arrays: Sequence[Any], concatenate: Callable[..., Any] = jnp.concatenate) -> list[Any]:
        """The inverse of `split`."""
        small = [array.ravel() for array in arrays if array.size < _LARGE]
        large = [array for array in arrays if array.size >= _LARGE]
        return [*large, concatenate(small)] if small else large

    def network(self, arrays: Sequence[Array]) -> Any:
        return eqx.combine(jax.tree.unflatten(self._structure, arrays), self._rest)


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["weights", "target_weights", "optimizer_state", "loss"],
    meta_fields=["layout", "optimizer"],
)
@dataclass(frozen=True)
class Model:
    """Immutable: `minimize` and `track` return a new model."""

    weights: list[Array]  # the layout's blocks
    target_weights: list[Array] | None
    optimizer_state: Any
    loss: Array | None  # at the latest `minimize`
    layout: Layout
    optimizer: Optimizer | None

    @property  # not cached: one first built in a branch of `Clock.every` is valid only there
    def net(self) -> Any:
        """The network, to be called. Gradients pass through it to its inputs only.

        It does not encode pictures again: a view already holds their features.
        """
        network = self.layout.network(self.layout.split(self.weights))
        if isinstance(network, Network):
            return Network(replace(network.encoder, vision=None), network.head)
        return network

    @property
    def vision(self) -> Any:
        """The agent's encoder of pictures, if this model is the one that has it."""
        network = self.layout.network(self.layout.split(self.weights))
        return network.encoder.vision if isinstance(network, Network) else None

    @property
    def target(self) -> Any:
        """The target copy of the network."""
        assert self.target_weights is not None
        return self.layout.network(self.layout.split(self.target_weights))

    def minimize(self, loss: Callable[[Any], tuple[Array, Any]], clock: Clock) -> tuple[Model, Any]:
        """One gradient step on `loss(network) -> (loss, other)`. Returns the model and `other`."""

        def losses(network: Any) -> tuple[list[Array], Any]:
            value, other = loss(network)
            return [value], other

        [model], other = minimize_together([self], losses, clock)
        return model, other

    def track(self, tau: float | Array) -> Model:
        """Move the target a fraction `tau` of the way to the network."""
        assert self.target_weights is not None
        pairs = zip(self.target_weights, self.weights, strict=True)
        return replace(self, target_weights=[(1 - tau) * old + tau * new for old, new in pairs])


def minimize_together(
    models: Sequence[Model], losses: Callable[..., tuple[Sequence[Array], Any]], clock: Clock
) -> tuple[list[Model], Any]:
    """One gradient step on the sum of `losses(*networks) -> (a loss for each model, other)`."""

    def total(arrays: list[list[Array]]) -> tuple[Array, Any]:
        each, other = losses(
            *(x.layout.network(own) for x, own in zip(models, arrays, strict=True))
        )
        return functools.reduce(jnp.add, each), (each, other)

    arrays = [model.layout.split(model.weights) for model in models]
    gradients, (each, other) = jax.grad(total, has_aux=True)(arrays)
    stepped = []
    for model, gradient, loss in zip(models, gradients, each, strict=True):
        assert model.optimizer is not None
        layout = model.layout
        weights, state = model.optimizer.step(
            layout.join(gradient), model.optimizer_state, model.weights, layout, clock.progress
        )
        stepped.append(replace(model, weights=weights, optimizer_state=state, loss=loss))
    return stepped, other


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
