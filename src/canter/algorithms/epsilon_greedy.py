"""What DQN and PQN share."""

from __future__ import annotations  # or the NamedTuple imports JAX

from dataclasses import dataclass
from typing import Any, NamedTuple

from canter import nn
from canter.by_input import by_input
from canter.lazy import jax
from canter.settings import Fraction, Rate, Settings


class ValueState(NamedTuple):
    critic: nn.Model


@dataclass(frozen=True, kw_only=True)
class EpsilonGreedy(Settings):
    """To mix into an algorithm that takes the Discrete action of the highest value, or any."""

    epsilon_start: Fraction = 1.0
    """Probability of a random action at the start."""
    epsilon_end: Fraction = by_input(0.02, images=0.01)
    """Probability of a random action once it has fallen."""
    epsilon_fraction: Rate = by_input(0.2, images=0.1)
    """The part of the run over which it falls, linearly."""

    def greedy(self, state: ValueState, view: nn.View) -> jax.Array:
        return state.critic.net(view).argmax(-1, keepdims=True)

    def act(
        self, state: ValueState, view: nn.View, key: jax.Array, clock: nn.Clock, noise: jax.Array
    ) -> nn.Choice:
        return nn.Choice(nn.epsilon_greedy(state.critic.net(view), self.epsilon(clock), key))

    def epsilon(self, clock: nn.Clock) -> jax.Array:
        return clock.linear(self.epsilon_start, self.epsilon_end, self.epsilon_fraction)

    def q(self, state: ValueState, view: nn.View, action: jax.Array | None) -> jax.Array:
        q = state.critic.net(view)
        return q if action is None else nn.take(q, action)

    def value(self, state: ValueState, view: nn.View) -> jax.Array:
        return state.critic.net(view).max(-1)

    def metrics(self, critic: nn.Model, clock: nn.Clock) -> dict[str, Any]:
        return {"loss": critic.loss, "rollout/exploration_rate": self.epsilon(clock)}
