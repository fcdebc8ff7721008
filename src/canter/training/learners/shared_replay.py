"""Learning from one replay that actors feed at the same time.

An actor steps only when it is given an order, and has one at a time. That bounds every queue, and
lets the learner hold the ratio of updates to steps by the orders that it withholds.
"""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from canter.algorithms import OffPolicy
from canter.envs.journal import Call, copied, latest, repeatable
from canter.leaf import Array
from canter.remote.crew import STARTING, Post, settled
from canter.remote.host import LostError
from canter.steps import Steps
from canter.training.fleet import Fleet
from canter.training.learners.actor import Block, Order
from canter.training.learners.from_replay import ReplayLearner
from canter.training.learners.learner import Learner

_BLOCK_UPDATES, _MOST_BLOCK_STEPS = 16, 512  # what one order is worth
_LONGEST_BLOCK, _MOST_BLOCKS_A_SECOND = 0.25, 200  # seconds; many actors get longer
_LEAD = 2  # the blocks for each actor by which steps may be ahead of updates
_LOOK_UP = 0.1  # seconds between looks at the signals while waiting


@dataclass
class _Seat:
    """What the learner knows of one actor."""

    post: Post
    lanes: slice
    order: int | None = None  # the number of the one that it is working on
    ordered: int = 0  # its steps
    weights_at: int = -1  # the updates behind the weights that it has


