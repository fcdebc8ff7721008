"""CrossQ (Bhatt et al., 2024)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from canter import nn
from canter.algorithms import EntropyState, MaximumEntropy
from canter.errors import CanterError
from canter.lazy import jax
from canter.settings import Count, Fraction, Whole


@dataclass(frozen=True, kw_only=True)
class CrossQ(MaximumEntropy):
    """CrossQ: SAC with batch renormalisation in place of target networks."""

    layer_norm: bool = False
    hidden: tuple[Count, ...] = (256, 256)
    actor_every: Count = 3
    """Critic updates for each update of the actor and the temperature."""
    momentum: Fraction = 0.99
    """The part of the running statistics that is kept at each update."""
    renorm_after: Whole = 100_000
    """Updates of plain batch normalisation, before it is corrected by the running statistics."""
    adam_beta1: Fraction = 0.5
    """The momentum of adam or adamw."""

    search_space: ClassVar[dict[str, Any]] = {"actor_every": [1, 2, 3]}
    paper_settings: ClassVar[dict[str, Any]] = {
        "hidden": (2048, 2048),
        "actor_hidden": (256, 256),
        "batch_size": 256,
        "temperature": 1.0,
        "log_std_bounds": (-20.0, 2.0),
        "buffer_size": 1_000_000,
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if not any(
            self.optimizer_of(role)["rule"] in ("adam", "adamw") for role in ("actor", "critic")
        ):
            self.refuse_unused("adam_beta1", because="without adam or adamw")
        if self.batch_size == 1 or 1 in (self.momentum, self.adam_beta1):
            raise CanterError(
                "CrossQ needs a batch_size above 1, and momentum and adam_beta1 below 1."
            )

    def optimizer_of(self, role: str) -> dict[str, Any]:
        return super().optimizer_of(role) | {"adam_beta1": self.adam_beta1}

    def init(self, build: nn.Builder) -> EntropyState:
        bounds = self.log_std_bounds
        actor = build.model("actor", nn.SquashedPolicy, log_std_bounds=bounds, batch_norm=True)
        critic = build.model("critic", nn.Critics, count=2, batch_norm=True)
        moments = build.moments(actor), build.moments(critic)
        return EntropyState(actor, critic, self.first_temperature(build), *moments)

    def policy(self, state: EntropyState, view: nn.View) -> nn.SquashedGaussian:
        return state.actor.net(view, renorm=nn.Renorm(state.actor_moments))

    def policy_in_training(
        self, state: EntropyState, actor: nn.Network, batch: nn.Batch, clock: nn.Clock
    ) -> tuple[nn.SquashedGaussian, list[jax.Array]]:
        renorm = nn.Renorm(state.actor_moments, batch.weight, clock.updates >= self.renorm_after)
        return actor(batch.now, renorm=renorm), renorm.updated(self.momentum)

    def update(
        self, state: EntropyState, batch: nn.Batch, key: jax.Array, clock: nn.Clock
    ) -> nn.Update[EntropyState]:
        target_key, actor_key = jax.random.split(key)
        alpha = self.alpha(state, batch.now)
        next_action, next_log_prob = self.policy(state, batch.next).sample(target_key)

        def critic_loss(critic: nn.Network) -> tuple[jax.Array, Any]:
            corrects = clock.updates >= self.renorm_after
            q, next_q, moments = nn.now_and_next(
                critic, batch, next_action, state.critic_moments, self.momentum, corrects
            )
            next_value = jax.lax.stop_gradient(next_q).min(0) - alpha * next_log_prob
            errors = batch.reward + batch.discount * next_value - q  # [2, batch]
            return batch.mean(0.5 * errors**2), (abs(errors).mean(0), moments)

        critic, (errors, moments) = state.critic.minimize(critic_loss, clock)
        state = state._replace(critic=critic, critic_moments=moments)
        state = self.improve(state, batch, actor_key, clock, lambda a: self.q(state, batch.now, a))
        return nn.Update(state, errors, self.metrics(state, batch, next_log_prob))

    def q(self, state: EntropyState, view: nn.View, action: jax.Array | None) -> jax.Array:
        action = self.greedy(state, view) if action is None else action
        return state.critic.net(view, action, renorm=nn.Renorm(state.critic_moments)).min(0)
