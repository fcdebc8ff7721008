"""The keywords of a run."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Annotated, Any, Self

from canter.algorithms import Algorithm, OffPolicy
from canter.settings import Auto, Code, Count, NonNegative, Positive, Range, Settings, Whole

Seed = Annotated[int, Range(0, 2**63 - 1)]
Helpers = Annotated[int, Range(0, 10_000)]


@dataclass(frozen=True, kw_only=True)
class RunOptions(Settings):
    """How to run an algorithm."""

    steps: Count = 100_000
    """Environment steps for the whole run, summed over all copies."""
    seed: Seed = 0
    """Fixes the whole run."""
    out: str | os.PathLike[str] | None = None
    """The run folder, or one to resume. The command line's default: runs/ENV-ALGORITHM-N."""
    progress: bool = True
    """Show progress on standard error."""
    envs: Count | None = None
    """Copies of the env, or of each task's. None: the algorithm's choice."""
    env_args: dict[str, Any] | None = None
    """Arguments for the env's constructor."""
    max_episode_steps: Count | None = None
    """Truncate episodes at this length."""
    workers: Helpers = 0
    """Processes that step the envs, with the same results. 0: this one does."""
    actors: Helpers = 0
    """Processes that act and feed the replay while this one learns. Off-policy only."""
    threads: bool = False
    """Make the workers or actors threads, for a simulator that releases the GIL."""
    cluster: str | None = None
    """The address of a running Ray cluster, for the workers, actors or seeds."""
    worker_timeout: Positive = 120.0
    """Seconds after which a worker or an actor that builds, resets or steps counts as hung."""
    max_restarts: Whole = 3
    """How often each worker, actor or seed is replaced when it dies or hangs."""
    eval_every: Whole | Auto = "auto"
    """Steps between evaluations; 0 for none. auto: a tenth of the run, and less often if short."""
    eval_env: Code = None
    """The env or envs to evaluate on. None: one more copy of each training env."""
    eval_episodes: Count = 10
    """Greedy episodes in each evaluation, for each task."""
    video: bool = False
    """Film one episode at each evaluation, into OUT/videos."""
    log_every: Count | Auto = "auto"
    """Steps between rows of progress.csv. auto: 10 to 100 rows, at most 25,000 steps apart."""
    info_keys: tuple[str, ...] = ()
    """Keys of each episode's last info to log."""
    checkpoint_every: NonNegative = 60.0
    """The most seconds between checkpoints. 0: only at the end and on a signal."""
    checkpoint_replay: bool = True
    """Keep the replay in checkpoints. Without it, a resumed run refills it first."""
    start_from: Code = None
    """An agent, its file or its run folder, whose weights and normalisation the run starts with."""
    dataset: Code = None
    """A local Minari data set, its id or its folder, whose episodes fill the replay first."""
    edited: bool = False
    """Resume although your own code has been edited or renamed."""

    def resolve(self, algorithm: Algorithm, can_evaluate: bool) -> Self:
        """The options with their automatic intervals filled in."""
        chosen: dict[str, Any] = {}
        if self.eval_every == "auto":
            # On-policy steps cost little more than evaluation's own.
            least = 5_000 if isinstance(algorithm, OffPolicy) else 50_000
            chosen["eval_every"] = max(self.steps // 10, least) if can_evaluate else 0
        if self.log_every == "auto":
            least = min(max(self.steps // 10, 1), 1_000)
            chosen["log_every"] = min(max(self.steps // 100, least), 25_000)
        return dataclasses.replace(self, **chosen)
