"""What a set of episodes scored."""

import statistics
from dataclasses import dataclass

from canter.envs.collector import Episode


@dataclass(frozen=True)
class Evaluation:
    """Raw returns and lengths, and the rate of success if the env reports it."""

    returns: list[float]
    lengths: list[int]
    success_rate: float | None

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
        )


def success_rate(episodes: list[Episode]) -> float | None:
    """None if no episode reports success. Some envs report it only when it happens."""
    flags = [episode.success for episode in episodes]
    return None if all(flag is None for flag in flags) else flags.count(True) / len(flags)