class SharedReplayLearner(ReplayLearner):
    lanes: Fleet
    kept = (
        *Learner.kept,
        *ReplayLearner.own,
        "_episodes",
        "_is_open",
        "_refreshed",
        "_waited",
        "_busy",
    )

    def _hire(self, seeds: tuple[int, int], keeps_journal: bool) -> dict[str, Array]:
        fleet, algorithm, policy = self.lanes, self.policy.algorithm, self.policy
        assert isinstance(algorithm, OffPolicy)
        size = min(_BLOCK_UPDATES * algorithm.train_every // algorithm.updates, _MOST_BLOCK_STEPS)
        self._iterations = max(size // fleet.each, 1)  # in a block
        self._seats = [
            _Seat(post, slice(number * fleet.each, (number + 1) * fleet.each))
            for number, post in enumerate(fleet.crew.posts)
        ]
        for seat in self._seats:  # they compile while the learner does
            self._send_compile(seat)
        self._seed = seeds[0]
        self._orders = self._episodes = 0
        self._is_open = np.zeros(fleet.count, bool)  # whether a lane's last stored step goes on
        self._calls: list[Call] = []
        self._stored_calls: list[Call] = []
        self._lags: list[int] = []
        self._waited = 0.0
        self._busy = [0.0, 0.0]  # seconds that actors could have stepped for, and that they did
        self._weights: tuple[int, list[Array]] = -1, []
        self._refreshed = 0  # the step at which the scales were last renewed
        moment = policy.moment(fleet.count)
        extras = jax.eval_shape(policy.explore, policy.agent_state, moment).extras
        return {name: np.zeros(x.shape, x.dtype) for name, x in extras.items()}

    @property
    def episodes(self) -> int:
        return self._episodes

    def begin(self) -> None:
        self._use(self.statistics.scales())
        self._reset_all()

    def advance(self, steps: int, episodes: float, pauses: Callable[[], bool]) -> None:
        started, is_pausing = time.perf_counter(), False
        while not is_pausing:
            self.lanes.crew.check()
            is_wanted = self._give_orders(steps if self._episodes < episodes else 0)
            due = self._due()
            if not (due or is_wanted or any(seat.ordered for seat in self._seats)):
                break
            if due:
                self._learn(due)
            self._receive(0 if due else _LOOK_UP)
            is_pausing = self.lanes.steps < steps and pauses()  # the last steps get their updates
        self._busy[0] += (time.perf_counter() - started) * len(self._seats)

    def call(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        stored, results = copied(args, kwargs), []
        for seat in self._seats:
            results += self._ask(seat, method, args, kwargs)
        self.lanes.call(method, *args, **kwargs)
        self._calls = latest([*self._calls, Call(0, method, args, kwargs)])
        self._stored_calls = latest([*self._stored_calls, Call(0, method, *stored)])
        return results

    def env_state(self) -> dict[str, Any]:
        return {"steps": self.lanes.steps, "calls": self._stored_calls}

    def revival(self, state: dict[str, Any]) -> Callable[[int], list[str]]:
        calls, notes = repeatable(state["calls"])

        def revive(seed: int) -> list[str]:
            self.lanes.steps, self._seed = int(state["steps"]), seed
            self._cut(slice(None))
            for call in calls:
                self.call(call.method, call.args, call.kwargs)
            self._reset_all()
            return notes

        return revive

    def take_metrics(self) -> dict[str, float]:
        lags, self._lags = self._lags, []
        return super().take_metrics() | {
            "time/learner_wait_seconds": self._waited,
            "actors/wait_seconds": max(self._busy[0] - self._busy[1], 0) / len(self._seats),
            **({"actors/policy_lag": sum(lags) / len(lags)} if lags else {}),
        }

    def _give_orders(self, steps: int) -> bool:
        """To the idle actors, within the limiter. Returns whether steps remain to be ordered."""
        algorithm, seats, each = self._algorithm, self._seats, self.lanes.each
        promised = self.lanes.steps + sum(seat.ordered for seat in seats)
        paid = self.updates // algorithm.updates * algorithm.train_every
        lead = max(_LEAD * self._iterations * self.lanes.count, 2 * algorithm.train_every)
        allowed = self._warmup + self._delay + paid + lead
        # In turn, so that no actor is starved when the learner is the limit.
        for seat in sorted((x for x in seats if not x.post.pending), key=lambda x: x.weights_at):
            # The last steps are shared out, so that no actor is left to finish alone.
            iterations = min(self._iterations, math.ceil((steps - promised) / self.lanes.count))
            if iterations <= 0 or promised + iterations * each > allowed:
                break
            self._order(seat, iterations, promised)
            promised += seat.ordered
        return promised < steps

    def _order(self, seat: _Seat, iterations: int, first_step: int) -> None:
        if self._weights[0] != self.updates:
            self._weights = self.updates, self.agent_weights()
        weights = self._weights[1] if seat.weights_at != self.updates else None
        self._orders += 1
        seat.order, seat.ordered = self._orders, iterations * self.lanes.each
        seat.weights_at = self.updates
        seconds = max(_LONGEST_BLOCK, len(self._seats) / _MOST_BLOCKS_A_SECOND)
        order = Order(
            seat.order, iterations, seconds, first_step, self._random_steps, weights, self.scales
        )
        seat.post.send("step", order, seconds=seat.post.duty.timeout + seconds)

    def _receive(self, seconds: float) -> None:
        started = time.perf_counter()
        requests = settled(self.lanes.crew.posts, seconds)
        self._waited += time.perf_counter() - started if seconds else 0
        blocks = []
        for request in requests:
            seat = next(seat for seat in self._seats if seat.post is request.post)
            if request.is_lost:
                self._mend(seat)
            elif isinstance(answer := request.result(), Block):
                blocks.append((seat, answer))
        self.accept(blocks)

    def accept(self, blocks: list[tuple[_Seat, Block]]) -> None:
        """Store each block that answers its actor's open order. Any other is a repeat."""
        parts = []
        for seat, block in blocks:
            if block.number != seat.order:
                continue
            seat.order, seat.ordered = None, 0
            steps = block.steps
            parts.append((seat.lanes, steps))
            self._is_open[seat.lanes] = steps.live[-1] & ~steps.ended[-1]
            self.lanes.steps += int(np.count_nonzero(steps.live))
            self._lags.append(self.updates - seat.weights_at)
            self._busy[1] += block.seconds
            self._episodes += len(block.episodes)
            for episode in block.episodes:
                self._on_episode(episode._replace(lane=episode.lane + seat.lanes.start))
        if parts:
            self._absorb(parts)
        # While the statistics are young they move fast, so their intervals start short and double.
        if self.lanes.steps > self._refreshed + min(self._refreshed, 256):
            self._refreshed = self.lanes.steps
            self._use(self.statistics.scales())

    def _cut(self, lanes: slice) -> None:
        """Close their open episodes as truncated, by a step that is not live."""
        is_open = self._is_open[lanes]
        if is_open.any():
            wasted = Steps.zeros(self.lanes.spaces, 1, len(is_open), {})
            self._absorb([(lanes, wasted._replace(live=wasted.ended, ended=is_open[None]))])
            is_open[:] = False

    def _mend(self, seat: _Seat) -> None:
        """Its actor was lost, and with it the block that it had not yet delivered."""
        seat.order, seat.ordered, seat.weights_at = None, 0, -1
        self._cut(seat.lanes)
        if seat.post.failure is None:
            self.lanes.send_build(seat.post)
            self._send_compile(seat)
            for call in self._calls:
                seat.post.send("call", *call[1:])
            self._begin(seat)

    def _send_compile(self, seat: _Seat) -> None:
        policy = self.policy
        seat.post.send("compile", policy.algorithm, policy.seed, policy.budget, seconds=STARTING)

    def _begin(self, seat: _Seat) -> None:
        entropy = [self._seed, seat.lanes.start, seat.post.restarts]
        seat.post.send("reset", entropy, self._iterations)

    def _reset_all(self) -> None:
        waited = self._waited
        for seat in self._seats:
            self._begin(seat)
        while any(seat.post.pending for seat in self._seats):
            self._receive(_LOOK_UP)
            self.lanes.crew.check()
        self._waited = waited  # starting is not waiting for steps

    def _ask(self, seat: _Seat, *call: Any) -> list[Any]:
        while True:
            while seat.post.pending:
                self._receive(_LOOK_UP)
            with contextlib.suppress(LostError):
                return seat.post.ask("call", *call)
            self._mend(seat)
