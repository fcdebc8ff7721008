"""Learning from fresh steps: one compiled call makes the targets and every pass over them."""

import dataclasses
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter import nn
from canter.algorithms import Episodic, OnPolicy, Rollouts
from canter.leaf import Array
from canter.nn.adapters import Scales
from canter.replay.store import Store, Transitions
from canter.steps import running_sums
from canter.training.compiled import Call, fill
from canter.training.learner import Learner, update_key


class _Inputs(NamedTuple):
    scales: Scales
    transitions: Transitions  # [time, lane]
    weight: Any  # [time, lane]
    continues: Any  # [time, lane]
    order: Any  # [minibatch, size]: positions in the flattened steps, or -1 for padding
    step: Any
    previous_step: Any
    stream: Any
    updates: Any


class OnPolicyLearner(Learner):
    def _compile_passes(self, time: int, lanes: int) -> Call:
        algorithm = self.policy.algorithm
        assert isinstance(algorithm, OnPolicy)
        self._on_policy = algorithm
        self._first_step = 0  # of the steps being gathered: a decaying rate never reaches 0
        self._epochs, most = algorithm.passes(time * lanes)
        # Even minibatches: a last one of a few steps would get a whole gradient step of noise.
        minibatches = -(-time * lanes // most)
        order = np.zeros((self._epochs * minibatches, -(-time * lanes // minibatches)), np.int32)
        numbers, scalar = np.zeros((time, lanes), np.float32), np.zeros((), np.int32)
        transitions = self.policy.transitions(self._extras, time, lanes)
        inputs = _Inputs(
            self.policy.first_scales, transitions, numbers, numbers, order, *[scalar] * 4
        )
        return self._compile(self._passes, inputs, order.shape[1])

    def _frozen_scales(self) -> Scales:
        """Give the update the scales that the actions were chosen with. Returns the next ones."""
        fresh = self.statistics.scales()
        # No action depends on the rewards' scale, and the first policy is alike in every state.
        seen = self.scales if self.updates else fresh
        fill(self._learning.inputs.scales, fresh._replace(mean=seen.mean, gain=seen.gain))
        return fresh

    def _learn(self, transitions: Transitions, weight: Array, continues: Array | int) -> None:
        started, inputs = time.perf_counter(), self._learning.inputs
        fill(inputs.transitions, transitions)
        inputs.weight[...], inputs.continues[...] = weight, continues
        inputs.previous_step[...] = inputs.step
        inputs.step[...] = self._first_step
        for epoch in inputs.order.reshape(self._epochs, -1, inputs.order.shape[1]):
            padded = np.full(epoch.size, -1)
            padded[: weight.size] = self._rng.permutation(weight.size)
            epoch[...] = padded.reshape(-1, len(epoch)).T
        self._update(len(inputs.order), started)

    def _passes(self, state: Any, inputs: _Inputs) -> tuple[Any, dict[str, Any]]:
        algorithm = self._on_policy
        rollout = self.policy.batch(inputs.scales, inputs.transitions, inputs.weight)
        targets = algorithm.targets(state, dataclasses.replace(rollout, continues=inputs.continues))
        rollout = dataclasses.replace(rollout, extras={**rollout.extras, **targets})
        steps = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), rollout)

        def update(state: Any, minibatch: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
            index, positions = minibatch
            batch = jax.tree.map(lambda x: jnp.take(x, positions, 0, mode="clip"), steps)
            batch = dataclasses.replace(batch, weight=batch.weight * (positions >= 0))
            previous = jnp.where(index == 0, inputs.previous_step, inputs.step)
            clock = nn.Clock(inputs.step, self.policy.budget, inputs.updates + index, previous)
            result = algorithm.update(state, batch, update_key(inputs, index), clock)
            return result.state, result.metrics

        indices = jnp.arange(len(inputs.order), dtype=jnp.int32)
        state, metrics = jax.lax.scan(update, state, (indices, inputs.order))
        return state, {"metrics": {name: values.sum() for name, values in metrics.items()}}


class RolloutLearner(OnPolicyLearner):
    def _prepare(self) -> tuple[Store, Call]:
        algorithm, lanes = self.policy.algorithm, self.lanes
        assert isinstance(algorithm, Rollouts)
        self._length = int(algorithm.rollout)
        self._blocks: list[tuple[Array, Array, Array]] = []  # ids, live, ended
        # If every step ended an episode, each would take two rows.
        store = Store(lanes.spaces, 2 * self._length * lanes.count, lanes.count, self._extras)
        return store, self._compile_passes(self._length, lanes.count)

    def _iterate(self) -> None:
        collector = self.collector
        is_whole = collector.iterations % self._length == 0
        if is_whole or collector.recorded == self._tape_length:
            steps = collector.tape.at(slice(collector.recorded))
            self._blocks.append((self._store_tape(), steps.live.copy(), steps.ended.copy()))
            self._clear_tape()
        if is_whole:
            ids, live, ended = map(np.concatenate, zip(*self._blocks, strict=True))
            self._blocks.clear()
            next_scales = self._frozen_scales()
            self._learn(self.store.read(ids, 1, self._on_policy.gamma), live, live & ~ended)
            self._first_step = self.lanes.steps
            self._use(next_scales)
        self._choose()


class EpisodeLearner(OnPolicyLearner):
    def _prepare(self) -> tuple[Store, Call]:
        algorithm, lanes = self.policy.algorithm, self.lanes
        assert isinstance(algorithm, Episodic)
        self._algorithm = algorithm
        self._finished: list[Transitions] = []
        store = Store(lanes.spaces, 4 * self._tape_length * lanes.count, lanes.count, self._extras)
        self._starts = store.cursor.copy()  # [lane]: the id of each open episode's first step
        return store, self._compile_passes(algorithm.batch_size, 1)

    def _iterate(self) -> None:
        collector = self.collector
        if collector.restarted or collector.recorded == self._tape_length:
            self._gather()
        if len(self._finished) >= self._algorithm.episodes:
            self._learn_from_episodes()
        self._choose()

    def _gather(self) -> None:
        store, collector, gamma = self.store, self.collector, self._algorithm.gamma
        longest = (store.cursor - self._starts).max() // store.lanes
        if longest > self.lanes.longest_episode:
            raise self.lanes.endless("training", "or use PPO, which needs no whole episodes")
        if (longest + 2 * collector.recorded + 1) * store.lanes > store.size:
            store.grow()
        last_ids = self._store_tape()[-1]
        self._clear_tape()
        for lane in collector.restarted:
            final = last_ids[lane] + store.lanes
            rows = np.arange(self._starts[lane], final, store.lanes) % store.size
            self._starts[lane] = store.cursor[lane]
            returns = running_sums(store.reward[rows][::-1], np.full(len(rows), gamma))[::-1]
            discount = gamma ** np.arange(len(rows), 0, -1)
            finals = np.full(len(rows), final % store.size)
            self._finished.append(store.between(rows, finals, returns, discount))

    def _learn_from_episodes(self) -> None:
        steps = jax.tree.map(lambda *parts: np.concatenate(parts), *self._finished)
        self._finished.clear()
        next_scales, size = self._frozen_scales(), self._algorithm.batch_size
        order = self._rng.permutation(len(steps.reward))
        for part in np.array_split(order, -(-len(order) // size)):
            rows, weight = np.resize(part, (size, 1)), np.arange(size)[:, None] < len(part)
            self._learn(jax.tree.map(lambda x, rows=rows: x[rows], steps), weight, 0)
        self._first_step = self.lanes.steps
        self._use(next_scales)
