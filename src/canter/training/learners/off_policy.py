"""Off-policy learning in one loop: a compiled call makes the updates that are due, and acts."""

from typing import Any

import numpy as np

from canter.training.learners.from_replay import ReplayLearner
from canter.training.learners.local import LocalLearner


class OffPolicyLearner(ReplayLearner, LocalLearner):
    kept = (*LocalLearner.kept, *ReplayLearner.own, "_observed")
    _observed = 0  # iterations that the statistics have seen

    def _iterate(self) -> None:
        recorded, due = self.collector.recorded, self._due()
        # While the statistics are young they move fast, so their intervals start short and double.
        refresh = recorded == self._tape_length or recorded >= self._observed
        if due or refresh:
            fresh = self.experience.add(*self._store_tape())
        if refresh:
            self._observed += recorded
            self._clear_tape()
            self._use(self.statistics.scales())
        if due or refresh:
            self._rate(fresh)
        if not due:
            self._choose()
            return
        moment = self._learning.inputs.moment
        self._player.describe(moment)
        while due:
            due -= self._learn(due)
        self._player.begin(moment, self._learning.outputs["decision"])

    def _choose(self, rng: np.random.Generator | None = None) -> None:
        super()._choose(self._rng if self.lanes.steps < self._random_steps else rng)

    def _acting_lanes(self) -> int:
        return self.lanes.count

    def _after_updates(self, state: Any, moment: Any) -> dict[str, Any]:
        return {"decision": self.policy.explore(state, moment)}
