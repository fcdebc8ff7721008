"""What DDPG and TD3 share."""

from __future__ import annotations  # or the NamedTuple imports JAX

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from canter import nn
from canter.algorithms.base import ActorCritic
from canter.algorithms.off_policy import OffPolicy
from canter.lazy import jax
from canter.settings import Fraction, NonNegative, Rate


class DeterministicState(NamedTuple):
    actor: nn.Model
    critic: nn.Model


@dataclass(frozen=True, kw_only=True)
class Deterministic(ActorCritic, OffPolicy):
    """A deterministic actor that explores by added noise, with the steps that train it."""

    tau: Rate = 0.01
    """The part of the way that the targets move each time."""
    noise: Literal["gaussian", "ou"] = "gaussian"
    """Independent noise at each step, or an Ornstein-Uhlenbeck process."""
    noise_std: NonNegative = 0.2
    """Deviation of the exploration noise at the start, in halves of the action's range."""
    noise_decay: Fraction = 0.5
    """The part of that deviation that is lost, linearly, by the end of the run."""
    ou_theta: Rate = 0.15
    """The part of Ornstein-Uhlenbeck noise that fades at each step."""

    actions = "bounded box"
    search_space: ClassVar[dict[str, Any]] = {"tau": (0.002, 0.05), "noise_std": (0.05, 0.5)}
    critics: ClassVar[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.noise != "ou":
            self.refuse_unused("ou_theta", because='unless noise="ou"')

    def init(self, build: nn.Builder) -> DeterministicState:
        return DeterministicState(
            actor=build.model("actor", nn.DeterministicPolicy, target=True),
            critic=build.model("critic", nn.Critics, count=self.critics, target=True),
        )

    def greedy(self, state: DeterministicState, view: nn.View) -> jax.Array:
        return state.actor.net(view)

    def act(
        self,
        state: DeterministicState,
        view: nn.View,
        key: jax.Array,
        clock: nn.Clock,
        noise: jax.Array,
    ) -> nn.Choice:
        std = clock.linear(self.noise_std, self.noise_std * (1 - self.noise_decay))
        fresh = std * nn.normal(key, noise.shape)
        if self.noise == "gaussian":
            return nn.Choice(self.greedy(state, view) + fresh)
        noise = (1 - self.ou_theta) * noise + fresh
        return nn.Choice(self.greedy(state, view) + noise, noise=noise)

    def q(self, state: DeterministicState, view: nn.View, action: jax.Array | None) -> jax.Array:
        return state.critic.net(view, self.greedy(state, view) if action is None else action).min(0)

    def value(self, state: DeterministicState, view: nn.View) -> jax.Array:
        return self.q(state, view, None)

    def improve(
        self, state: DeterministicState, batch: nn.Batch, clock: nn.Clock
    ) -> DeterministicState:
        """Step the actor up the first critic, and move both targets."""

        def loss(actor: nn.Network) -> tuple[jax.Array, None]:
            return -batch.mean(state.critic.net(batch.now, actor(batch.now), only=1)), None

        actor, _ = state.actor.minimize(loss, clock)
        return DeterministicState(actor.track(self.tau), state.critic.track(self.tau))
