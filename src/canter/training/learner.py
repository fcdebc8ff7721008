"""The training loop. Subclasses say when to learn and from which steps."""

import abc
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from canter.envs.collector import Collector, Episode
from canter.envs.lanes import Lanes
from canter.errors import CanterError, DivergedError
from canter.kept import restore, state_of
from canter.leaf import Array
from canter.nn.adapters import Scales
from canter.nn.hardware import keep_scratch_memory
from canter.nn.model import ready_to_train, without_training
from canter.replay.pieces import Pieces
from canter.replay.store import Store
from canter.steps import Steps
from canter.training.compiled import Call, Program, fill
from canter.training.policy import Decision, Moment, Policy, random_key
from canter.training.recall import Recall
from canter.training.statistics import Statistics

_TAPE_STEPS = 256  # enough that storing a tape and adding it to the statistics cost little a step


class Learner(abc.ABC):
    """An iteration is: step every lane, store, update if it is due, and choose the next actions."""

    has_replay = False
    free: tuple[str, ...] = ("_noise", "_metrics")
    kept: tuple[str, ...] = (
        *("collector", "statistics", "scales", "updates", "learning_seconds", *free),
        *("_rng", "_recall", "_stored", "_updates_reported", "_is_pretrained"),
    )

    def __init__(
        self,
        policy: Policy,
        lanes: Lanes,
        seeds: np.random.SeedSequence,
        on_episode: Callable[[Episode], None],
        start: tuple[Any, Scales, int] | None = None,
        keeps_journal: bool = False,
    ) -> None:
        """`start` has a trained state, its scales, and the steps that they were measured over."""
        if policy.perception.pictures:
            keep_scratch_memory()
        self.policy = policy
        self.lanes = lanes
        self.updates = 0
        self.learning_seconds = 0.0
        env_seed, self._acting_stream, self._update_stream = (seeds.generate_state(3) >> 1).tolist()
        self._rng = np.random.default_rng(seeds.spawn(1)[0])

        self._acting = policy.call("explore", lanes.count)
        self._extras: dict[str, Array] = self._acting.outputs.extras
        self._noise: Array | None = None
        self._tape_length = max(_TAPE_STEPS // lanes.count, 16)
        self._recall = Recall(policy, lanes.count) if policy.perception.history else None
        self.collector = Collector(
            lanes,
            env_seed,
            on_episode,
            self._tape_length,
            self._extras,
            policy.carries,
            keeps_info=policy.perception.hindsight,
            keeps_journal=keeps_journal,
        )
        self._stored = 0  # iterations on the tape that the store already has
        self.statistics = Statistics(policy.algorithm, lanes.spaces, lanes.count)
        self._is_pretrained = start is not None
        if start is not None:  # a long past would keep the statistics from following a new env
            self.statistics.start_at(start[1], min(start[2], policy.budget))

        self._state_example = jax.jit(ready_to_train)(start[0] if start else policy.first_state)
        paths = jax.tree.leaves_with_path(self._state_example)
        self._names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in paths]
        self._state, structure = jax.tree.flatten(self._state_example)
        positions = jax.tree.unflatten(structure, range(len(self._state)))
        self._agent_positions = jax.tree.leaves(without_training(positions))
        self._metrics: dict[str, float] = {}
        self._updates_reported = 0

        self.store, self._learning = self._prepare()
        self._use(self.statistics.scales())
        self._choose()

    @abc.abstractmethod
    def _prepare(self) -> tuple[Store, Call]:
        """The store, and the compiled update. Its inputs have `scales`."""

    @abc.abstractmethod
    def _iterate(self) -> None:
        """Finish an iteration whose steps are on the tape, and begin the next."""

    def advance(self, steps: int, episodes: float, pauses: Callable[[], bool]) -> None:
        """Go on until the totals reach `steps` or `episodes`, or until it is time to pause."""
        lanes, collector = self.lanes, self.collector
        singly, is_pausing = episodes < math.inf, False
        while lanes.steps < steps and collector.episodes < episodes and not is_pausing:
            if collector.step(1 if singly else steps - lanes.steps):
                self._iterate()
            is_pausing = pauses()

    def agent_weights(self) -> list[Array]:
        """A copy of the leaves of the policy's `agent_state`."""
        weights = [np.array(self._state[position]) for position in self._agent_positions]
        if not all(np.isfinite(each).all() for each in weights):
            raise self._diverged("a weight")
        return weights

    def pieces(self) -> Pieces:
        return Pieces(self.store, {})

    def make_room(self, ids: int) -> None:  # noqa: B027
        """Before rows that span that many ids are restored."""

    def state(self, with_rows: bool) -> dict[str, Any]:
        """All but the store's rows."""
        arrays = dict(zip(self._names, map(np.asarray, self._state), strict=True))
        for name, array in arrays.items():
            if np.isnan(array).any() or ("weights" in name and np.isinf(array).any()):
                raise self._diverged(name)
        return {**state_of(self), "arrays": arrays}

    def restore(self, state: dict[str, Any], rows: dict[str, Any] | None, step: int) -> None:
        """`rows` is the state of the pieces that the store was filled from, if it was."""
        stored = state["arrays"]
        shapes = dict(zip(self._names, (leaf.shape for leaf in self._state), strict=True))
        for name in shapes | stored:
            if name not in stored or stored[name].shape != shapes.get(name):
                raise CanterError(
                    f"The checkpoint's array {name} does not fit this run's networks. Give the "
                    "algorithm, encoder and optimisers that the run began with."
                )
        pairs = zip(self._names, self._state, strict=True)
        self._state = [jax.device_put(stored[name].astype(leaf.dtype)) for name, leaf in pairs]
        restore(self, state)
        self._use(self.scales)

    def take_metrics(self) -> dict[str, float]:
        """Means over the updates since the last call."""
        count, self._updates_reported = self.updates - self._updates_reported, self.updates
        sums, self._metrics = self._metrics, {}
        return {name if "/" in name else f"train/{name}": x / count for name, x in sums.items()}

    def _compile(self, update: Callable[..., Any], inputs: Any, batch_size: int) -> Call:
        work = batch_size * self.policy.work
        return Call(Program(update, self._state_example, inputs, work, changes_state=True))

    def _use(self, scales: Scales) -> None:
        self.scales = scales
        fill(self._acting.inputs.scales, scales)
        fill(self._learning.inputs.scales, scales)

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

    def _choose(self, instead: Array | None = None) -> None:
        """Begin the next iteration with the policy's actions, or with those given `instead`."""
        self._describe(self._acting.inputs)
        state = self._state
        self._acting.read([state[position] for position in self._agent_positions])
        decision = self._acting.outputs
        if instead is not None:
            decision = Decision(instead, {}, None, decision.carry)
        self._begin(self._acting.inputs, decision)

    def _describe(self, moment: Moment) -> None:
        if self._recall is None:
            for column, leaf in zip(moment.sight.columns, self.lanes.observation, strict=True):
                column[...] = leaf
        else:
            self._recall.is_first[:] = self.collector.starting()
            self._recall.show(self.lanes.observation, moment.sight)
        moment.key[0], moment.key[1] = self._acting_stream, self.collector.iterations
        moment.step[...] = self.lanes.steps
        if self._noise is not None:
            moment.noise[...] = self._noise
            for lane in self.collector.restarted:
                moment.noise[lane] = 0

    def _begin(self, moment: Moment, decision: Decision) -> None:
        if math.isnan(np.vdot(decision.action, decision.action)):
            raise self._diverged("an action")
        self._noise = decision.noise
        if self._recall is not None:
            self._recall.keep(moment.sight, decision)
        self.collector.begin(decision.action, decision.extras, decision.carry)

    def _update(self, count: int, started: float) -> None:
        """Run the filled update call, which makes `count` gradient steps."""
        inputs = self._learning.inputs
        inputs.stream[...], inputs.updates[...] = self._update_stream, self.updates
        self._state = self._learning.change(self._state)
        self.updates += count
        for name, value in self._learning.outputs["metrics"].items():
            total = float(value)
            if not math.isfinite(total):
                raise self._diverged(name)
            self._metrics[name] = self._metrics.get(name, 0.0) + total
        self.learning_seconds += time.perf_counter() - started

    def _diverged(self, what: str) -> DivergedError:
        return DivergedError(
            f"Training diverged at step {self.lanes.steps:,}: {what} is NaN or infinite. Lower lr, "
            'set max_grad_norm, or use normalize=True and reward_scale="auto".'
        )


def update_key(inputs: Any, index: Any) -> jax.Array:
    """The key of the `index`th gradient step in a call. No two updates of a run share one."""
    return random_key(jnp.stack([inputs.stream, inputs.updates + index]))
