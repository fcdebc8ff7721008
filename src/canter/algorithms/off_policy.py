"""The settings of learning from a replay. The core reads them; the maths never does."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from canter import nn
from canter.algorithms.base import Algorithm, Job
from canter.settings import Auto, Count, Whole

_REPLAY_BYTES = 2 * 10**9


@dataclass(frozen=True, kw_only=True)
class OffPolicy(Algorithm):
    """An algorithm that learns from minibatches of past steps."""

    layer_norm: bool = True
    batch_size: Count = 128
    """Transitions in each gradient step."""
    buffer_size: Count | Auto = "auto"
    """Steps that the replay holds. auto: the whole run, up to a million steps and 2 GB."""
    warmup: Whole | Auto = "auto"
    """Random steps before the first update. auto: a twentieth of the run, 100 to 5,000."""
    train_every: Count = 1
    """Environment steps between rounds of updates."""
    updates: Count = 1
    """Gradient steps in each round."""
    n_step: Count = 3
    """Rewards summed before bootstrapping."""
    precision: Literal["float32", "bfloat16", "auto"] = "auto"
    """Of the updates' products between hidden layers. auto: bfloat16 where it is faster."""

    return_size: ClassVar[float] = 10.0

    def automatic(self, job: Job) -> dict[str, Any]:
        fits = _REPLAY_BYTES // job.spaces.step_bytes
        is_large = len(self.hidden) > 1 and min(self.batch_size, *self.hidden) >= 100
        return super().automatic(job) | {
            "precision": "bfloat16" if is_large and nn.has_fast_bfloat16() else "float32",
            # An episode's final observation takes a row too, so a run fills at most twice `steps`.
            "buffer_size": min(2 * job.steps, 1_000_000, fits),
            "warmup": min(max(job.steps // 20, 100), 5_000, job.steps // 2),
        }
