"""Optimisers by name, or a user's own."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import optax
from jax import Array

if TYPE_CHECKING:
    from canter.nn.model import Layout

_ADAMW_DECAY = 0.01
_OTHER_RULES: dict[str, Callable[[], Any]] = {
    "rmsprop": lambda: optax.scale_by_rms(decay=0.99, eps=1e-5, eps_in_sqrt=False),
    "adagrad": lambda: optax.scale_by_rss(initial_accumulator_value=0.0, eps=1e-10),
    "radam": optax.scale_by_radam,
    "sgd": optax.identity,
}


class Optimizer:
    """Clipping, weight decay, a rule and the decay of its rate, in that order.

    `rule` is a name, an Optax transformation, or a function from a learning rate to one.
    """

    def __init__(
        self,
        rule: Any,
        lr: float,
        lr_decay: float = 0.0,
        weight_decay: float | None = None,
        max_grad_norm: float | None = None,
        adam_beta1: float = 0.9,
    ) -> None:
        self._lr_decay = lr_decay
        self._max_grad_norm = max_grad_norm
        self._coupled_decay = weight_decay or 0.0
        # Ours treat every weight alike. A user's may work layer by layer, so it gets the layers.
        self._by_layer = not isinstance(rule, str)
        if self._by_layer:
            self._rule = rule(lr) if callable(rule) else rule
        elif rule == "adamw":
            self._coupled_decay = 0.0
            decay = optax.add_decayed_weights(
                _ADAMW_DECAY if weight_decay is None else weight_decay
            )
            self._rule = optax.chain(optax.scale_by_adam(adam_beta1), decay, optax.scale(-lr))
        else:
            scaling = optax.scale_by_adam(adam_beta1) if rule == "adam" else _OTHER_RULES[rule]()
            self._rule = optax.chain(scaling, optax.scale(-lr))

    def init(self, weights: list[Array], layout: Layout) -> Any:
        return self._rule.init(layout.split(weights) if self._by_layer else weights)

    def step(
        self,
        gradients: list[Array],
        state: Any,
        weights: list[Array],
        layout: Layout,
        progress: Array,
    ) -> tuple[list[Array], Any]:
        """The new weights and state. Gradients and weights are the layout's blocks."""
        if self._max_grad_norm is not None:
            norm = jnp.sqrt(sum(jnp.vdot(block, block) for block in gradients))
            shrink = self._max_grad_norm / jnp.maximum(norm, self._max_grad_norm)
            gradients = [shrink * block for block in gradients]
        if self._coupled_decay:
            gradients = optax.tree.add_scale(gradients, self._coupled_decay, weights)
        if self._by_layer:
            changes, state = self._rule.update(
                layout.split(gradients), state, layout.split(weights)
            )
            changes = layout.join(changes)
        else:
            changes, state = self._rule.update(gradients, state, weights)
        rate = 1 - self._lr_decay * progress if self._lr_decay else 1
        return [old + rate * change for old, change in zip(weights, changes, strict=True)], state
