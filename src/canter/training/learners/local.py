"""The training loop of a learner that acts for itself."""

import abc
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from canter.envs.lanes import Lanes
from canter.envs.revival import Revival, env_state
from canter.kept import restore, state_of
from canter.leaf import Array
from canter.nn.adapters import Scales
from canter.nn.hardware import Device, placed
from canter.steps import Steps
from canter.training.acting.compiled import fill
from canter.training.learners.learner import Learner
from canter.training.learners.player import Player

_TAPE_STEPS = 256  # enough that storing a tape and adding it to the statistics cost little a step


class LocalLearner(Learner):
    """An iteration is: step every lane, store, update if it is due, and choose the next actions."""

    lanes: Lanes
    kept: tuple[str, ...] = (*Learner.kept, "_stored")

    @abc.abstractmethod
    def _iterate(self) -> None:
        """Finish an iteration whose steps are on the tape, and begin the next."""

    @abc.abstractmethod
    def _acting_device(self) -> Device: ...

    @property
    def episodes(self) -> int:
        return self.collector.episodes

    def begin(self) -> None:
        self._use(self.statistics.scales())
        self._choose()

    def advance(self, steps: int, episodes: float, pauses: Callable[[], bool]) -> None:
        lanes, collector = self.lanes, self.collector
        singly, is_pausing = episodes < math.inf, False
        while lanes.steps < steps and collector.episodes < episodes and not is_pausing:
            if collector.step(1 if singly else steps - lanes.steps):
                self.is_whole = False
                self._iterate()
                self.is_whole = True
            is_pausing = pauses()

    def call(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return self.collector.call(method, args, kwargs)

    def state(self, with_rows: bool) -> dict[str, Any]:
        return super().state(with_rows) | state_of(self._player)

    def restore(self, state: dict[str, Any], rows: dict[str, Any] | None, step: int) -> None:
        super().restore(state, rows, step)
        restore(self._player, state)

    def env_state(self) -> dict[str, Any]:
        return env_state(self.collector)

    def revival(self, state: dict[str, Any]) -> Callable[[int], list[str]]:
        return Revival(self.collector, state).run

    def _hire(self, seeds: tuple[int, int], keeps_journal: bool) -> dict[str, Array]:
        self._tape_length = max(_TAPE_STEPS // self.lanes.count, 16)
        self._stored = 0  # iterations on the tape that the store already has
        self._device = self._acting_device()
        self._weights: tuple[Any, list[jax.Array]] = None, []  # a state, and its part that acts
        self._player = Player(
            self.policy,
            self._device,
            self.lanes,
            seeds,
            self._on_episode,
            self._tape_length,
            keeps_journal,
        )
        self.collector = self._player.collector
        return dict(self._player.acting.outputs.extras)

    def _use(self, scales: Scales) -> None:
        super()._use(scales)
        fill(self._player.acting.inputs.scales, scales)

    def _store_tape(self) -> tuple[Array, Steps]:
        """Give the store the steps that it lacks. Returns their ids [time, lane], and them."""
        collector = self.collector
        fresh, self._stored = slice(self._stored, collector.recorded), collector.recorded
        steps = collector.tape.at(fresh)
        return self.store.add(steps), steps

    def _clear_tape(self) -> None:
        self.statistics.observe(self.collector.tape.at(slice(self.collector.recorded)))
        self.collector.clear()
        self._stored = 0

    def _choose(self, rng: np.random.Generator | None = None) -> None:
        self._player.choose(self._acting_weights(), rng)

    def _acting_weights(self) -> list[jax.Array]:
        if self._weights[0] is not (state := self._state):
            self._weights = state, placed([state[x] for x in self._agent_positions], self._device)
        return self._weights[1]
