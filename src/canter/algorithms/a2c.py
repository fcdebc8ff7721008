"""Advantage Actor-Critic: the synchronous form of A3C (Mnih et al., 2016)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from canter import nn
from canter.algorithms import PolicyGradient, PolicyState, Rollouts, by_input
from canter.lazy import jax
from canter.settings import Auto, Code, Count, Fraction


@dataclass(frozen=True, kw_only=True)
class A2C(PolicyGradient, Rollouts):
    """Advantage Actor-Critic: one gradient step on each short rollout's n-step returns."""

    optimizer: Code = "rmsprop"
    lr_decay: Fraction = 1.0
    rollout: Count | Auto = 16
    """Steps for each env between updates, and so the longest n-step return."""
    gae_lambda: Fraction = 1.0
    """1 gives n-step returns; less gives generalised advantages."""

    search_space: ClassVar[dict[str, Any]] = {"rollout": [5, 16, 64], "gae_lambda": (0.8, 1.0)}
    paper_settings: ClassVar[dict[str, Any]] = {
        "lr": 7e-4,
        "rollout": 5,
        "hidden": by_input((64, 64), images=()),
        "entropy_bonus": by_input(0.0, images=0.01),
    }

    def targets(self, state: PolicyState, rollout: nn.Batch) -> dict[str, jax.Array]:
        return nn.rollout_targets(rollout, lambda view: self.value(state, view), self.gae_lambda)

    def update(
        self, state: PolicyState, batch: nn.Batch, key: jax.Array, clock: nn.Clock
    ) -> nn.Update[PolicyState]:
        advantage = batch.extras["advantage"]
        return self.improve(state, batch, clock, lambda log_prob: log_prob * advantage)
