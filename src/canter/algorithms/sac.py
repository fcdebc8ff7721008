"""Soft Actor-Critic (Haarnoja et al., 2018)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from canter import nn
from canter.algorithms import EntropyState, Job, MaximumEntropy
from canter.errors import CanterError
from canter.lazy import jax
from canter.settings import Auto, Rate, Whole

_LEAST_BATCH = 32  # for steady statistics


@dataclass(frozen=True, kw_only=True)
class SAC(MaximumEntropy):
    """Soft Actor-Critic: maximises return plus entropy. The first choice for Box actions."""

    tau: Rate = 0.01
    """The part of the way that the target critics move at each update."""
    batch_norm: bool | Auto = "auto"
    """Batch normalisation in the critics. auto: in plain runs with several action dimensions."""
    layer_norm: bool | Auto = "auto"  # type: ignore[assignment]  # a flag once resolved
    """Layer normalisation in the critics. auto: where they have no batch normalisation."""
    renorm_after: Whole = 300_000
    """Updates of plain batch normalisation, before it is corrected by the running statistics."""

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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_norm == "auto" and self.layer_norm != "auto":  # the user has chosen the norm
            object.__setattr__(self, "batch_norm", False)
        if self.batch_norm is False:
            self.refuse_unused("renorm_after", because="without batch_norm=True")
        if self.batch_norm is True and self.batch_size == 1:
            raise CanterError("batch_norm needs a batch_size above 1. Raise it, or leave it out.")

    def automatic(self, job: Job) -> dict[str, Any]:
        spaces = job.spaces
        # One action is learned in as few steps without it, and those steps then cost less.
        suits = self.is_plain(spaces) and spaces.action.size > 1 and self.batch_size >= _LEAST_BATCH
        by_batch = suits if self.batch_norm == "auto" else self.batch_norm
        return super().automatic(job) | {"batch_norm": by_batch, "layer_norm": not by_batch}

    def init(self, build: nn.Builder) -> EntropyState:
        actor = build.model("actor", nn.SquashedPolicy, log_std_bounds=self.log_std_bounds)
        critic = build.model("critic", nn.Critics, count=2, target=True, batch_norm=self.batch_norm)
        return EntropyState(
            actor, critic, self.first_temperature(build), critic_moments=build.moments(critic)
        )

    def update(
        self, state: EntropyState, batch: nn.Batch, key: jax.Array, clock: nn.Clock
    ) -> nn.Update[EntropyState]:
        target_key, actor_key = jax.random.split(key)
        alpha, moments = self.alpha(state, batch.now), state.critic_moments
        next_action, next_log_prob = self.policy(state, batch.next).sample(target_key)
        # Left uncorrected, the noise in each batch's statistics makes the score level off.
        corrects = clock.updates >= self.renorm_after

        def now_and_next(critic: nn.Network) -> tuple[jax.Array, jax.Array, Any]:
            return nn.now_and_next(critic, batch, next_action, moments, corrects=corrects)

        _, next_q, _ = now_and_next(state.critic.target)
        target = batch.reward + batch.discount * (next_q.min(0) - alpha * next_log_prob)

        def critic_loss(critic: nn.Network) -> tuple[jax.Array, Any]:
            q, _, new_moments = now_and_next(critic)
            errors = target - q  # [2, batch]
            return batch.mean(0.5 * errors**2), (abs(errors).mean(0), new_moments)

        critic, (errors, moments) = state.critic.minimize(critic_loss, clock)
        state = state._replace(critic=critic, critic_moments=moments)
        state = self.improve(state, batch, actor_key, clock, lambda a: self.q(state, batch.now, a))
        state = state._replace(critic=critic.track(self.tau))
        return nn.Update(state, errors, self.metrics(state, batch, next_log_prob))

    def q(self, state: EntropyState, view: nn.View, action: jax.Array | None) -> jax.Array:
        action = self.greedy(state, view) if action is None else action
        return state.critic.net(view, action, renorm=nn.Renorm(state.critic_moments)).min(0)
