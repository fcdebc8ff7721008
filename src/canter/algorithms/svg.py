"""Stochastic Value Gradients without a model, SVG(0) (Heess et al., 2015)."""

from __future__ import annotations  # or the NamedTuple imports JAX

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from canter import nn
from canter.algorithms import ActorCritic, OffPolicy
from canter.lazy import jax
from canter.settings import Count, NonNegative, Rate

_LOG_STD_BOUNDS = -5.0, 2.0


class State(NamedTuple):
    actor: nn.Model
    critic: nn.Model


@dataclass(frozen=True, kw_only=True)
class SVG(ActorCritic, OffPolicy):
    """SVG(0): a stochastic policy that climbs Q by reparameterised gradients."""

    tau: Rate = 0.01
    """The part of the way that the target policy and the target critics move at each update."""
    samples: Count = 1
    """Actions drawn for each expectation, in the target and in the actor's objective."""
    critics: Count = 2
    """Independent critics. The lowest value counts."""
    entropy_bonus: NonNegative = 0.02
    """Weight of the policy's entropy in its objective. Without it, exploration soon dies out."""

    actions = "bounded box"
    search_space: ClassVar[dict[str, Any]] = {"tau": (0.002, 0.05), "entropy_bonus": (0.002, 0.2)}
    paper_settings: ClassVar[dict[str, Any]] = {
        "hidden": (256, 256),
        "batch_size": 256,
        "lr": 3e-4,
        "tau": 0.005,
        "critics": 1,
        "entropy_bonus": 0.0,
        "n_step": 1,
        "buffer_size": 1_000_000,
    }

    def init(self, build: nn.Builder) -> State:
        return State(
            build.model("actor", nn.SquashedPolicy, log_std_bounds=_LOG_STD_BOUNDS, target=True),
            build.model("critic", nn.Critics, count=self.critics, target=True),
        )

    def greedy(self, state: State, view: nn.View) -> jax.Array:
        return state.actor.net(view).mode()

    def act(
        self, state: State, view: nn.View, key: jax.Array, clock: nn.Clock, noise: jax.Array
    ) -> nn.Choice:
        return nn.Choice(state.actor.net(view).sample(key)[0])

    def update(
        self, state: State, batch: nn.Batch, key: jax.Array, clock: nn.Clock
    ) -> nn.Update[State]:
        target_key, actor_key = jax.random.split(key)
        next_actions, _ = state.actor.target(batch.next).sample(target_key, self.samples)
        next_q = state.critic.target(batch.next, next_actions)  # [critics, samples, batch]
        critic, errors = self.fit_critic(state.critic, batch, next_q.min(0).mean(0), clock)

        def actor_loss(actor: nn.Network) -> tuple[jax.Array, jax.Array]:
            actions, log_prob = actor(batch.now).sample(actor_key, self.samples)
            gain = critic.net(batch.now, actions).min(0) - self.entropy_bonus * log_prob
            return -batch.mean(gain.mean(0)), -batch.average(log_prob.mean(0))

        actor, entropy = state.actor.minimize(actor_loss, clock)
        metrics = {"critic_loss": critic.loss, "actor_loss": actor.loss, "entropy": entropy}
        return nn.Update(State(actor.track(self.tau), critic.track(self.tau)), errors, metrics)

    def q(self, state: State, view: nn.View, action: jax.Array | None) -> jax.Array:
        return state.critic.net(view, self.greedy(state, view) if action is None else action).min(0)

    def log_prob(self, state: State, view: nn.View, action: jax.Array) -> jax.Array:
        return state.actor.net(view).log_prob(action)
