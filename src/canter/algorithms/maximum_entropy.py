"""What SAC, TQC and CrossQ share."""

from __future__ import annotations  # or the NamedTuple imports JAX

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from canter import nn
from canter.algorithms.base import ActorCritic, Job
from canter.algorithms.off_policy import OffPolicy
from canter.errors import CanterError
from canter.lazy import jax, jnp
from canter.settings import Auto, Count, NonNegative


class EntropyState(NamedTuple):
    actor: nn.Model
    critic: nn.Model
    log_temperature: nn.Model | None
    # The running statistics of a network with batch normalisation.
    actor_moments: list[jax.Array] | None = None
    critic_moments: list[jax.Array] | None = None


@dataclass(frozen=True, kw_only=True)
class MaximumEntropy(ActorCritic, OffPolicy):
    """A squashed Gaussian actor that maximises value plus entropy, at a learned temperature."""

    n_step: Count = 1  # longer sums leave out the entropy of the steps between
    temperature: NonNegative = 0.1
    """Weight of the entropy; its first value if it is learned."""
    learn_temperature: bool = True
    """Adjust the temperature until the policy has the target entropy."""
    target_entropy: float | Auto = "auto"
    """auto: minus the number of action dimensions. A task with fewer dimensions gets its share."""
    log_std_bounds: tuple[float, float] = (-10.0, 2.0)
    """Bounds of the log of the policy's deviation."""
    actor_every: Count = 2
    """Critic updates for each update of the actor and the temperature."""

    actions = "bounded box"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.log_std_bounds[0] >= self.log_std_bounds[1]:
            raise CanterError("log_std_bounds must be a low bound and then a higher one.")
        if not self.learn_temperature:
            self.refuse_unused("target_entropy", because="with learn_temperature=False")
        elif self.temperature == 0:
            raise CanterError("A temperature of 0 cannot be learned. Set learn_temperature=False.")

    def automatic(self, job: Job) -> dict[str, Any]:
        entropy = {"target_entropy": -job.spaces.action.size} if self.learn_temperature else {}
        return super().automatic(job) | entropy

    def first_temperature(self, build: nn.Builder) -> nn.Model | None:
        if not self.learn_temperature:
            return None
        return build.parameter(math.log(self.temperature), self.lr)

    def policy(self, state: EntropyState, view: nn.View) -> nn.SquashedGaussian:
        return state.actor.net(view)

    def greedy(self, state: EntropyState, view: nn.View) -> jax.Array:
        return self.policy(state, view).mode()

    def act(
        self, state: EntropyState, view: nn.View, key: jax.Array, clock: nn.Clock, noise: jax.Array
    ) -> nn.Choice:
        return nn.Choice(self.policy(state, view).sample(key)[0])

    def log_prob(self, state: EntropyState, view: nn.View, action: jax.Array) -> jax.Array:
        return self.policy(state, view).log_prob(action)

    def alpha(self, state: EntropyState, view: nn.View) -> jax.Array:
        """The temperature of each step's task."""
        learned = state.log_temperature
        return (
            jnp.float32(self.temperature) if learned is None else jnp.exp(view.of_task(learned.net))
        )

    def improve(
        self,
        state: EntropyState,
        batch: nn.Batch,
        key: jax.Array,
        clock: nn.Clock,
        value: Callable[[jax.Array], jax.Array],
    ) -> EntropyState:
        """In their turn, step the actor up `value(action)` and entropy, and the temperature."""
        alpha, now = self.alpha(state, batch.now), batch.now

        def actor_loss(actor: nn.Network) -> tuple[jax.Array, Any]:
            policy, moments = self.policy_in_training(state, actor, batch, clock)
            action, log_prob = policy.sample(key)
            return batch.mean(alpha * log_prob - value(action)), (log_prob, moments)

        def step(parts: tuple[Any, ...]) -> tuple[Any, ...]:
            actor, learned, _ = parts
            actor, (log_prob, moments) = actor.minimize(actor_loss, clock)
            if learned is not None:
                excess = -log_prob - float(self.target_entropy) * now.used_share()
                learned, _ = learned.minimize(
                    lambda x: (batch.mean(now.of_task(x) * excess), None), clock
                )
            return actor, learned, moments

        parts = state.actor, state.log_temperature, state.actor_moments
        actor, learned, moments = clock.every(self.actor_every, step, parts)
        return state._replace(actor=actor, log_temperature=learned, actor_moments=moments)

    def policy_in_training(
        self, state: EntropyState, actor: nn.Network, batch: nn.Batch, clock: nn.Clock
    ) -> tuple[nn.SquashedGaussian, list[jax.Array] | None]:
        """The policy of `actor` on the batch, and the actor's next running statistics."""
        return actor(batch.now), None

    def metrics(self, state: EntropyState, batch: nn.Batch, log_prob: jax.Array) -> dict[str, Any]:
        return {
            "critic_loss": state.critic.loss,
            "actor_loss": state.actor.loss,
            "ent_coef": self.alpha(state, batch.now).mean(),
            "entropy": -batch.average(log_prob),
        }
