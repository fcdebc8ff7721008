"""The bases of algorithms that learn from the steps of their current policy."""

import abc
from dataclasses import dataclass
from typing import Any, ClassVar

from canter import nn
from canter.algorithms.base import Activation, Algorithm, Job
from canter.by_input import by_input
from canter.lazy import jax
from canter.settings import Auto, Count, Positive


@dataclass(frozen=True, kw_only=True)
class OnPolicy(Algorithm):
    """An algorithm that computes its targets once for a set of fresh steps, and then updates."""

    hidden: tuple[Count, ...] = by_input((64, 64), images=())
    activation: Activation = "tanh"
    max_grad_norm: Positive | None = 0.5

    meaningless: ClassVar[dict[str, str]] = {
        "prioritized": "it is on-policy, so it has no replay to prioritize, and its gradient needs "
        "steps as often as its policy takes them. Use SAC or DQN, or leave it out.",
        "hindsight": "it is on-policy, and its policy would have acted otherwise under a "
        "substituted goal. Use SAC or DQN, or leave it out.",
        "n_step": "it is on-policy, so it sums rewards over its own rollouts or episodes. Leave "
        "it out; gae_lambda or q_lambda says how far they look ahead.",
        "burn_in": "it is on-policy, so its stored carries are fresh. Leave it out.",
    }

    @abc.abstractmethod
    def targets(self, state: Any, rollout: nn.Batch) -> dict[str, jax.Array]:
        """Arrays [time, lane] that join the `extras` of each minibatch."""

    def passes(self, steps: int) -> tuple[int, int]:
        """The number of passes over `steps` fresh steps, and the most steps in a minibatch."""
        return 1, steps


@dataclass(frozen=True, kw_only=True)
class Rollouts(OnPolicy):
    """It learns after a fixed number of steps."""

    rollout: Count | Auto = "auto"
    """Steps for each env between updates. auto: 2,048 in all; 1,024 of images; fewer if short."""

    def default_envs(self) -> int:
        return 8 if self.rollout == "auto" else min(max(2048 // self.rollout, 1), 8)

    def automatic(self, job: Job) -> dict[str, Any]:
        total = min(max(job.steps // 40, 256), 1024 if job.spaces.has_pictures else 2048, job.steps)
        shortest = min(32, job.steps // job.envs)  # advantages need some steps to look ahead
        return super().automatic(job) | {"rollout": max(total // job.envs, shortest, 1)}


@dataclass(frozen=True, kw_only=True)
class Episodic(OnPolicy):
    """It learns from whole episodes: a step's `reward` is its return, and `next` is the end."""

    episodes: Count = 4
    """Finished episodes between updates."""
    batch_size: Count = 1024
    """The most steps in one gradient step; more steps make several."""

    def default_envs(self) -> int:
        return min(self.episodes, 8)
