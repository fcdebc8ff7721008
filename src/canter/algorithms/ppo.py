"""Proximal Policy Optimisation (Schulman et al., 2017)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from canter import nn
from canter.algorithms import PolicyGradient, PolicyState, Rollouts, by_input
from canter.lazy import jax, jnp
from canter.settings import Count, Fraction, Positive


@dataclass(frozen=True, kw_only=True)
class PPO(PolicyGradient, Rollouts):
    """Proximal Policy Optimisation: any action space, and the first choice for a cheap env."""

    lr: Positive = by_input(1e-3, images=5e-4)
    lr_decay: Fraction = 1.0
    initial_std: Positive = 0.6
    epochs: Count = by_input(10, images=3)
    """Passes over each rollout."""
    batch_size: Count = by_input(256, images=64)
    """The most steps in each gradient step."""
    gae_lambda: Fraction = 0.95
    """How far advantages look ahead: 0 is one step, 1 the whole rollout."""
    clip: Positive = 0.2
    """How far an action's probability ratio may move from 1 and still be rewarded."""
    normalize_advantage: bool = True
    """Standardise the advantages of each minibatch."""

    search_space: ClassVar[dict[str, Any]] = {
        "rollout": [32, 128, 256, 512],
        "batch_size": [64, 256, 512],
        "epochs": [4, 10, 20],
        "gae_lambda": (0.8, 1.0),
        "clip": (0.1, 0.4),
    }
    paper_settings: ClassVar[dict[str, Any]] = {
        "lr": by_input(3e-4, images=2.5e-4),
        "lr_decay": by_input(0.0, images=1.0),
        "rollout": by_input(2048, images=128),
        "batch_size": by_input(64, images=256),
        "hidden": by_input((64, 64), images=()),
        "epochs": by_input(10, images=3),
        "entropy_bonus": by_input(0.0, images=0.01),
        "clip": by_input(0.2, images=0.1),
        "initial_std": 1.0,
    }

    def passes(self, steps: int) -> tuple[int, int]:
        return self.epochs, self.batch_size

    def targets(self, state: PolicyState, rollout: nn.Batch) -> dict[str, jax.Array]:
        return nn.rollout_targets(rollout, lambda view: self.value(state, view), self.gae_lambda)

    def update(
        self, state: PolicyState, batch: nn.Batch, key: jax.Array, clock: nn.Clock
    ) -> nn.Update[PolicyState]:
        advantage = batch.extras["advantage"]
        if self.normalize_advantage:
            advantage = batch.standardize(advantage)

        def objective(log_prob: jax.Array) -> jax.Array:
            ratio = jnp.exp(log_prob - batch.extras["log_prob"])
            clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
            return jnp.minimum(ratio * advantage, clipped * advantage)

        return self.improve(state, batch, clock, objective)
