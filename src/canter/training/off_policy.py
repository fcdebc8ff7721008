"""Learning from a replay: one compiled call makes the updates that are due and the next actions."""

import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter import nn
from canter.algorithms import OffPolicy
from canter.nn.adapters import Scales
from canter.nn.products import rounding
from canter.replay.sampling import uniform
from canter.replay.store import Store, Transitions
from canter.training.compiled import Call
from canter.training.learner import Learner, update_key
from canter.training.policy import Moment

_MOST_UPDATES_IN_A_CALL = 32  # bounds the memory of the batches sent together


class _Inputs(NamedTuple):
    moment: Moment
    transitions: Transitions  # [updates * batch]
    count: Any  # how many of the batches to use
    stream: Any
    updates: Any

    @property
    def scales(self) -> Scales:
        return self.moment.scales


class OffPolicyLearner(Learner):
    def _prepare(self) -> tuple[Store, Call]:
        algorithm, lanes = self.policy.algorithm, self.lanes
        assert isinstance(algorithm, OffPolicy)
        self._algorithm = algorithm
        self._warmup = int(algorithm.warmup)
        rounds = -(-lanes.count // algorithm.train_every)
        self._most = min(rounds * algorithm.updates, _MOST_UPDATES_IN_A_CALL)
        self._observed = 0  # iterations that the statistics have seen

        transitions = self.policy.transitions(self._extras, self._most * algorithm.batch_size)
        scalar = np.zeros((), np.int32)
        inputs = _Inputs(self.policy.moment(lanes.count), transitions, scalar, scalar, scalar)
        call = self._compile(self._update_and_act, inputs, algorithm.batch_size)
        self._columns = jax.tree.leaves(call.inputs.transitions)
        capacity = min(int(algorithm.buffer_size), 2 * (self.policy.budget + lanes.count))
        return Store(lanes.spaces, capacity, lanes.count, self._extras), call

    def _iterate(self) -> None:
        algorithm, recorded = self._algorithm, self.collector.recorded
        rounds = max(self.lanes.steps - self._warmup, 0) // algorithm.train_every
        due = rounds * algorithm.updates - self.updates
        # While the statistics are young they move fast, so their intervals start short and double.
        refresh = recorded == self._tape_length or recorded >= self._observed
        if due or refresh:
            self._store_tape()
        if refresh:
            self._observed += recorded
            self._clear_tape()
            self._use(self.statistics.scales())
        if due:
            self._learn(due)
        else:
            self._choose()

    def _choose(self) -> None:
        if self.lanes.steps < self._warmup:
            self.collector.begin(self.lanes.spaces.random_actions(self._rng, self.lanes.count))
        else:
            super()._choose()

    def _learn(self, due: int) -> None:
        algorithm, inputs = self._algorithm, self._learning.inputs
        self._describe(inputs.moment)
        while due:
            started = time.perf_counter()
            rows = uniform(self.store, self._rng, self._most * algorithm.batch_size)
            drawn = self.store.read(rows, algorithm.n_step, algorithm.gamma)
            for column, values in zip(self._columns, jax.tree.leaves(drawn), strict=True):
                column[...] = values
            inputs.count[...] = count = min(due, self._most)
            self._update(count, started)
            due -= count
        self._begin(self._learning.outputs["decision"])

    def _update_and_act(self, state: Any, inputs: _Inputs) -> tuple[Any, dict[str, Any]]:
        algorithm, size = self._algorithm, self._algorithm.batch_size

        def step_of(update: jax.Array) -> jax.Array:
            # The schedule's own step, so that the number of envs does not move a target's copy.
            return self._warmup + (update // algorithm.updates + 1) * algorithm.train_every

        def update(state: Any, index: Any) -> tuple[Any, dict[str, jax.Array]]:
            raw = jax.tree.map(
                lambda x: x.reshape(-1, size, *x.shape[1:])[index], inputs.transitions
            )
            batch = self.policy.batch(inputs.scales, raw, jnp.ones(size, jnp.float32))
            done = inputs.updates + index
            clock = nn.Clock(step_of(done), self.policy.budget, done, step_of(done - 1))
            with rounding(algorithm.precision == "bfloat16"):
                result = algorithm.update(state, batch, update_key(inputs, index), clock)
            return result.state, {k: jnp.asarray(x, jnp.float32) for k, x in result.metrics.items()}

        def update_and_add(index: jax.Array, carried: Any) -> Any:
            state, metrics = update(carried[0], index)
            return state, jax.tree.map(jnp.add, carried[1], metrics)

        if self._most == 1:
            state, sums = update(state, 0)
        else:
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(update, state, 0)[1])
            state, sums = jax.lax.fori_loop(0, inputs.count, update_and_add, (state, zeros))
        return state, {"decision": self.policy.explore(state, inputs.moment), "metrics": sums}
