"""Running statistics of observations and returns, from which an agent's scales come."""

import math
from typing import Any

import numpy as np

from canter.algorithms import Algorithm
from canter.leaf import Array
from canter.nn.adapters import Scales
from canter.pictures import brightest
from canter.spaces import Spaces
from canter.steps import Steps, running_sums

_PEAK_OVER_TYPICAL = 10.0
_BRIGHTEST_OVER_TYPICAL = 16.0
_STEPS_FOR_EACH_PICTURE = 61  # a prime, so that no lane is left out


class Moments:
    """Mean and variance by Chan's pairwise merge, in float64."""

    kept = "count", "mean", "variance"
    free = ("count",)

    def __init__(self, size: int) -> None:
        self.count: Any = 0  # [size] once its entries have been seen unequally often
        self.mean = np.zeros(size)
        self.variance = np.zeros(size)

    def add(self, values: Array, part: slice = slice(None)) -> None:
        """`part` is the entries that the values are of."""
        if not len(values):
            return
        values = values.reshape(-1, len(self.mean[part])).astype(np.float64)
        if part == slice(None):
            count = self.count = self.count + len(values)
        else:
            self.count = self.count + np.zeros(len(self.mean), np.int64)
            self.count[part] += len(values)
            count = self.count[part]
        share = len(values) / count
        mean = values.sum(0) / len(values)
        values -= mean
        shift = mean - self.mean[part]
        self.mean[part] += share * shift
        spread = np.einsum("ij,ij->j", values, values) / count
        self.variance[part] = (1 - share) * (self.variance[part] + share * shift**2) + spread

    def add_live(self, values: Array, live: Array, tasks: int) -> None:
        """Steps [time, lane]. Each task has a part of the entries, and every `tasks`th lane."""
        if tasks == 1 or live.all():
            self.add(values[live])
            return
        size = len(self.mean) // tasks
        for task in range(tasks):
            own = values[:, task::tasks][live[:, task::tasks]]
            self.add(own, slice(task * size, (task + 1) * size))


class Statistics:
    """Kept on the host and fed in blocks, so they add nothing to a step's compiled call."""

    kept = "observations", "returns", "_open_returns", "_peak"

    def __init__(self, algorithm: Algorithm, spaces: Spaces, lanes: int) -> None:
        self._algorithm = algorithm
        self._tasks = spaces.tasks
        # A lane's task is lane % tasks, so [lanes, size] reshapes to [copies, tasks * size].
        self._task_axis = () if spaces.task is None else (spaces.tasks,)
        self._own_axis = self._task_axis if spaces.descriptor is None else ()
        perception = algorithm.perception(spaces)
        self._brightest = {x: brightest(spaces.columns[x]) for x in perception.pictures}
        self.observations = {
            index: Moments(math.prod(self._axis_of(index)) * spaces.columns[index].size)
            for index in (perception.normalised if algorithm.normalize else [])
        }
        self._sources = {index: [index] for index in self.observations}
        if spaces.goals and set(spaces.goals) <= set(self.observations) - set(self._brightest):
            # Equal goals must stay equal once normalised, even if the desired one never varies.
            self._sources |= {index: list(spaces.goals) for index in spaces.goals}
        self.returns = Moments(spaces.tasks)
        self._open_returns = np.zeros(lanes)  # discounted, from each episode's start
        self._peak = np.zeros(spaces.tasks)

    def observe(self, steps: Steps) -> None:
        few = live = steps.live
        if self._brightest:  # pictures are large, and their neighbours in time are alike
            few = live & (live.cumsum().reshape(live.shape) % _STEPS_FOR_EACH_PICTURE == 1)
        for index, moments in self.observations.items():
            for source in self._sources[index]:
                used, tasks = few if index in self._brightest else live, self._axis_of(index)
                moments.add_live(steps.observation[source], used, math.prod(tasks))
        if self._algorithm.reward_scale != "auto":
            return
        decay = np.where(live, self._algorithm.gamma, 1.0)  # a lane may sit out, and then go on
        rewards = steps.reward.copy()
        rewards[0] += decay[0] * self._open_returns
        decay[0] = 0
        decay[1:] *= ~steps.ended[:-1]
        returns = running_sums(rewards, decay)
        self._open_returns = returns[-1] * ~steps.ended[-1]
        self.returns.add_live(returns, live, self._tasks)
        sizes = np.maximum(abs(returns), abs(steps.reward)).reshape(-1, self._tasks)
        self._peak = np.maximum(self._peak, sizes.max(0))

    def start_at(self, scales: Scales, steps: int) -> None:
        """As if `steps` had been seen that give these scales."""
        for (index, moments), mean, gain in zip(
            self.observations.items(), scales.mean, scales.gain, strict=True
        ):
            moments.count = steps // (_STEPS_FOR_EACH_PICTURE if index in self._brightest else 1)
            moments.mean[:], moments.variance[:] = mean.ravel(), gain.ravel().astype(float) ** -2
        self.returns.count = steps
        self.returns.variance[:] = (self._algorithm.return_size / np.ravel(scales.reward)) ** 2

    def scales(self) -> Scales:
        means, gains = [], []
        for index, moments in self.observations.items():
            if index in self._brightest:
                # One gain for all pixels: one that has never changed may change at any time.
                least = self._brightest[index] / _BRIGHTEST_OVER_TYPICAL
                typical = np.sqrt(moments.variance.mean()) if moments.count else 8 * least
                gain = np.array([1 / max(typical, least)])
            else:
                deviation = np.sqrt(moments.variance)
                # Below this an entry is constant but for rounding, which must not be magnified.
                varies = deviation > 1e-7 * abs(moments.mean) + 1e-12
                gain = 1 / np.where(varies, deviation, 1)
            means.append(moments.mean.astype(np.float32).reshape(*self._axis_of(index), -1))
            gains.append(gain.astype(np.float32).reshape(*self._axis_of(index), -1))
        scale, limit = self._reward_scale()
        scale = scale.astype(np.float32).reshape(self._task_axis)
        return Scales(means, gains, scale, np.array(limit, np.float32))

    def _axis_of(self, column: int) -> tuple[int, ...]:
        return () if column in self._brightest else self._own_axis

    def _reward_scale(self) -> tuple[Array, float]:
        algorithm = self._algorithm
        if algorithm.reward_scale != "auto":
            return np.full(self._tasks, algorithm.reward_scale), np.inf
        # The floor keeps a rare reward from being magnified without bound.
        typical = np.sqrt(self.returns.variance + self.returns.mean**2)
        size = np.maximum(typical, self._peak / _PEAK_OVER_TYPICAL)
        scale = algorithm.return_size / np.where(size > 1e-30, size, algorithm.return_size)
        # Only a reward newer than the statistics can be scaled far past the peak. Sums of rewards
        # looking forward can exceed the returns seen here, which look back, so leave them room.
        return scale, 10 * algorithm.return_size * _PEAK_OVER_TYPICAL
