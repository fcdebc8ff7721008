"""The acting half of training: a policy's exploring actions, sent to lanes by a collector."""

import contextlib
import math
from collections.abc import Callable, Iterator

import jax
import numpy as np

from canter.envs.collector import Collector, Episode
from canter.envs.lanes import Lanes
from canter.errors import diverged
from canter.leaf import Array
from canter.nn.hardware import Device
from canter.training.acting.policy import Decision, Moment, Policy
from canter.training.acting.recall import Recall


class Player:
    """Whoever owns it fills `acting.inputs.scales`, and clears the collector's tape."""

    free = ("_noise",)
    kept = ("collector", "_recall", *free)

    def __init__(
        self,
        policy: Policy,
        device: Device,
        lanes: Lanes,
        seeds: tuple[int, int],
        on_episode: Callable[[Episode], None],
        tape_length: int,
        keeps_journal: bool = False,
    ) -> None:
        """`seeds` are those of the envs and of the actions."""
        self._lanes, self._stream = lanes, seeds[1]
        self.acting = policy.call("explore", lanes.count, device)
        self._noise: Array | None = None
        self._recall = Recall(policy, lanes.count) if policy.perception.history else None
        self.collector = Collector(
            lanes,
            seeds[0],
            on_episode,
            tape_length,
            self.acting.outputs.extras,
            policy.carries,
            keeps_info=policy.perception.hindsight,
            keeps_journal=keeps_journal,
        )

    def choose(self, weights: list[jax.Array], rng: np.random.Generator | None = None) -> None:
        """Begin the next iteration with the policy's actions or, given `rng`, with random ones."""
        lanes, acting = self._lanes, self.acting
        instead = None if rng is None else lanes.spaces.random_actions(rng, lanes.observation)
        if instead is not None and self._recall is None:
            self.collector.begin(instead)
            return
        self.describe(acting.inputs)
        acting.read(weights)
        decision = acting.outputs
        if instead is not None:
            decision = Decision(instead, {}, None, decision.carry)
        self.begin(acting.inputs, decision)

    @contextlib.contextmanager
    def choosing(self, weights: list[jax.Array]) -> Iterator[None]:
        """`choose`, but the actions are waited for only after the block has sent its own work."""
        self.describe(self.acting.inputs)
        self.acting.start(weights)
        yield
        self.acting.finish()
        self.begin(self.acting.inputs, self.acting.outputs)

    def describe(self, moment: Moment) -> None:
        if self._recall is None:
            for column, leaf in zip(moment.sight.columns, self._lanes.observation, strict=True):
                column[...] = leaf
        else:
            self._recall.is_first[:] = self.collector.starting()
            self._recall.show(self._lanes.observation, moment.sight)
        moment.key[0], moment.key[1] = self._stream, self.collector.iterations
        moment.step[...] = self._lanes.steps
        if self._noise is not None:
            moment.noise[...] = self._noise
            for lane in self.collector.restarted:
                moment.noise[lane] = 0

    def begin(self, moment: Moment, decision: Decision) -> None:
        if math.isnan(np.vdot(decision.action, decision.action)):
            raise diverged(self._lanes.steps, "an action")
        self._noise = decision.noise
        if self._recall is not None:
            self._recall.keep(moment.sight, decision)
        self.collector.begin(decision.action, decision.extras, decision.carry)
