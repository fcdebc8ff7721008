"""The base of algorithms that learn from a replay. The core reads its settings; no maths does."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from canter import nn
from canter.algorithms.base import Algorithm, Job
from canter.by_input import by_input
from canter.errors import CanterError
from canter.lazy import jax
from canter.settings import Auto, Count, Fraction, Rate, Whole, WholeSpan
from canter.spaces import Spaces

_REPLAY_BYTES = 1_980_000_000  # 2 GB, less room for priorities and carries


@dataclass(frozen=True, kw_only=True)
class OffPolicy(Algorithm):
    """An algorithm that learns from minibatches of past steps."""

    gamma: Fraction | Auto = "auto"  # type: ignore[assignment]  # a number in an instance
    """Discount for each step. auto: 0.99, and 0.97 with hindsight."""
    layer_norm: bool = True
    batch_size: Count = by_input(128, images=64)
    """Transitions in each gradient step."""
    buffer_size: Count | Auto = "auto"
    """Steps that the replay holds. auto: the whole run, up to a million steps and 2 GB."""
    warmup: Whole | Auto = "auto"
    """Random steps before the first update. auto: a twentieth of the run, 100 to 5,000."""
    train_every: Count = by_input(1, images=4)
    """Environment steps between rounds of updates."""
    updates: Count = 1
    """Gradient steps in each round."""
    n_step: Count | Auto = "auto"
    """Rewards summed before bootstrapping. auto: 3, and 1 with hindsight."""
    burn_in: WholeSpan = 4
    """Steps before a sequence that refresh its stored carry, and are not trained on."""
    prioritized: bool = False
    """Replay steps with large TD errors more often."""
    priority_alpha: Fraction = 0.6
    """The exponent of the error in a priority."""
    priority_beta: Fraction = 0.4
    """The exponent of the importance weights at the start. It rises to 1, linearly."""
    new_priority: Literal["largest", "error"] = "largest"
    """A new step's priority: the largest so far, or that of its own TD error."""
    hindsight: Literal["future", "final", "episode"] | bool | None = None
    """Also learn as if a goal that was achieved had been desired. True means future."""
    hindsight_fraction: Rate = 0.8
    """The part of each batch whose goals are substituted."""

    search_space: ClassVar[dict[str, Any]] = {"batch_size": [64, 128, 256], "n_step": [1, 3, 5]}
    return_size: ClassVar[float] = 10.0
    usual_n_step: ClassVar[int | Auto] = 3  # "auto" leaves it to `automatic`

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.hindsight, bool):
            object.__setattr__(self, "hindsight", "future" if self.hindsight else None)
        # Substituted goals are near, and a long horizon blurs the values that tell them apart. A
        # sum's later actions pursued the real goal, which biases a substituted one's value.
        usual = (0.97, 1) if self.hindsight else (0.99, self.usual_n_step)
        for name, value in zip(("gamma", "n_step"), usual, strict=True):
            if getattr(self, name) == "auto":
                object.__setattr__(self, name, value)
        if self.memory is None:
            self.refuse_unused("burn_in", because="without memory")
        if not self.prioritized:
            unused = "priority_alpha", "priority_beta", "new_priority"
            self.refuse_unused(*unused, because="without prioritized=True")
        if self.hindsight is None:
            self.refuse_unused("hindsight_fraction", because="without hindsight")

    @staticmethod
    def fit_critic(
        critic: nn.Model, batch: nn.Batch, next_value: jax.Array, clock: nn.Clock
    ) -> tuple[nn.Model, jax.Array]:
        """Step `nn.Critics` towards `reward + discount * next_value`. Also gives the errors."""

        def loss(network: nn.Network) -> tuple[jax.Array, jax.Array]:
            target = batch.reward + batch.discount * next_value
            errors = target - network(batch.now, batch.action)  # [critics, batch]
            return batch.mean(errors**2), abs(errors).mean(0)

        return critic.minimize(loss, clock)

    def resolve(self, job: Job) -> Self:
        if self.hindsight and job.spaces.goals is None:
            raise CanterError(
                "hindsight needs a Dict observation whose achieved_goal and desired_goal are "
                f"arrays of one shape, but the env's is {job.spaces.observation_space}. Give it "
                "those keys and a compute_reward method, or leave hindsight out."
            )
        return super().resolve(job)

    def is_plain(self, spaces: Spaces) -> bool:
        """Whether the run has one task, and no pictures, memory or goals."""
        return spaces.task is None and not (self.convolves or self.memory or spaces.goals)

    def automatic(self, job: Job) -> dict[str, Any]:
        fits = _REPLAY_BYTES // job.spaces.step_bytes
        is_wide = len(self.hidden) > 1 and min(self.batch_size, *self.hidden) >= 100
        is_large = is_wide or self.convolves
        return super().automatic(job) | {
            "precision": "bfloat16" if is_large and nn.has_fast_bfloat16() else "float32",
            # An episode's final observation takes a row too, so a run fills at most twice `steps`.
            "buffer_size": min(2 * job.steps, 1_000_000, fits),
            "warmup": min(max(job.steps // 20, 100), 5_000, job.steps // 2),
        }
