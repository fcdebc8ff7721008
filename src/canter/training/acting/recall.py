"""What an agent keeps from step to step of its open episodes."""

import itertools
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.leaf import Array
from canter.perception import Past
from canter.replay.reader import Sight
from canter.tasks import Body
from canter.training.acting.compiled import fill
from canter.training.acting.policy import Decision, Policy


class Recall:
    """Each lane's latest frames, action and carry."""

    kept = "is_first", "latest", "_action", "_carry"

    def __init__(self, policy: Policy, lanes: int, body: Body | None = None) -> None:
        self.lanes = lanes
        self._task = (body.name, body.identity) if body else None
        self.is_first = np.ones(lanes, bool)
        self.latest = policy.sight(lanes)  # what the last action was chosen on
        self._is_stacked = policy.perception.is_stacked
        self._leaves = len(policy.spaces.leaves)
        self._action = policy.moment(lanes).action
        self._carry = np.zeros((lanes, policy.carries), np.float32)

    def refuse_others(self, count: int, body: Body | None) -> None:
        """Unless `count` observations of that task can be these episodes' next."""
        if self.lanes != count:
            raise CanterError(
                f"The agent remembers {self.lanes} open episodes, but got {count} "
                "observations. Give one for each episode, or call reset() to start new ones."
            )
        if body and self._task and body.identity != self._task[1]:
            raise CanterError(
                f"The agent remembers an open episode of {self._task[0]}, not of {body.name}. Call "
                "reset() between tasks, or give each its own copy.copy(agent)."
            )

    def restart(self, which: Array) -> None:
        if ((which < 0) | (which >= self.lanes)).any():
            raise CanterError(
                f"The agent acts in {self.lanes} episodes, numbered from 0, so it "
                f"cannot reset {which.tolist()}. Give their indices, or a mask."
            )
        self.is_first[which] = True

    def show(self, observation: list[Array], sight: Sight) -> None:
        """Write the lanes' next observation, with its past, into the first rows of `sight`."""
        lanes, is_first = self.lanes, self.is_first
        for index, (column, leaf) in enumerate(zip(sight.columns, observation, strict=True)):
            column = column[:lanes]
            if not self._is_stacked[index]:
                column[...] = leaf
                continue
            column[:, :-1] = self.latest.columns[index][:, 1:]
            column[:, -1] = leaf
            column[is_first] = column[is_first, -1:]
        if sight.past is not None:
            for column, value in zip(
                sight.past, Past(self._action, is_first, self._carry), strict=True
            ):
                column[:lanes] = value

    def repeat(self, observation: list[Array], sight: Sight) -> None:
        """Where a lane's observation is the one last acted on, write that step's sight again."""
        is_same = ~self.is_first
        for leaf, seen, is_stacked in zip(
            observation[: self._leaves], self.latest.columns, self._is_stacked, strict=False
        ):
            seen = seen[:, -1] if is_stacked else seen
            is_same &= (seen == leaf.astype(seen.dtype)).reshape(self.lanes, -1).all(1)
        for column, seen in zip(self._arrays(sight), self._arrays(self.latest), strict=True):
            column[: self.lanes][is_same] = seen[is_same]

    def keep(self, sight: Sight, decision: Decision) -> None:
        """Go on to the next step, once `sight` has been acted on."""
        lanes = self.lanes
        for seen, column in zip(self._arrays(self.latest), self._arrays(sight), strict=True):
            seen[...] = column[:lanes]
        if decision.carry is not None:
            self._action[...], self._carry[...] = decision.action[:lanes], decision.carry[:lanes]
        self.is_first.fill(False)

    def state(self) -> tuple[Array, ...]:
        """The arrays, each [lane, ...], that the next step depends on. They are no copies."""
        frames = itertools.compress(self.latest.columns, self._is_stacked)
        return self.is_first, self._action, self._carry, *frames

    def restore(self, state: Any) -> None:
        """Copy in what `state` gave."""
        own = self.state()
        if not isinstance(state, tuple | list) or [*map(np.shape, state)] != [x.shape for x in own]:
            raise CanterError(
                f"state is not that of this agent in {self.lanes} episodes. Pass on what the last "
                "predict returned, or None to start new episodes."
            )
        fill(own, state)

    def _arrays(self, sight: Sight) -> list[Array]:
        return [*sight.columns[: self._leaves], *(sight.past or ())]
