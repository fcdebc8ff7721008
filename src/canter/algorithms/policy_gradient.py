"""What PPO, A2C and REINFORCE share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from canter import nn
from canter.algorithms.base import ActorCritic, Job
from canter.algorithms.on_policy import OnPolicy
from canter.lazy import jax, jnp
from canter.settings import NonNegative, Positive


class PolicyState(NamedTuple):
    actor: nn.Model
    critic: nn.Model | None


@dataclass(frozen=True, kw_only=True)
class PolicyGradient(ActorCritic, OnPolicy):
    """A stochastic policy and a state value, with the two steps that train them."""

    entropy_bonus: NonNegative = 0.0
    """Weight of the policy's entropy in its objective."""
    initial_std: Positive = 1.0
    """A Box action's first deviation, in halves of its range."""

    def resolve(self, job: Job) -> Self:
        if not job.spaces.action.is_box:
            self.refuse_unused("initial_std", because="on actions that are not a Box")
        return super().resolve(job)

    def init(self, build: nn.Builder) -> PolicyState:
        return PolicyState(
            actor=build.model("actor", nn.StochasticPolicy, std=self.initial_std),
            critic=build.model("critic", nn.StateValue),
        )

    def greedy(self, state: PolicyState, view: nn.View) -> jax.Array:
        return state.actor.net(view).mode()

    def act(
        self, state: PolicyState, view: nn.View, key: jax.Array, clock: nn.Clock, noise: jax.Array
    ) -> nn.Choice:
        action, log_prob = state.actor.net(view).sample(key)
        return nn.Choice(action, {"unclipped": action, "log_prob": log_prob})

    def value(self, state: PolicyState, view: nn.View) -> jax.Array:
        return super().value(state, view) if state.critic is None else state.critic.net(view)

    def log_prob(self, state: PolicyState, view: nn.View, action: jax.Array) -> jax.Array:
        return state.actor.net(view).log_prob(action)

    def improve(
        self,
        state: PolicyState,
        batch: nn.Batch,
        clock: nn.Clock,
        objective: Callable[[jax.Array], jax.Array],
    ) -> nn.Update[PolicyState]:
        """Step the actor up `objective(log_prob)`, and the critic towards `extras["return"]`."""

        def actor_loss(actor: nn.Network) -> tuple[jax.Array, Any]:
            policy = actor(batch.now)
            log_prob, entropy = policy.log_prob(batch.extras["unclipped"]), policy.entropy()
            gain = objective(log_prob) + self.entropy_bonus * entropy
            return -batch.mean(gain), (log_prob - batch.extras["log_prob"], entropy)

        def critic_loss(critic: nn.Network) -> tuple[jax.Array, jax.Array]:
            errors = batch.extras["return"] - critic(batch.now)
            return batch.mean(errors**2), errors

        actor, (log_ratio, entropy) = state.actor.minimize(actor_loss, clock)
        metrics = {
            "policy_gradient_loss": actor.loss,
            "entropy_loss": -batch.mean(entropy),
            "approx_kl": batch.mean(jnp.expm1(log_ratio) - log_ratio),
        }
        if state.critic is None:
            return nn.Update(PolicyState(actor, None), abs(batch.extras["return"]), metrics)
        critic, errors = state.critic.minimize(critic_loss, clock)
        metrics["value_loss"] = critic.loss
        return nn.Update(PolicyState(actor, critic), abs(errors), metrics)
