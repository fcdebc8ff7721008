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
from canter.nn.hardware import Device
from canter.nn.products import rounding
from canter.perception import Past
from canter.replay.reader import Reader, Transitions
from canter.replay.store import Store
from canter.steps import even_part, running_sums
from canter.training.acting.compiled import Call, fill
from canter.training.learners.learner import update_key
from canter.training.learners.local import LocalLearner


class _Inputs(NamedTuple):
    scales: Scales
    transitions: Transitions  # [time, lane]
    weight: Any  # [time, lane]
    continues: Any  # [time, lane]
    order: Any  # [minibatch, sequence, step]: positions in the flattened steps; -1 for padding
    step: Any
    previous_step: Any
    stream: Any
    updates: Any


class OnPolicyLearner(LocalLearner):
    """Without a memory, a sequence is one step. With one, the store keeps the carry of each."""

    kept: tuple[str, ...] = (*LocalLearner.kept, "_first_step", "_previous_step")

    def _acting_device(self) -> Device:
        return self.policy.device

    def _compile_passes(self, rows: int, time: int, lanes: int) -> tuple[Store, Call]:
        """A store of `rows` for each env, and the passes over steps [time, lanes]."""
        policy, algorithm, envs = self.policy, self.policy.algorithm, self.lanes.count
        assert isinstance(algorithm, OnPolicy)
        self._on_policy = algorithm
        capacity = (rows + policy.perception.reach) * envs
        store = Store(policy.spaces, capacity, envs, self._extras, policy.carries)
        self._reader = Reader(store, policy.perception, gamma=algorithm.gamma)
        self._first_step = 0  # of the steps being gathered: a decaying rate never reaches 0
        self._previous_step = 0
        self._epochs, most = algorithm.passes(time * lanes)

        length = even_part(time, min(algorithm.sequence_length, most) if algorithm.memory else 1)
        positions = np.full((-(-time // length) * length, lanes), -1)
        positions[:time] = np.arange(time * lanes).reshape(time, lanes)
        self._sequences = positions.reshape(-1, length, lanes).swapaxes(1, 2).reshape(-1, length)
        count = len(self._sequences)
        # Even minibatches: a last one of a few steps would get a whole gradient step of noise.
        size = even_part(count, count if most >= time * lanes else most // length)
        order = np.zeros((self._epochs * -(-count // size), size, length), np.int32)

        numbers, scalar = np.zeros((time, lanes), np.float32), np.zeros((), np.int32)
        transitions = policy.transitions(self._reader.steps(np.zeros((time, lanes), np.int64)))
        inputs = _Inputs(policy.first_scales, transitions, numbers, numbers, order, *[scalar] * 4)
        return store, self._compile(self._passes, inputs, size * length)

    def _frozen_scales(self) -> Scales:
        """Give the update the scales that the actions were chosen with. Returns the next ones."""
        fresh = self.statistics.scales()
        # No action depends on the rewards' scale, and the first policy is alike in every state.
        seen = self.scales if self.updates or self._is_pretrained else fresh
        fill(self._learning.inputs.scales, fresh._replace(mean=seen.mean, gain=seen.gain))
        return fresh

    def _learn(self, transitions: Transitions, weight: Array, continues: Array | int) -> None:
        started, inputs = time.perf_counter(), self._learning.inputs
        fill(inputs.transitions, transitions)
        inputs.weight[...], inputs.continues[...] = weight, continues
        inputs.previous_step[...] = self._previous_step
        inputs.step[...] = self._previous_step = self._first_step
        sequences = self._sequences
        for epoch in inputs.order.reshape(self._epochs, -1, *inputs.order.shape[1:]):
            padded = np.full((epoch.size // sequences.shape[1], sequences.shape[1]), -1)
            padded[: len(sequences)] = sequences.take(self._rng.permutation(len(sequences)), 0)
            epoch[...] = padded.reshape(epoch.shape[1], len(epoch), -1).swapaxes(0, 1)
        self._update(len(inputs.order), started)

    def _passes(self, state: Any, inputs: _Inputs) -> tuple[Any, dict[str, Any]]:
        algorithm = self._on_policy
        rollout = self.policy.batch(inputs.scales, inputs.transitions, inputs.weight)
        rounds = algorithm.precision == "bfloat16"
        with rounding(rounds):
            seen = self.policy.seeing(state, inputs.scales, rollout)
            targets = algorithm.targets(
                state, dataclasses.replace(seen, continues=inputs.continues)
            )
        rollout = dataclasses.replace(rollout, extras={**rollout.extras, **targets})
        steps = jax.tree.map(lambda x: x.reshape(inputs.weight.size, *x.shape[2:]), rollout)

        def update(state: Any, minibatch: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
            index, positions = minibatch[0], minibatch[1].ravel()
            batch = jax.tree.map(lambda x: jnp.take(x, positions, 0, mode="clip"), steps)
            now = _as_sequences(batch.now, steps.now, minibatch[1])
            batch = dataclasses.replace(batch, now=now, weight=batch.weight * (positions >= 0))
            previous = jnp.where(index == 0, inputs.previous_step, inputs.step)
            clock = nn.Clock(inputs.step, self.policy.budget, inputs.updates + index, previous)
            with rounding(rounds):
                batch = self.policy.seeing(state, inputs.scales, batch)
                result = algorithm.update(state, batch, update_key(inputs, index), clock)
            return result.state, result.metrics

        indices = jnp.arange(len(inputs.order), dtype=jnp.int32)
        state, metrics = jax.lax.scan(update, state, (indices, inputs.order))
        return state, {"metrics": {name: values.sum() for name, values in metrics.items()}}


def _as_sequences(view: nn.View, steps: nn.View, positions: jax.Array) -> nn.View:
    """The view of `steps` at positions [sequence, step], unrolled from each first one's carry."""
    if view.past is None or steps.past is None:
        return view
    values, pictures, action, is_first = jax.tree.map(
        lambda x: x.reshape(*positions.shape, *x.shape[1:]),
        (view.values, view.pictures, view.past.action, view.past.is_first),
    )
    carry = jnp.take(steps.past.carry, positions[:, 0], 0, mode="clip")
    past = Past(action, is_first, carry)
    return dataclasses.replace(view, values=values, pictures=pictures, past=past)


class RolloutLearner(OnPolicyLearner):
    free = (*LocalLearner.free, "_blocks")
    kept = (*OnPolicyLearner.kept, "_blocks")

    def _prepare(self) -> tuple[Store, Call]:
        algorithm, lanes = self.policy.algorithm, self.lanes
        assert isinstance(algorithm, Rollouts)
        self._length = int(algorithm.rollout)
        self._blocks: list[tuple[Array, Array, Array]] = []  # ids, live, ended
        # If every step ended an episode, each would take two rows.
        return self._compile_passes(2 * self._length, self._length, lanes.count)

    def _iterate(self) -> None:
        collector = self.collector
        is_whole = collector.iterations % self._length == 0
        if is_whole or collector.recorded == self._tape_length:
            ids, steps = self._store_tape()
            self._blocks.append((ids, steps.live.copy(), steps.ended.copy()))
            self._clear_tape()
        if is_whole:
            ids, live, ended = map(np.concatenate, zip(*self._blocks, strict=True))
            self._blocks.clear()
            next_scales = self._frozen_scales()
            continues = live & ~ended
            continues[:-1] &= live[1:]  # an episode that was cut ends before its wasted step
            self._learn(self._reader.steps(ids % self.store.size), live, continues)
            self._first_step = self.lanes.steps
            self._use(next_scales)
        self._choose()


class EpisodeLearner(OnPolicyLearner):
    kept = (*OnPolicyLearner.kept, "_starts")

    def _prepare(self) -> tuple[Store, Call]:
        algorithm = self.policy.algorithm
        assert isinstance(algorithm, Episodic)
        self._algorithm = algorithm
        self._finished: list[Transitions] = []
        store, call = self._compile_passes(4 * self._tape_length, algorithm.batch_size, 1)
        self._starts = store.cursor.copy()  # [lane]: the id of each open episode's first step
        return store, call

    def make_room(self, ids: int) -> None:
        if ids > 8 * (self.lanes.longest_episode + self.store.size) * self.lanes.count:
            raise ValueError(f"it claims {ids:,} rows")
        while self.store.size < ids:
            self.store.grow()

    def state(self, with_rows: bool) -> dict[str, Any]:
        return super().state(with_rows) | {"finished": list(map(jax.tree.leaves, self._finished))}

    def restore(self, state: dict[str, Any], rows: dict[str, Any] | None, step: int) -> None:
        super().restore(state, rows, step)
        form = jax.tree.structure(self._learning.inputs.transitions)
        self._finished = [jax.tree.unflatten(form, episode) for episode in state["finished"]]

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
        if (longest + 2 * collector.recorded + 2) * store.lanes > store.size:
            store.grow()
        self._store_tape()
        self._clear_tape()
        for lane in collector.restarted:
            final = store.cursor[lane] - store.lanes
            rows = np.arange(self._starts[lane], final, store.lanes) % store.size
            self._starts[lane] = store.cursor[lane]
            returns = running_sums(store.reward[rows][::-1], np.full(len(rows), gamma))[::-1]
            discount = gamma ** np.arange(len(rows), 0, -1)
            finals = np.full(len(rows), final % store.size)
            self._finished.append(self._reader.between(rows, finals, returns, discount))

    def _learn_from_episodes(self) -> None:
        steps = jax.tree.map(lambda *parts: np.concatenate(parts), *self._finished)
        self._finished.clear()
        next_scales, size = self._frozen_scales(), self._algorithm.batch_size
        # A memory needs its steps in order.
        count = len(steps.reward)
        order = np.arange(count) if self._algorithm.memory else self._rng.permutation(count)
        for part in np.array_split(order, -(-len(order) // size)):
            rows, weight = np.resize(part, (size, 1)), np.arange(size)[:, None] < len(part)
            self._learn(jax.tree.map(lambda x, rows=rows: x[rows], steps), weight, 0)
        self._first_step = self.lanes.steps
        self._use(next_scales)
