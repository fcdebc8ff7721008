"""Deep Deterministic Policy Gradient (Lillicrap et al., 2016)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from canter import nn
from canter.algorithms import Deterministic, DeterministicState
from canter.lazy import jax


@dataclass(frozen=True, kw_only=True)
class DDPG(Deterministic):
    """Deep Deterministic Policy Gradient: one critic, and an actor that climbs it."""

    critics = 1
    paper_settings: ClassVar[dict[str, Any]] = {
        "hidden": (400, 300),
        "batch_size": 64,
        "lr": 1e-3,
        "actor_lr": 1e-4,
        "tau": 0.001,
        "noise": "ou",
        "noise_std": 0.2,
        "noise_decay": 0.0,
        "n_step": 1,
        "buffer_size": 1_000_000,
        "warmup": 100,
    }

    def update(
        self, state: DeterministicState, batch: nn.Batch, key: jax.Array, clock: nn.Clock
    ) -> nn.Update[DeterministicState]:
        next_value = state.critic.target(batch.next, state.actor.target(batch.next))[0]
        critic, errors = self.fit_critic(state.critic, batch, next_value, clock)
        state = self.improve(state._replace(critic=critic), batch, clock)
        metrics = {"critic_loss": critic.loss, "actor_loss": state.actor.loss}
        return nn.Update(state, errors, metrics)
