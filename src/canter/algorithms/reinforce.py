"""REINFORCE (Williams, 1992)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from canter import nn
from canter.algorithms import Episodic, PolicyGradient, PolicyState, by_input
from canter.lazy import jax
from canter.settings import Fraction, Positive


@dataclass(frozen=True, kw_only=True)
class REINFORCE(PolicyGradient, Episodic):
    """REINFORCE: makes each action likelier in proportion to the return that followed it."""

    lr: Positive = by_input(3e-3, images=1e-3)
    lr_decay: Fraction = 1.0
    baseline: bool = True
    """Subtract a learned state value from the return. It also values a truncated episode's end."""
    normalize_advantage: bool = True
    """Standardise the weights of each gradient step's actions."""

    search_space: ClassVar[dict[str, Any]] = {"episodes": [1, 4, 16]}
    paper_settings: ClassVar[dict[str, Any]] = {
        "lr": 1e-3,
        "episodes": 1,
        "baseline": False,
        "normalize_advantage": False,
        "max_grad_norm": None,
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.baseline:
            unused = "critic_lr", "critic_optimizer", "layer_norm", "actor_hidden", "value_weight"
            self.refuse_unused(*unused, because="with baseline=False")

    def init(self, build: nn.Builder) -> PolicyState:
        state = super().init(build)
        return state if self.baseline else state._replace(critic=None)

    def targets(self, state: PolicyState, rollout: nn.Batch) -> dict[str, jax.Array]:
        if not self.baseline:
            return {"return": rollout.reward, "advantage": rollout.reward}
        returns = rollout.reward + rollout.discount * self.value(state, rollout.next)
        return {"return": returns, "advantage": returns - self.value(state, rollout.now)}

    def update(
        self, state: PolicyState, batch: nn.Batch, key: jax.Array, clock: nn.Clock
    ) -> nn.Update[PolicyState]:
        advantage = batch.extras["advantage"]
        if self.normalize_advantage:
            advantage = batch.standardize(advantage)
        return self.improve(state, batch, clock, lambda log_prob: log_prob * advantage)
