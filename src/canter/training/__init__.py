"""Running an algorithm on an env: the loop, compilation, evaluation, logs and files.

The names here need JAX. `Run` first uses them once the env and the settings have passed their
checks, so a mistake is reported without waiting for that import.
"""

from typing import TYPE_CHECKING

from canter.lazy import lazy_names

__all__ = ["Agent", "Snapshot", "run_trials", "start_learner"]

if TYPE_CHECKING:
    from canter.training.acting.agent import Agent, Snapshot
    from canter.training.evaluation import run_trials
    from canter.training.learners.start import start_learner
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "acting.agent": ["Agent", "Snapshot"],
            "evaluation": ["run_trials"],
            "learners.start": ["start_learner"],
        },
    )
