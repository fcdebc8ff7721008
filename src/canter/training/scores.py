"""What a set of episodes scored."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from canter.envs.collector import Episode
from canter.text import printable


@dataclass(frozen=True)
class Evaluation:
    """Raw returns and lengths, and the rate of success if the env reports it."""

    returns: list[float]
    lengths: list[int]
    success_rate: float | None
    tasks: dict[str, Evaluation] = field(default_factory=dict)
    """For a list of envs, each one's own result by its name, in their order."""

    @classmethod
    def of_tasks(cls, tasks: dict[str, Evaluation]) -> Evaluation:
        """The tasks have as many episodes each, so the mean is also the mean over tasks."""
        rates = [task.success_rate for task in tasks.values() if task.success_rate is not None]
        return cls(
            [each for task in tasks.values() for each in task.returns],
            [each for task in tasks.values() for each in task.lengths],
            statistics.fmean(rates) if rates else None,
            tasks,
        )

    @classmethod
    def of_dict(cls, stored: dict[str, Any]) -> Evaluation:
        """The inverse of `dataclasses.asdict`."""
        tasks = {name: cls.of_dict(task) for name, task in stored["tasks"].items()}
        return cls(stored["returns"], stored["lengths"], stored["success_rate"], tasks)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def std(self) -> float:
        return statistics.pstdev(self.returns)

    def __str__(self) -> str:
        success = "" if self.success_rate is None else f", {self.success_rate:.0%} success"
        return (
            f"Mean return {self.mean:.6g} (deviation {self.std:.3g}) over {len(self.returns)} "
            f"greedy episodes of {statistics.fmean(self.lengths):.0f} steps{success}"
        ) + "".join(f"\n  {printable(name)}: {task}" for name, task in self.tasks.items())


def success_rate(episodes: list[Episode]) -> float | None:
    """None if no episode reports success. Some envs report it only when it happens."""
    flags = [episode.success for episode in episodes]
    return None if all(flag is None for flag in flags) else flags.count(True) / len(flags)
