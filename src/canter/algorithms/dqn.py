"""Deep Q-Network (Mnih et al., 2015), with double Q-learning and the dueling head."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from canter import nn
from canter.algorithms import OffPolicy
from canter.lazy import jax, jnp
from canter.settings import Count, Fraction, Positive, Rate


class State(NamedTuple):
    critic: nn.Model


@dataclass(frozen=True, kw_only=True)
class DQN(OffPolicy):
    """Deep Q-Network: learns each Discrete action's value, and takes the best."""

    lr_decay: Fraction = 1.0
    max_grad_norm: Positive | None = 10.0
    train_every: Count = 4
    double: bool = True
    """Choose the next action with the network, and value it with the target."""
    dueling: bool = True
    """Build Q from a state value and each action's advantage."""
    epsilon_start: Fraction = 1.0
    """Probability of a random action at the start."""
    epsilon_end: Fraction = 0.02
    """Probability of a random action once it has fallen."""
    epsilon_fraction: Rate = 0.2
    """The part of the run over which it falls, linearly."""
    target_every: Count = 200
    """Environment steps between moves of the target."""
    tau: Rate = 1.0
    """The part of the way that the target moves: 1 is a hard copy."""
    huber_delta: Positive = 1.0
    """The error beyond which the loss grows linearly."""

    actions = "discrete"
    paper_settings: ClassVar[dict[str, Any]] = {
        "hidden": (64, 64),
        "batch_size": 32,
        "lr": 1e-4,
        "double": False,
        "dueling": False,
        "epsilon_end": 0.05,
        "epsilon_fraction": 0.1,
        "target_every": 10_000,
        "train_every": 4,
        "n_step": 1,
        "buffer_size": 1_000_000,
        "warmup": 100,
    }

    def init(self, build: nn.Builder) -> State:
        return State(build.model("critic", nn.ActionValues, dueling=self.dueling, target=True))

    def greedy(self, state: State, view: nn.View) -> jax.Array:
        return state.critic.net(view).argmax(-1, keepdims=True)

    def act(
        self, state: State, view: nn.View, key: jax.Array, clock: nn.Clock, noise: jax.Array
    ) -> nn.Choice:
        return nn.Choice(nn.epsilon_greedy(state.critic.net(view), self.epsilon(clock), key))

    def update(
        self, state: State, batch: nn.Batch, key: jax.Array, clock: nn.Clock
    ) -> nn.Update[State]:
        next_q = state.critic.target(batch.next)
        if self.double:
            next_value = nn.take(next_q, self.greedy(state, batch.next))
        else:
            next_value = next_q.max(-1)
        target = batch.reward + batch.discount * next_value

        def loss(critic: nn.Network) -> tuple[jax.Array, jax.Array]:
            errors = target - nn.take(critic(batch.now), batch.action)
            return batch.mean(nn.huber(errors, self.huber_delta)), abs(errors)

        critic, errors = state.critic.minimize(loss, clock)
        critic = critic.track(jnp.where(clock.passed(self.target_every), self.tau, 0.0))
        metrics = {"loss": critic.loss, "rollout/exploration_rate": self.epsilon(clock)}
        return nn.Update(State(critic), errors, metrics)

    def epsilon(self, clock: nn.Clock) -> jax.Array:
        return clock.linear(self.epsilon_start, self.epsilon_end, self.epsilon_fraction)

    def q(self, state: State, view: nn.View, action: jax.Array | None) -> jax.Array:
        q = state.critic.net(view)
        return q if action is None else nn.take(q, action)

    def value(self, state: State, view: nn.View) -> jax.Array:
        return state.critic.net(view).max(-1)
