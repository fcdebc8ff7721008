"""Truncated Quantile Critics (Kuznetsov et al., 2020)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from canter import nn
from canter.algorithms import EntropyState, MaximumEntropy
from canter.errors import CanterError
from canter.lazy import jax
from canter.settings import Count, Rate, Whole


@dataclass(frozen=True, kw_only=True)
class TQC(MaximumEntropy):
    """Truncated Quantile Critics: SAC whose critics learn quantiles, and drop the highest."""

    tau: Rate = 0.01
    """The part of the way that the target critics move at each update."""
    critics: Count = 2
    """Independent critics."""
    quantiles: Count = 25
    """Quantiles of the return that each critic estimates."""
    dropped: Whole = 2
    """The highest quantiles left out of the target, for each critic. More is more cautious."""

    search_space: ClassVar[dict[str, Any]] = {"tau": (0.002, 0.05), "dropped": [0, 1, 2, 5]}
    paper_settings: ClassVar[dict[str, Any]] = {
        "critics": 5,
        "hidden": (512, 512, 512),
        "actor_hidden": (256, 256),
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
        if self.dropped >= self.quantiles:
            raise CanterError(
                f"dropped={self.dropped} leaves no quantile of {self.quantiles}. Lower it."
            )

    def init(self, build: nn.Builder) -> EntropyState:
        return EntropyState(
            build.model("actor", nn.SquashedPolicy, log_std_bounds=self.log_std_bounds),
            build.model(
                "critic", nn.Critics, count=self.critics, quantiles=self.quantiles, target=True
            ),
            self.first_temperature(build),
        )

    def update(
        self, state: EntropyState, batch: nn.Batch, key: jax.Array, clock: nn.Clock
    ) -> nn.Update[EntropyState]:
        target_key, actor_key = jax.random.split(key)
        alpha = self.alpha(state, batch.now)
        next_action, next_log_prob = self.policy(state, batch.next).sample(target_key)
        atoms = state.critic.target(batch.next, next_action).reshape(-1, len(batch.reward))
        shares = nn.lowest_share(atoms, self.critics * (self.quantiles - self.dropped))
        targets = batch.reward + batch.discount * (atoms - alpha * next_log_prob)

        def critic_loss(critic: nn.Network) -> tuple[jax.Array, jax.Array]:
            quantiles = critic(batch.now, batch.action)  # [critics, quantiles, batch]
            errors = (shares * targets).sum(0) - quantiles.mean(1)
            losses = nn.quantile_huber(quantiles, targets, shares)
            return batch.mean(losses.mean(0)), abs(errors).mean(0)

        critic, errors = state.critic.minimize(critic_loss, clock)
        state = state._replace(critic=critic)
        state = self.improve(state, batch, actor_key, clock, lambda a: self.q(state, batch.now, a))
        state = state._replace(critic=critic.track(self.tau))
        return nn.Update(state, errors, self.metrics(state, batch, next_log_prob))

    def q(self, state: EntropyState, view: nn.View, action: jax.Array | None) -> jax.Array:
        action = self.greedy(state, view) if action is None else action
        return state.critic.net(view, action).mean((0, 1))
