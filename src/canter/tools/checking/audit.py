"""The faults that show in a random policy's steps."""

from collections.abc import Iterator

import numpy as np

from canter.envs.lanes import Lanes
from canter.goals import GoalFunction
from canter.leaf import Array
from canter.steps import Steps
from canter.tools.checking.findings import Finding

_ROUNDING = 1e-5
_GOAL_STEPS = 1_000  # on which compute_reward is tried


class Audit:
    """It takes steps a block at a time, and keeps little of them, since they may be pictures."""

    def __init__(self, lanes: Lanes) -> None:
        self._spaces = lanes.spaces
        self.rewards: set[float] = set()  # a few of those that were paid
        self.has_truncated = False
        self._outside: dict[str, Finding] = {}
        self._goal_steps: list[list[Array]] = []
        self._method = lanes.goal_methods("compute_reward")[0] if lanes.spaces.goals else None

    def add(self, steps: Steps) -> None:
        if len(self.rewards) < 10:
            self.rewards.update(steps.reward[steps.live].tolist())
        self.has_truncated |= bool((steps.ended & ~steps.terminated).any())
        for observation in steps.observation, steps.next_observation:
            self._check_bounds(observation)
        goals = self._spaces.goals
        if goals and self._method and len(self._goal_steps) * steps.reward.size < _GOAL_STEPS:
            assert steps.info is not None
            desired = steps.observation[goals.desired]
            # Where the goal moved, the step may have been judged by either.
            is_same = desired == steps.next_observation[goals.desired]
            steady = steps.live & is_same.reshape(*steps.live.shape, -1).all(-1)
            columns = steps.next_observation[goals.achieved], desired, steps.info, steps.reward
            self._goal_steps.append([column[steady] for column in columns])

    @property
    def outside(self) -> list[Finding]:
        return list(self._outside.values())

    @property
    def has_goal_reward(self) -> bool:
        return self._method is not None

    def _check_bounds(self, observation: list[Array]) -> None:
        for leaf, values in zip(self._spaces.leaves, observation, strict=False):
            if not leaf.is_box or leaf.name in self._outside:
                continue
            rows = values.reshape(-1, leaf.size)
            for extremes, bound, sign in (rows.min(0), leaf.low, -1), (rows.max(0), leaf.high, 1):
                excess = sign * (extremes - bound) - _ROUNDING * abs(bound)
                if excess[entry := excess.argmax()] > 0:
                    index = list(map(int, np.unravel_index(entry, leaf.shape))) or ""
                    self._outside[leaf.name] = Finding(
                        "bounds",
                        f"{leaf.name}{index} was {extremes[entry]:.6g}, outside its space, which "
                        f"declares {leaf.low[entry]:.6g} to {leaf.high[entry]:.6g}.",
                        "Widen observation_space (np.inf is a fine bound), or clip the value.",
                    )

    def goal_findings(self) -> Iterator[Finding]:
        """The env has moved on since these steps, so a method that reads its state is caught."""
        if self._spaces.goals and self._method is None:
            yield Finding(
                "compute_reward",
                "The observation has goals, but the env has no compute_reward, so it cannot be "
                "trained with hindsight.",
                "Add compute_reward(achieved_goal, desired_goal, info), and pay by it in step().",
                is_problem=False,
            )
        if self._method is None or not sum(len(block[0]) for block in self._goal_steps):
            return
        achieved, desired, info, paid = map(np.concatenate, zip(*self._goal_steps, strict=True))
        compute = GoalFunction("compute_reward", self._method)
        computed = compute(achieved, desired, info)
        at_goal = compute(achieved, achieved.astype(desired.dtype), info)
        if (differs := ~np.isclose(computed, paid, rtol=1e-3, atol=1e-3)).any():
            yield Finding(
                "compute_reward",
                f"step() paid {paid[differs][0]:.6g} where compute_reward gives "
                f"{computed[differs][0]:.6g}; they differ in {differs.sum():,} of {len(paid):,} "
                "steps. Hindsight would learn from wrong rewards.",
                "Compute the whole reward in compute_reward, from its three arguments and not from "
                "the env's state, and have step() return that.",
            )
        elif not (at_goal > computed).any() and (achieved != desired).any():
            yield Finding(
                "compute_reward",
                "compute_reward never pays more when the desired goal is the achieved one, so "
                "hindsight would find no successes.",
                "Compare the arguments achieved_goal and desired_goal, not the env's own goal or a "
                "distance in info, and pay most where they meet.",
            )
        elif self._misreads_batches(achieved, desired, info, computed):
            yield Finding(
                "compute_reward",
                "compute_reward gives other rewards for a batch of goals than for each alone. "
                "Canter then calls it row by row, which is slow.",
                "Reduce over the last axis only, as in np.linalg.norm(a - b, axis=-1).",
                is_problem=False,
            )

    def _misreads_batches(self, achieved: Array, desired: Array, info: Array, rows: Array) -> bool:
        assert self._method is not None
        try:
            whole = np.ravel(self._method(achieved, desired, info))
        except Exception:  # to refuse a batch is honest
            return False
        return whole.shape != rows.shape or not np.allclose(whole, rows, _ROUNDING, 1e-9)
