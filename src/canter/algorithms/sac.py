"""Soft Actor-Critic (Haarnoja et al., 2018)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from canter import nn
from canter.algorithms import EntropyState, MaximumEntropy
from canter.lazy import jax
from canter.settings import Rate


@dataclass(frozen=True, kw_only=True)
class SAC(MaximumEntropy):
    """Soft Actor-Critic: maximises return plus entropy. The first choice for Box actions."""

    tau: Rate = 0.01
    """The part of the way that the target critics move at each update."""

    search_space: ClassVar[dict[str, Any]] = {"tau": (0.002, 0.05)}
    paper_settings: ClassVar[dict[str, Any]] = {
        "hidden": (256, 256),
        "batch_size": 256,
        "lr": 3e-4,
        "tau": 0.005,
        "temperature": 1.0,
        "log_std_bounds": (-20.0, 2.0),
        "actor_every": 1,
        "buffer_size": 1_000_000,
    }

    def init(self, build: nn.Builder) -> EntropyState:
        return EntropyState(
            build.model("actor", nn.SquashedPolicy, log_std_bounds=self.log_std_bounds),
            build.model("critic", nn.Critics, count=2, target=True),
            self.first_temperature(build),
        )

    def update(
        self, state: EntropyState, batch: nn.Batch, key: jax.Array, clock: nn.Clock
    ) -> nn.Update[EntropyState]:
        target_key, actor_key = jax.random.split(key)
        alpha = self.alpha(state, batch.now)
        next_action, next_log_prob = self.policy(state, batch.next).sample(target_key)
        next_value = state.critic.target(batch.next, next_action).min(0) - alpha * next_log_prob
        target = batch.reward + batch.discount * next_value

        def critic_loss(critic: nn.Network) -> tuple[jax.Array, jax.Array]:
            errors = target - critic(batch.now, batch.action)  # [2, batch]
            return batch.mean(0.5 * errors**2), abs(errors).mean(0)

        critic, errors = state.critic.minimize(critic_loss, clock)
        state = state._replace(critic=critic)
        state = self.improve(state, batch, actor_key, clock, lambda a: self.q(state, batch.now, a))
        state = state._replace(critic=critic.track(self.tau))
        return nn.Update(state, errors, self.metrics(state, batch, next_log_prob))

    def q(self, state: EntropyState, view: nn.View, action: jax.Array | None) -> jax.Array:
        return state.critic.net(view, self.greedy(state, view) if action is None else action).min(0)
