"""A goal env's rules: the reward and the termination that a step would have under any goal."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.leaf import LARGEST_VALUE, Array
from canter.steps import LARGEST_INFO_VALUE

Method = Callable[[Any, Any, Any], Any]  # (achieved_goal, desired_goal, info)

GOAL_METHODS = "compute_reward", "compute_terminated"
_ROUNDING = 1e-5


def each_row(method: Method, *arguments: Any) -> list[Any]:
    """A method that runs elsewhere has `each`, which takes all the rows in one message."""
    each = getattr(method, "each", None)
    return list(map(method, *arguments, strict=True) if each is None else each(*arguments))


class GoalFunction:
    """An env's method on a batch, with the results that it gives row by row.

    The method gets whole batches for as long as that agrees with single rows. The two are compared
    on the first batches, and then at doubling intervals.
    """

    kept = "_takes_batches", "_takes_rows", "_batches"

    def __init__(self, name: str, method: Method) -> None:
        self._name = name
        self._method = method
        self._takes_batches = True
        self._takes_rows = True
        self._batches = 0

    def __call__(self, achieved: Array, desired: Array, info: Array) -> Array:
        if len(info) < 2 or not self._takes_batches:
            return self._row_by_row(achieved, desired, info)
        self._batches += 1
        try:
            whole = self._numbers(self._method(achieved.copy(), desired.copy(), info), len(info))
        except Exception:  # if the fault is not the batch's, it is raised again for a row
            self._takes_batches = False
            return self._row_by_row(achieved, desired, info)
        if self._batches > 32 and self._batches.bit_count() > 1:
            return whole
        rows = self._row_by_row(achieved, desired, info)
        self._takes_batches = np.allclose(whole, rows, rtol=_ROUNDING, atol=1e-9)
        return rows

    def _row_by_row(self, achieved: Array, desired: Array, info: Array) -> Array:
        try:
            return self._numbers(self._results(achieved, desired, info), len(info))
        except KeyError as error:
            raise CanterError(
                f"The env's {self._name} reads {error}, which the step's info lacks. Have step() "
                f"return it in info, in at most {LARGEST_INFO_VALUE:,} bytes."
            ) from error

    def _results(self, achieved: Array, desired: Array, info: Array) -> list[Any]:
        def call(index: Any) -> list[Any]:
            return each_row(
                self._method, achieved.copy()[index], desired.copy()[index], info[index]
            )

        if not self._takes_rows:
            return call(np.s_[:, None])
        try:
            return call(...)
        except Exception as error:
            with contextlib.suppress(Exception):  # it may want an axis of rows even for one
                results = call(np.s_[:, None])
                self._takes_rows = False
                return results
            error.add_note(f"Raised by the env's {self._name}, which hindsight calls.")
            raise

    def _numbers(self, results: Any, count: int) -> Array:
        try:
            numbers: Array = np.asarray(results, np.float64).reshape(count)
        except TypeError, ValueError:
            numbers = np.array(np.nan)
        if not abs(numbers).max(initial=0) < LARGEST_VALUE:
            raise CanterError(
                f"The env's {self._name} gave {results!r:.80}. Make it return one finite number "
                "for one achieved goal, desired goal and info."
            )
        return numbers


class GoalRules:
    """Termination follows `compute_terminated` or, without one, what real steps have shown.

    A step's closeness to a goal is its reward, less the reward had its own result been the goal.
    If some episodes terminated closer to their goal than any step that went on, then success ends
    episodes, and a step at least that close to a new goal terminates too.
    """

    free = ("_closer_endings",)
    kept = ("_real_reward", "_reward", "_functions", "_asks", "_closest_going_on", *free)

    def __init__(self, reward: Method, terminated: Method | None = None) -> None:
        # Apart, so that real steps, which may all be failures, do not vouch for batches of both.
        self._real_reward, self._reward = (GoalFunction("compute_reward", reward) for _ in range(2))
        self._functions = [GoalFunction("compute_terminated", x) for x in [terminated] * 2 if x]
        self._asks = bool(terminated)  # of those: the first about real steps, the second about new
        self._closest_going_on = -np.inf
        self._closer_endings = np.empty(0)  # in rising order
        self._has_warned = False

    def observe(
        self,
        achieved: Array,
        desired: Array,
        next_desired: Array,
        info: Array,
        reward: Array,
        terminated: Array,
    ) -> tuple[Array, Array]:
        """Learn from real steps. Returns the `own_reward` and `closeness` that `judge` needs."""
        could_succeed = terminated.copy()
        for step in np.flatnonzero(terminated):  # first, since the methods may write to the info
            could_succeed[step] = bool(
                info[step].get("is_success", info[step].get("success", True))
            )
        computed = self._real_reward(achieved, desired, info)
        # Where the goal moved, the step may have been judged by either.
        is_steady = (desired == next_desired).reshape(len(info), desired[:1].size).all(1)
        self._check(computed[is_steady], reward[is_steady])
        if self._asks:
            try:
                return computed, self._functions[0](achieved, desired, info)
            except NotImplementedError:  # a base class's
                self._asks = False
        own_reward = self._real_reward(achieved, achieved.astype(desired.dtype), info)
        closeness = computed - own_reward
        margin = _ROUNDING * (abs(computed) + abs(own_reward))
        going_on = (closeness + margin)[is_steady & ~terminated]
        self._closest_going_on = going_on.max(initial=self._closest_going_on)
        endings = self._closer_endings
        if could_succeed.any():
            endings = np.union1d(endings, closeness[could_succeed])
        self._closer_endings = endings[endings > self._closest_going_on]
        return own_reward, closeness

    def judge(
        self,
        achieved: Array,
        goals: Array,
        info: Array,
        terminated: Array,
        own_reward: Array,
        closeness: Array,
    ) -> tuple[Array, Array]:
        """Rewards and terminations under new goals. An ending that was no success stays."""
        reward = self._reward(achieved, goals, info)
        if self._asks:
            succeeds, succeeded = self._functions[1](achieved, goals, info) > 0, closeness > 0
        elif len(self._closer_endings):
            enough = np.float32(self._closer_endings[0])
            succeeds = reward.astype(np.float32) - own_reward >= enough
            succeeded = closeness >= enough
        else:
            return reward, terminated
        return reward, succeeds | (terminated & ~succeeded)

    def _check(self, computed: Array, given: Array) -> None:
        differs = abs(computed - given) > 1e-3 * (1 + abs(given))
        if not self._has_warned and differs.any():
            self._has_warned = True
            warnings.warn(
                f"The env's step() gave the reward {given[differs][0]:.6g} where its "
                f"compute_reward gives {computed[differs][0]:.6g}, so real and substituted goals "
                "are paid differently. Compute the whole reward in compute_reward, and use "
                "reward_scale in place of a wrapper.",
                stacklevel=1,
            )
