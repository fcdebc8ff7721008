"""What PPO, A2C and REINFORCE share."""

from __future__ import annotations  # or the NamedTuple imports JAX

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from canter import nn
from canter.algorithms.base import ActorCritic, Job
from canter.algorithms.on_policy import OnPolicy
from canter.by_input import by_input
from canter.lazy import jax, jnp
from canter.settings import NonNegative, Positive


class PolicyState(NamedTuple):
    actor: nn.Model
    critic: nn.Model | None


@dataclass(frozen=True, kw_only=True)
class PolicyGradient(ActorCritic, OnPolicy):
    """A stochastic policy and a state value, with the two steps that train them."""

    entropy_bonus: NonNegative = by_input(0.0, images=0.01)
    """Weight of the policy's entropy in its objective."""
    initial_std: Positive = 1.0
    """A Box action's first deviation, in halves of its range."""
    value_weight: Positive = 0.5
    """Weight of the critic's loss beside the actor's, in the encoder of images that they share."""

    seeing = "actor"
    search_space: ClassVar[dict[str, Any]] = {"entropy_bonus": [0.0, 0.001, 0.01, 0.03]}

    def resolve(self, job: Job) -> Self:
        if not job.spaces.action.is_box:
            self.refuse_unused("initial_std", because="on actions that are not a Box")
        if not self.fitted(job.spaces).convolves:
            self.refuse_unused("value_weight", because="without an encoder of images")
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

        def losses(actor: nn.Network, critic: nn.Network | None = None) -> tuple[Any, Any]:
            now = actor.encoder.sharing(batch.now)
            policy = actor(now)
            log_prob, entropy = policy.log_prob(batch.extras["unclipped"]), policy.entropy()
            each = [-batch.mean(objective(log_prob) + self.entropy_bonus * entropy)]
            log_ratio, errors = log_prob - batch.extras["log_prob"], batch.extras["return"]
            metrics = {
                "policy_gradient_loss": each[0],
                "entropy_loss": -batch.mean(entropy),
                "approx_kl": batch.mean(jnp.expm1(log_ratio) - log_ratio),
            }
            if critic is not None:
                errors -= critic(now)
                metrics["value_loss"] = batch.mean(errors**2)
                each.append(metrics["value_loss"] * (self.value_weight if self.convolves else 1))
            return each, (abs(errors), metrics)

        models = [model for model in (state.actor, state.critic) if model is not None]
        (actor, *critic), (errors, metrics) = nn.minimize_together(models, losses, clock)
        return nn.Update(PolicyState(actor, critic[0] if critic else None), errors, metrics)
