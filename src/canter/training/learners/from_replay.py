"""Updates from a replay, whoever fills it."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter import nn
from canter.algorithms import OffPolicy
from canter.errors import CanterError
from canter.leaf import Array
from canter.nn.adapters import Scales
from canter.nn.hardware import is_accelerated, learning_device
from canter.nn.products import rounding
from canter.replay.pieces import Pieces
from canter.replay.reader import Transitions
from canter.replay.store import Store
from canter.steps import Steps
from canter.training.acting.compiled import Call, Program, fill
from canter.training.acting.policy import Moment
from canter.training.learners.experience import Experience
from canter.training.learners.learner import Learner, update_key

_MOST_UPDATES_IN_A_CALL = 32  # bounds the memory of the batches sent together
# Storing one step, or drawing one small batch, costs almost as much as doing so for many.
_MOST_CALLS_DRAWN, _MOST_BYTES_DRAWN = 16, 500_000
_LOGGED_AT_ONCE = 256  # steps


class _Inputs(NamedTuple):
    moment: Moment
    transitions: Transitions  # [updates * batch]
    weight: Any  # None if every one is 1
    count: Any  # how many of the batches to use
    stream: Any
    updates: Any
    first_step: Any  # of the schedule of updates

    @property
    def scales(self) -> Scales:
        return self.moment.scales


class ReplayLearner(Learner):
    has_replay = True
    free: tuple[str, ...] = (*Learner.free, "_drawn")
    own = "_delay", "_drawn"  # what it adds to `kept`

    def _prepare(self) -> tuple[Store, Call]:
        algorithm, lanes = self.policy.algorithm, self.lanes
        assert isinstance(algorithm, OffPolicy)
        self._algorithm = algorithm
        self._warmup = int(algorithm.warmup)
        self._delay = 0  # steps spent on refilling a replay that a checkpoint left out
        rounds = -(-lanes.count // algorithm.train_every)
        self._most = min(rounds * algorithm.updates, _MOST_UPDATES_IN_A_CALL)
        if algorithm.prioritized:  # each batch is drawn by the errors of the one before
            self._most = 1
        self._runs_ahead = is_accelerated() and not algorithm.prioritized
        self._wide: Steps | None = None

        self.experience = experience = Experience(
            self.policy, lanes, self._extras, self._rng, self._has_dataset
        )
        inputs = self._example(self._most * experience.batch)
        call = self._compile(self._updates, inputs, algorithm.batch_size)
        self._columns = jax.tree.leaves((call.inputs.transitions, call.inputs.weight))
        self._drawn: list[tuple[Array, ...]] = []  # the `_columns` of the next calls
        fitting = _MOST_BYTES_DRAWN // sum(column.nbytes for column in self._columns)
        self._calls_drawn = 1 if algorithm.prioritized else min(max(fitting, 1), _MOST_CALLS_DRAWN)
        self._rating = None
        if algorithm.new_priority == "error":
            # A few steps more than the new ones cost little, and batch normalisation needs them.
            self._rated_at_once = min(max(lanes.count, algorithm.train_every, 16), experience.batch)
            inputs = self._example(self._rated_at_once)
            self._rating = Call(
                Program(self._errors, self._state_example, inputs, 0, learning_device())
            )
        return experience.store, call

    def pieces(self) -> Pieces:
        return Pieces(self.store, self.experience.columns())

    def state(self, with_rows: bool) -> dict[str, Any]:
        return super().state(with_rows) | {"experience": self.experience.state(with_rows)}

    def restore(self, state: dict[str, Any], rows: dict[str, Any] | None, step: int) -> None:
        super().restore(state, rows, step)
        self.experience.restore(state["experience"], rows)
        if rows is None and step:
            algorithm = self._algorithm
            done = self.updates // algorithm.updates * algorithm.train_every
            refill = max(self._warmup, algorithm.batch_size, 2 * self.lanes.count)
            self._delay = step + refill - self._warmup - done

    def _example(self, starts: int) -> _Inputs:
        transitions, weight = self.experience.example(starts)
        moment, scalar = self.policy.moment(self._acting_lanes()), np.zeros((), np.int32)
        return _Inputs(moment, self.policy.transitions(transitions), weight, *[scalar] * 4)

    def preload(self, episodes: Iterator[Steps]) -> None:
        """Before `begin`. Each episode goes to the emptiest lane, and has no carries or extras."""
        self._use(self.statistics.scales())
        for episode in episodes:
            lane = int(self.store.cursor.argmin())
            for first in range(0, len(episode.reward), _LOGGED_AT_ONCE):
                block = episode.at(slice(first, first + _LOGGED_AT_ONCE))
                self._absorb([(slice(lane, lane + 1), block)])
            if self.store.cursor[lane] >= self.store.size + self.lanes.count:
                raise CanterError(
                    "The dataset's episodes are too long for each env's part of the replay. Raise "
                    f"buffer_size above {self.store.size:,}, or use fewer envs."
                )
        self._wide = None

    def _acting_lanes(self) -> int:
        return 0

    def _after_updates(self, state: Any, moment: Moment) -> dict[str, Any]:
        """More outputs of the compiled call."""
        return {}

    @property
    def _random_steps(self) -> int:
        return 0 if self._is_pretrained else self._warmup

    def _due(self) -> int:
        """The updates that the steps so far have earned, and that are yet to be made."""
        algorithm = self._algorithm
        rounds = max(self.lanes.steps - self._warmup - self._delay, 0) // algorithm.train_every
        return max(rounds * algorithm.updates - self.updates, 0)

    def _absorb(self, parts: Sequence[tuple[slice, Steps]]) -> None:
        """Take in steps [time, lane] that only some lanes have taken. The others are not live."""
        time = max(len(steps.reward) for _, steps in parts)
        if self._wide is None or len(self._wide.reward) < time:
            policy, lanes = self.policy, self.lanes
            self._wide = Steps.zeros(
                lanes.spaces,
                time,
                lanes.count,
                self._extras,
                policy.carries,
                policy.perception.hindsight,
            )
        wide = self._wide.at(slice(time))
        wide.live[...] = wide.ended[...] = wide.reward[...] = 0
        for span, steps in parts:
            wide.put(span, steps)
        fresh = self.experience.add(self.store.add(wide), wide)
        self.statistics.observe(wide)
        self._rate(fresh)

    def _learn(self, due: int) -> int:
        """One compiled call. Returns the updates that it made."""
        started, inputs = time.perf_counter(), self._learning.inputs
        inputs.first_step[...] = self._warmup + self._delay
        if not self._drawn:
            self._draw()
        for column, values in zip(self._columns, self._drawn.pop(), strict=True):
            column[...] = values
        inputs.count[...] = count = min(due, self._most)
        self._update(count, started)
        if self._algorithm.prioritized:
            self._write_back(self._learning.outputs["errors"])
        return count

    def _draw(self) -> None:
        calls = self._calls_drawn
        drawn = self.experience.draw(calls * self._most * self.experience.batch)
        pairs = zip(self._columns, jax.tree.leaves(drawn), strict=True)
        self._drawn = list(zip(*(x.reshape(calls, *to.shape) for to, x in pairs), strict=True))

    def _rate(self, starts: Array) -> None:
        """Give new steps the priorities of their own errors, if that is the setting."""
        if (call := self._rating) is None:
            return
        inputs, size = call.inputs, self._rated_at_once
        fill(inputs.scales, self.scales)
        inputs.stream[...], inputs.updates[...] = self._update_stream, self.updates
        inputs.first_step[...] = self._warmup + self._delay
        for first in range(0, len(starts), size):
            read = self.experience.read(self.experience.padded(starts[first : first + size], size))
            fill((inputs.transitions, inputs.weight), read)
            call.read(self._state)
            self._write_back(call.outputs)

    def _write_back(self, errors: Array) -> None:
        if not math.isfinite(errors.sum()):
            raise self._diverged("a TD error")
        self.experience.write_back(errors)

    def _errors(self, state: Any, inputs: _Inputs) -> jax.Array:
        # The compiler drops the gradient step, whose result is not used.
        return self._gradient_step(state, inputs, 0, 1).errors

    def _gradient_step(self, state: Any, inputs: _Inputs, index: Any, of: int) -> nn.Update[Any]:
        """On the `index`th `of` the batches in `inputs`."""
        algorithm = self._algorithm

        def step_of(update: jax.Array) -> jax.Array:
            # The schedule's own step, so that the number of envs does not move a target's copy.
            return inputs.first_step + (update // algorithm.updates + 1) * algorithm.train_every

        raw, weight = jax.tree.map(
            lambda x: x.reshape(of, -1, *x.shape[1:])[index], (inputs.transitions, inputs.weight)
        )
        weight = jnp.ones_like(raw.reward) if weight is None else weight
        batch = self.policy.batch(inputs.scales, raw, weight, self.experience.burn_in)
        done = inputs.updates + index
        clock = nn.Clock(step_of(done), self.policy.budget, done, step_of(done - 1))
        with rounding(algorithm.precision == "bfloat16"):
            batch = self.policy.seeing(state, inputs.scales, batch)
            result = algorithm.update(state, batch, update_key(inputs, index), clock)
        if algorithm.prioritized and jnp.shape(result.errors) != weight.shape:
            raise CanterError(
                f"Priorities need one error for each step, of shape {weight.shape}, but "
                f"{type(algorithm).__name__}.update gave {jnp.shape(result.errors)}."
            )
        metrics = {name: jnp.asarray(x, jnp.float32) for name, x in result.metrics.items()}
        return result._replace(metrics=metrics)

    def _updates(self, state: Any, inputs: _Inputs) -> tuple[Any, dict[str, Any]]:
        def update_and_add(index: jax.Array, carried: Any) -> Any:
            state, _, metrics = self._gradient_step(carried[0], inputs, index, self._most)
            return state, jax.tree.map(jnp.add, carried[1], metrics)

        outputs = {}
        if self._most == 1:
            state, errors, sums = self._gradient_step(state, inputs, 0, 1)
            outputs = {"errors": errors} if self._algorithm.prioritized else {}
        else:
            first = jax.eval_shape(lambda x: self._gradient_step(x, inputs, 0, self._most), state)
            zeros = jax.tree.map(jnp.zeros_like, first.metrics)
            state, sums = jax.lax.fori_loop(0, inputs.count, update_and_add, (state, zeros))
        return state, {"metrics": sums, **outputs, **self._after_updates(state, inputs.moment)}
