"""The weights in training. Subclasses say who acts, when to learn and from which steps."""

import abc
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from canter.envs.collector import Episode
from canter.envs.lanes import EnvSet
from canter.errors import CanterError, DivergedError, diverged
from canter.kept import restore, state_of
from canter.leaf import Array
from canter.nn.adapters import Scales
from canter.nn.hardware import learning_device
from canter.nn.model import ready_to_train, without_training
from canter.replay.pieces import Pieces
from canter.replay.store import Store
from canter.training.acting.compiled import Call, Program, fill
from canter.training.acting.policy import Policy, random_key
from canter.training.statistics import Statistics


class Learner(abc.ABC):
    has_replay = False
    is_whole = True
    """Whether its state may be saved, though a lost worker has stopped it."""
    _runs_ahead = False  # whether an update's results are read only once the next has been sent
    free: tuple[str, ...] = ("_metrics",)
    kept: tuple[str, ...] = (
        *("statistics", "scales", "updates", "learning_seconds", *free),
        *("_rng", "_updates_reported", "_is_pretrained"),
    )

    def __init__(
        self,
        policy: Policy,
        lanes: EnvSet,
        seeds: np.random.SeedSequence,
        on_episode: Callable[[Episode], None],
        start: tuple[Any, Scales, int] | None = None,
        keeps_journal: bool = False,
        has_dataset: bool = False,
    ) -> None:
        """`start` has a trained state, its scales, and the steps that they were measured over."""
        self.policy = policy
        self.lanes = lanes
        self.updates = 0
        self.learning_seconds = 0.0
        env_seed, acting_stream, self._update_stream = (seeds.generate_state(3) >> 1).tolist()
        self._rng = np.random.default_rng(seeds.spawn(1)[0])
        self._on_episode, self._has_dataset = on_episode, has_dataset
        self._extras = self._hire((env_seed, acting_stream), keeps_journal)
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
        _ = self._learning.program.run  # so that no step's time includes compiling

    @abc.abstractmethod
    def _hire(self, seeds: tuple[int, int], keeps_journal: bool) -> dict[str, Array]:
        """Set up whoever acts. Returns an example [lane, ...] of each extra that they store."""

    @abc.abstractmethod
    def _prepare(self) -> tuple[Store, Call]:
        """The store, and the compiled update. Its inputs have `scales`."""

    @property
    @abc.abstractmethod
    def episodes(self) -> int:
        """Finished so far."""

    @abc.abstractmethod
    def begin(self) -> None:
        """Once, before the first `advance` or `restore`."""

    @abc.abstractmethod
    def advance(self, steps: int, episodes: float, pauses: Callable[[], bool]) -> None:
        """Go on until the totals reach `steps` or `episodes`, or until it is time to pause."""

    @abc.abstractmethod
    def call(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Call every env, and note it for those that are rebuilt."""

    @abc.abstractmethod
    def env_state(self) -> dict[str, Any]:
        """What a checkpoint holds of the envs."""

    @abc.abstractmethod
    def revival(self, state: dict[str, Any]) -> Callable[[int], list[str]]:
        """A function of a seed that takes the envs to that state, and says what to warn of."""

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
        self._finish_updates()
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
        self._finish_updates()
        count, self._updates_reported = self.updates - self._updates_reported, self.updates
        sums, self._metrics = self._metrics, {}
        return {name if "/" in name else f"train/{name}": x / count for name, x in sums.items()}

    def _compile(self, update: Callable[..., Any], inputs: Any, batch_size: int) -> Call:
        work, example = batch_size * self.policy.work, self._state_example
        return Call(Program(update, example, inputs, work, learning_device(), changes_state=True))

    def _use(self, scales: Scales) -> None:
        self.scales = scales
        fill(self._learning.inputs.scales, scales)

    def _update(self, count: int, started: float) -> None:
        """Run the filled update call, which makes `count` gradient steps."""
        inputs = self._learning.inputs
        inputs.stream[...], inputs.updates[...] = self._update_stream, self.updates
        self.updates += count
        if self._runs_ahead:
            self._state = self._learning.start(self._state)
            self._finish_updates(but=1)
        else:
            self._state = self._learning.change(self._state)
            self._add_metrics()
        self.learning_seconds += time.perf_counter() - started

    def _finish_updates(self, but: int = 0) -> None:
        while len(self._learning.unfinished) > but:
            self._learning.finish()
            self._add_metrics()

    def _add_metrics(self) -> None:
        for name, value in self._learning.outputs["metrics"].items():
            total = float(value)
            if not math.isfinite(total):
                raise self._diverged(name)
            self._metrics[name] = self._metrics.get(name, 0.0) + total

    def _diverged(self, what: str) -> DivergedError:
        return diverged(self.lanes.steps, what)


def update_key(inputs: Any, index: Any) -> jax.Array:
    """The key of the `index`th gradient step in a call. No two updates of a run share one."""
    return random_key(jnp.stack([inputs.stream, inputs.updates + index]))
