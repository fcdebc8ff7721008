"""Deep Q-Network (Mnih et al., 2015), with double Q-learning and the dueling head."""

from dataclasses import dataclass
from typing import Any, ClassVar

from canter import nn
from canter.algorithms import EpsilonGreedy, OffPolicy, ValueState, by_input
from canter.lazy import jax, jnp
from canter.settings import Count, Fraction, Positive, Rate


@dataclass(frozen=True, kw_only=True)
class DQN(EpsilonGreedy, OffPolicy):
    """Deep Q-Network: learns each Discrete action's value, and takes the best."""

    lr: Positive = by_input(1e-3, images=5e-4)
    lr_decay: Fraction = 1.0
    max_grad_norm: Positive | None = 10.0
    hidden: tuple[Count, ...] = by_input((128, 128), images=())
    batch_size: Count = by_input(128, images=32)
    train_every: Count = by_input(4, images=8)
    double: bool = True
    """Choose the next action with the network, and value it with the target."""
    dueling: bool = True
    """Build Q from a state value and each action's advantage."""
    target_every: Count = by_input(200, images=2000)
    """Environment steps between moves of the target."""
    tau: Rate = 1.0
    """The part of the way that the target moves: 1 is a hard copy."""
    huber_delta: Positive = 1.0
    """The error beyond which the loss grows linearly."""

    actions = "discrete"
    search_space: ClassVar[dict[str, Any]] = {
        "target_every": (50, 5000),
        "epsilon_fraction": (0.05, 0.5),
        "train_every": [1, 4, 8],
    }
    paper_settings: ClassVar[dict[str, Any]] = {
        "hidden": by_input((64, 64), images=()),
        "batch_size": 32,
        "lr": 1e-4,
        "double": False,
        "dueling": False,
        "epsilon_end": 0.05,
        "epsilon_fraction": 0.1,
        "target_every": 10_000,
        "train_every": 4,
        "n_step": 1,
        "buffer_size": 1_000_000,
        "warmup": 100,
    }

    def init(self, build: nn.Builder) -> ValueState:
        return ValueState(build.model("critic", nn.ActionValues, dueling=self.dueling, target=True))

    def update(
        self, state: ValueState, batch: nn.Batch, key: jax.Array, clock: nn.Clock
    ) -> nn.Update[ValueState]:
        next_q = state.critic.target(batch.next)
        if self.double:
            next_value = nn.take(next_q, self.greedy(state, batch.next))
        else:
            next_value = next_q.max(-1)
        target = batch.reward + batch.discount * next_value

        def loss(critic: nn.Network) -> tuple[jax.Array, jax.Array]:
            errors = target - nn.take(critic(batch.now), batch.action)
            return batch.mean(nn.huber(errors, self.huber_delta)), abs(errors)

        critic, errors = state.critic.minimize(loss, clock)
        critic = critic.track(jnp.where(clock.passed(self.target_every), self.tau, 0.0))
        return nn.Update(ValueState(critic), errors, self.metrics(critic, clock))
