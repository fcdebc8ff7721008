"""Parallelised Q-Network (Gallici et al., 2025)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from canter import nn
from canter.algorithms import Activation, EpsilonGreedy, Rollouts, ValueState, by_input
from canter.lazy import jax
from canter.settings import Auto, Count, Fraction, Positive


@dataclass(frozen=True, kw_only=True)
class PQN(EpsilonGreedy, Rollouts):
    """Parallelised Q-Network: Q(lambda) on fresh steps of many envs, with no replay or target."""

    lr: Positive = by_input(1e-3, images=5e-4)
    lr_decay: Fraction = 1.0
    max_grad_norm: Positive | None = 10.0
    hidden: tuple[Count, ...] = by_input((128, 128), images=())
    activation: Activation = "relu"
    layer_norm: bool = True
    rollout: Count | Auto = 32
    """Steps for each env between updates."""
    epochs: Count = by_input(4, images=2)
    """Passes over each rollout."""
    batch_size: Count = by_input(128, images=64)
    """The most steps in each gradient step."""
    q_lambda: Fraction = by_input(0.9, images=0.65)
    """How far returns look ahead: 0 is one step, 1 the whole rollout."""

    actions = "discrete"
    search_space: ClassVar[dict[str, Any]] = {
        "q_lambda": (0.5, 0.95),
        "epsilon_fraction": (0.05, 0.5),
        "epochs": [2, 4, 8],
    }
    paper_settings: ClassVar[dict[str, Any]] = {
        "optimizer": "radam",
        "lr": 2.5e-4,
        "layer_norm": True,
        "hidden": by_input((256, 256), images=()),
        "epochs": 2,
        "batch_size": 128,
        "q_lambda": 0.65,
        "epsilon_end": 0.001,
        "epsilon_fraction": 0.1,
    }

    def default_envs(self) -> int:
        return 16

    def passes(self, steps: int) -> tuple[int, int]:
        return self.epochs, self.batch_size

    def init(self, build: nn.Builder) -> ValueState:
        return ValueState(build.model("critic", nn.ActionValues, dueling=False))

    def targets(self, state: ValueState, rollout: nn.Batch) -> dict[str, jax.Array]:
        return {
            "return": nn.lambda_returns(rollout, self.value(state, rollout.next), self.q_lambda)
        }

    def update(
        self, state: ValueState, batch: nn.Batch, key: jax.Array, clock: nn.Clock
    ) -> nn.Update[ValueState]:
        def loss(critic: nn.Network) -> tuple[jax.Array, jax.Array]:
            errors = batch.extras["return"] - nn.take(critic(batch.now), batch.action)
            return batch.mean(0.5 * errors**2), abs(errors)

        critic, errors = state.critic.minimize(loss, clock)
        return nn.Update(ValueState(critic), errors, self.metrics(critic, clock))
