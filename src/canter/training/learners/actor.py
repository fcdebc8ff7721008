"""The far end of an actor: it steps its own envs with the weights that it was last sent."""

import time
from typing import Any, NamedTuple

import jax
import numpy as np

from canter.algorithms import Algorithm
from canter.envs.collector import Episode
from canter.envs.making import Numbering
from canter.envs.task import Suite
from canter.nn.adapters import Scales
from canter.nn.hardware import acting_device, keep_scratch_memory
from canter.remote.host import portable
from canter.steps import Steps
from canter.training.acting.compiled import fill
from canter.training.acting.policy import Policy
from canter.training.fleet import Survey
from canter.training.learners.player import Player


class Order(NamedTuple):
    number: int
    iterations: int  # at most
    seconds: float  # after which a slow env's steps are sent as they are
    first_step: int  # of the run, for schedules
    random_steps: int  # of the run
    weights: list[Any] | None  # None if it already has the latest
    scales: Scales


class Block(NamedTuple):
    number: int  # of its order
    steps: Steps
    episodes: list[Episode]
    seconds: float


class Actor:
    def __init__(self) -> None:
        self._cpu = acting_device()  # a thread's process may have a GPU, which is the learner's
        self._episodes: list[Episode] = []
        self._built: list[Any] = []

    def build(self, suite: Suite, copies: int | None, numbering: Numbering) -> Survey:
        lanes = self._lanes = suite.build(copies, lambda spaces: 1, numbering)
        self._built.append(lanes)
        objects = lanes.objects if numbering.is_threaded else []
        return Survey(lanes.spaces, lanes.tasks, lanes.count, objects)

    def compile(self, algorithm: Algorithm, seed: int, budget: int) -> None:
        self._policy = Policy(algorithm, self._lanes.spaces, seed, budget)
        _ = self._policy.call("explore", self._lanes.count, self._cpu).program.run
        if self._policy.perception.pictures:
            keep_scratch_memory()

    def reset(self, entropy: list[int], iterations: int) -> None:
        self._rng = np.random.default_rng(entropy)
        first, second = self._rng.integers(2**31, size=2).tolist()
        self._player = Player(
            self._policy, self._cpu, self._lanes, (first, second), self._episodes.append, iterations
        )

    def step(self, order: Order) -> Block:
        started, lanes, player = time.perf_counter(), self._lanes, self._player
        collector, lanes.steps = player.collector, order.first_step
        if order.weights is not None:
            self._weights = jax.device_put(order.weights, self._cpu)
        fill(player.acting.inputs.scales, order.scales)
        collector.clear()
        self._episodes.clear()
        seconds = 0.0
        while collector.recorded < order.iterations and seconds < order.seconds:
            player.choose(self._weights, self._rng if lanes.steps < order.random_steps else None)
            collector.step(lanes.count)
            seconds = time.perf_counter() - started
        steps = collector.tape.at(slice(collector.recorded))
        if steps.info is not None:
            steps.info.flat[:] = [portable(info or {}) for info in steps.info.flat]
        episodes = [episode._replace(info=portable(episode.info)) for episode in self._episodes]
        return Block(order.number, steps, episodes, seconds)

    def call(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        return self._lanes.call(method, *args, **kwargs)

    def close(self) -> None:
        for lanes in self._built:
            lanes.close()
