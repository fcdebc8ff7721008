"""Twin Delayed DDPG (Fujimoto et al., 2018)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from canter import nn
from canter.algorithms import Deterministic, DeterministicState, Job
from canter.lazy import jax, jnp
from canter.settings import Auto, Count, NonNegative

_LONG_RUN = 500_000  # steps


@dataclass(frozen=True, kw_only=True)
class TD3(Deterministic):
    """Twin Delayed DDPG: two critics, a smoothed target and a delayed actor."""

    smoothing_std: NonNegative = 0.2
    """Deviation of the noise on the target's action."""
    smoothing_clip: NonNegative = 0.5
    """Bound of that noise."""
    actor_every: Count = 2
    """Critic updates for each update of the actor and the targets."""
    n_step: Count | Auto = "auto"
    """Rewards summed before bootstrapping. auto: 3, and 1 with hindsight or in long runs."""

    critics = 2
    usual_n_step = "auto"
    paper_settings: ClassVar[dict[str, Any]] = {
        "hidden": (400, 300),
        "batch_size": 100,
        "lr": 1e-3,
        "tau": 0.005,
        "noise_std": 0.1,
        "noise_decay": 0.0,
        "n_step": 1,
        "buffer_size": 1_000_000,
        "warmup": 1_000,
    }

    def automatic(self, job: Job) -> dict[str, Any]:
        # A sum learns sooner, but its later actions are an older policy's, which caps the score.
        is_capped = job.steps >= _LONG_RUN and self.is_plain(job.spaces)
        return super().automatic(job) | {"n_step": 1 if is_capped else 3}

    def update(
        self, state: DeterministicState, batch: nn.Batch, key: jax.Array, clock: nn.Clock
    ) -> nn.Update[DeterministicState]:
        noise = self.smoothing_std * nn.normal(key, batch.action.shape)
        noise = jnp.clip(noise, -self.smoothing_clip, self.smoothing_clip)
        next_action = jnp.clip(state.actor.target(batch.next) + noise, -1, 1)
        next_value = state.critic.target(batch.next, next_action).min(0)
        critic, errors = self.fit_critic(state.critic, batch, next_value, clock)
        state = clock.every(
            self.actor_every, lambda x: self.improve(x, batch, clock), state._replace(critic=critic)
        )
        metrics = {"critic_loss": critic.loss, "actor_loss": state.actor.loss}
        return nn.Update(state, errors, metrics)
