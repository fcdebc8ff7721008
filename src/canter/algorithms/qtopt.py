"""QT-Opt (Kalashnikov et al., 2018)."""

from __future__ import annotations  # or the NamedTuple imports JAX

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from canter import nn
from canter.algorithms import OffPolicy
from canter.errors import CanterError
from canter.lazy import jax, jnp
from canter.settings import Count, Fraction, NonNegative, Rate

_FEWEST_SAMPLES = 4  # two are the last round's best and mean


class State(NamedTuple):
    critic: nn.Model
    search_noise: Any  # [rounds, samples, size]: fixed, so that the greedy action is too


@dataclass(frozen=True, kw_only=True)
class QTOpt(OffPolicy):
    """QT-Opt: Q-learning for Box actions, with a cross-entropy search in place of an actor."""

    gamma: Fraction = 0.95
    """Discount for each step. A long horizon blurs the differences in Q that the search reads."""
    batch_size: Count = 256
    n_step: Count = 1
    tau: Rate = 0.005
    """The part of the way that the target critics move at each update."""
    samples: Count = 64
    """Candidate actions in each round of the search."""
    elites: Count = 6
    """The best of them, around which the next round is drawn."""
    rounds: Count = 2
    """Rounds of the search."""
    target_samples: Count | None = 8
    """Fewer samples for the target's search, which is most of an update's cost."""
    epsilon: Fraction = 0.05
    """Probability of a uniformly random action."""
    noise_std: NonNegative = 0.1
    """Deviation of the noise on the other actions, in halves of the action's range."""

    actions = "bounded box"
    search_space: ClassVar[dict[str, Any]] = {"tau": (0.002, 0.05)}
    paper_settings: ClassVar[dict[str, Any]] = {
        "gamma": 0.9,
        "hidden": (256, 256),
        "batch_size": 32,
        "lr": 3e-4,
        "target_samples": None,
        "epsilon": 0.2,
        "noise_std": 0.0,
        "buffer_size": 1_000_000,
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        fewest = min(self.samples, self.target_samples or self.samples)
        if fewest < _FEWEST_SAMPLES or not 2 <= self.elites <= self.samples:
            raise CanterError(
                f"The search needs at least {_FEWEST_SAMPLES} samples and target_samples, and from "
                f"2 elites up to samples, not {fewest} and {self.elites}."
            )

    def init(self, build: nn.Builder) -> State:
        build.reserve(self.rounds * self.samples * build.action_size)
        noise = build.rng.standard_normal((self.rounds, self.samples, build.action_size), "float32")
        return State(build.model("critic", nn.Critics, count=2, target=True), noise)

    def search(self, critic: nn.Network, seen: nn.View, noise: jax.Array) -> jax.Array:
        """The action that the first critic values most, for observations already encoded."""
        elites = max(self.elites * noise.shape[1] // self.samples, min(self.elites, 3))
        return nn.cross_entropy_search(
            lambda actions: critic.head(seen, actions, only=1)[0], noise, len(seen.values), elites
        )

    def greedy(self, state: State, view: nn.View) -> jax.Array:
        return self.search(state.critic.net, state.critic.net.encoder(view), state.search_noise)

    def act(
        self, state: State, view: nn.View, key: jax.Array, clock: nn.Clock, noise: jax.Array
    ) -> nn.Choice:
        noise_key, uniform_key = jax.random.split(key)
        action = self.greedy(state, view) + self.noise_std * nn.normal(noise_key, noise.shape)
        draws = jax.random.uniform(uniform_key, (len(noise), noise.shape[1] + 1), jnp.float32)
        return nn.Choice(jnp.where(draws[:, :1] < self.epsilon, 2 * draws[:, 1:] - 1, action))

    def update(
        self, state: State, batch: nn.Batch, key: jax.Array, clock: nn.Clock
    ) -> nn.Update[State]:
        target, samples = state.critic.target, self.target_samples or self.samples
        seen = target.encoder(batch.next)
        next_action = self.search(
            target, seen, nn.normal(key, (self.rounds, samples, batch.action.shape[1]))
        )
        next_value = target.head(seen, next_action).min(0)
        critic, errors = self.fit_critic(state.critic, batch, next_value, clock)
        return nn.Update(
            state._replace(critic=critic.track(self.tau)), errors, {"critic_loss": critic.loss}
        )

    def q(self, state: State, view: nn.View, action: jax.Array | None) -> jax.Array:
        return state.critic.net(view, self.greedy(state, view) if action is None else action).min(0)

    def value(self, state: State, view: nn.View) -> jax.Array:
        return self.q(state, view, None)
