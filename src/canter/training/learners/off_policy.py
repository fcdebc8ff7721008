"""Off-policy learning in one loop: a compiled call makes the updates that are due, and acts.

On a GPU the actions have a call of their own, ahead of the updates, which then run while the envs
step and the next batch is drawn.
"""

from typing import Any

import numpy as np

from canter.nn.hardware import Device, learning_device
from canter.training.learners.from_replay import ReplayLearner
from canter.training.learners.local import LocalLearner


class OffPolicyLearner(ReplayLearner, LocalLearner):
    kept = (*LocalLearner.kept, *ReplayLearner.own, "_observed")
    _observed = 0  # iterations that the statistics have seen

    def _iterate(self) -> None:
        recorded, due = self.collector.recorded, self._due()
        # While the statistics are young they move fast, so their intervals start short and double.
        refresh = recorded == self._tape_length or recorded >= self._observed
        stores = refresh or due > len(self._drawn) * self._most  # only a new draw reads the store
        if stores:
            fresh = self.experience.add(*self._store_tape())
        if refresh:
            self._observed += recorded
            self._clear_tape()
            self._use(self.statistics.scales())
        if stores:
            self._rate(fresh)
        if not due:
            self._choose()
        elif self._runs_ahead:
            with self._player.choosing(self._acting_weights()):
                self._learn_all(due)
        else:
            moment = self._learning.inputs.moment
            self._player.describe(moment)
            self._learn_all(due)
            self._player.begin(moment, self._learning.outputs["decision"])

    def _learn_all(self, due: int) -> None:
        while due:
            due -= self._learn(due)

    def _choose(self, rng: np.random.Generator | None = None) -> None:
        super()._choose(self._rng if self.lanes.steps < self._random_steps else rng)

    def _acting_device(self) -> Device:
        return learning_device()

    def _acting_lanes(self) -> int:
        return 0 if self._runs_ahead else self.lanes.count

    def _after_updates(self, state: Any, moment: Any) -> dict[str, Any]:
        return {} if self._runs_ahead else {"decision": self.policy.explore(state, moment)}
