"""An algorithm fitted to an env's spaces: the compiled functions from raw input to raw output."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter import nn
from canter.action_map import ActionMap
from canter.algorithms import Algorithm
from canter.leaf import Array, Leaf
from canter.nn.adapters import Scales, action_input, scaled_pictures, view
from canter.nn.distributions import EXCLUDED
from canter.nn.hardware import Device, acting_device, configure_jax
from canter.nn.model import is_model, without_training
from canter.perception import Past
from canter.replay.reader import Sight, Transitions
from canter.spaces import Spaces
from canter.training.acting.compiled import Call, Program
from canter.training.statistics import Statistics


class Moment(NamedTuple):
    """The input of every function of a policy. Arrays of observations start with [lane]."""

    scales: Scales
    sight: Sight
    action: Any  # the one that `q` and `log_prob` are asked about
    noise: Any
    key: Any  # two words: a stream, and a count of the calls made in it
    step: Any


class Decision(NamedTuple):
    action: Any  # in the env's space
    extras: dict[str, Any]
    noise: Any
    carry: Any


def random_key(words: jax.Array) -> jax.Array:
    # Philox is unrolled on a CPU, where Threefry is a loop that is slow to compile and to run.
    return jax.random.wrap_key_data(words.view(jnp.uint32), impl="philox4x32")


class Policy:
    """It holds no weights, so a run and all its agents share one and compile each function once."""

    def __init__(
        self,
        algorithm: Algorithm,
        spaces: Spaces,
        seed: int,
        budget: int,
        most_weights: float = math.inf,
    ) -> None:
        configure_jax()
        self.algorithm = algorithm
        self.spaces = spaces
        self.seed = seed
        self.budget = budget
        self.perception = algorithm.perception(spaces)
        for seeing in algorithm.seeing, None:  # an algorithm may have no model of that role
            build = nn.Builder(algorithm, self.perception, seed, seeing, most_weights)
            self.first_state = algorithm.init(build)
            if not self.perception.pictures or _vision(self.first_state):
                break
        self.carries = build.carries
        self.agent_state = without_training(self.first_state)
        weights = sum(np.size(leaf) for leaf in jax.tree.leaves(self.agent_state))
        vision = _vision(self.first_state)
        self.work = weights + (vision.products if vision else 0)  # for each observation
        self.device = acting_device(self.work)
        self.first_scales = Statistics(algorithm, spaces, 1).scales()
        self._actions = ActionMap(spaces.action)
        self._programs: dict[tuple[str, int, Device], Program] = {}

    def call(self, function: str, lanes: int, device: Device = None) -> Call:
        """One of the methods below that take a state and a moment, ready to run."""
        key = function, lanes, device or self.device
        if key not in self._programs:
            example = self.agent_state, self.moment(lanes)
            program = Program(getattr(self, function), *example, lanes * self.work, key[2])
            self._programs[key] = program
        return Call(self._programs[key])

    def moment(self, lanes: int) -> Moment:
        """An example, for its shapes and dtypes."""
        return Moment(
            self.first_scales,
            self.sight(lanes),
            _example(self.spaces.action, lanes),
            np.zeros((lanes, self.spaces.action.size), np.float32),
            np.zeros(2, np.int32),
            np.zeros((), np.int32),
        )

    def sight(self, lanes: int) -> Sight:
        """An example, for its shapes and dtypes."""
        perception = self.perception
        columns = [
            _example(leaf, lanes, perception.frames) if is_stacked else _example(leaf, lanes)
            for leaf, is_stacked in zip(self.spaces.columns, perception.is_stacked, strict=True)
        ]
        carry = np.zeros((lanes, self.carries), np.float32)
        past = Past(_example(self.spaces.action, lanes), np.zeros(lanes, bool), carry)
        return Sight(columns, past if perception.remembers else None)

    def transitions(self, read: Transitions) -> Transitions:
        """An example with the shapes of what was read, and the dtypes that `batch` takes."""

        def action(array: Array) -> Array:
            return array.astype(_dtype(self.spaces.action))

        def sight(raw: Sight) -> Sight:
            pairs = zip(self.spaces.columns, raw.columns, strict=True)
            past = raw.past and raw.past._replace(action=action(raw.past.action))
            return Sight([array.astype(_dtype(leaf)) for leaf, array in pairs], past, raw.at)

        return read._replace(now=sight(read.now), action=action(read.action), next=sight(read.next))

    def batch(self, scales: Scales, raw: Any, weight: jax.Array, burn_in: int = 0) -> nn.Batch:
        """Raw transitions as an algorithm gets them."""
        now = self._view(scales, raw.now, burn_in)
        return nn.Batch(
            now=now,
            action=self._actions.from_env(raw.action),
            reward=scales.rewards(raw.reward, now.task),
            discount=raw.discount,
            next=self._view(scales, raw.next, burn_in),
            weight=weight,
            extras=raw.extras,
        )

    def seeing(self, state: Any, scales: Scales, batch: nn.Batch) -> nn.Batch:
        """The batch with its pictures encoded by the weights of `state`."""
        now, following = (self._encoded(state, scales, each) for each in (batch.now, batch.next))
        return replace(batch, now=now, next=following)

    def explore(self, state: Any, moment: Moment) -> Decision:
        clock, seen = nn.Clock(moment.step, self.budget), self._seen(state, moment)
        choice = self.algorithm.act(state, seen, random_key(moment.key), clock, moment.noise)
        action, extras = self._to_env(seen, choice.action), dict(choice.extras or {})
        return Decision(action, extras, choice.noise, _carries_after(state, seen))

    def greedy(self, state: Any, moment: Moment) -> Decision:
        seen = self._seen(state, moment)
        action = self._to_env(seen, self.algorithm.greedy(state, seen))
        return Decision(action, {}, None, _carries_after(state, seen))

    def value(self, state: Any, moment: Moment) -> jax.Array:
        return self._in_env_units(self.algorithm.value(state, self._seen(state, moment)), moment)

    def q(self, state: Any, moment: Moment) -> jax.Array:
        return self._in_env_units(self.algorithm.q(state, self._seen(state, moment), None), moment)

    def q_of_action(self, state: Any, moment: Moment) -> jax.Array:
        seen, action = self._seen(state, moment), self._actions.from_env(moment.action)
        return self._in_env_units(self.algorithm.q(state, seen, action), moment)

    def log_prob(self, state: Any, moment: Moment) -> jax.Array:
        seen, action = self._seen(state, moment), self._actions.from_env(moment.action)
        return _unmasked(self.algorithm.log_prob(state, seen, action)) - self._actions.log_volume

    def _to_env(self, seen: nn.View, action: jax.Array) -> Any:
        return self._actions.to_env(seen.used(action) if self.spaces.action.is_box else action)

    def _in_env_units(self, values: jax.Array, moment: Moment) -> jax.Array:
        task = self._view(moment.scales, moment.sight).task
        return (_unmasked(values).T / moment.scales.reward_of(task)).T

    def _seen(self, state: Any, moment: Moment) -> nn.View:
        return self._encoded(state, moment.scales, self._view(moment.scales, moment.sight))

    def _encoded(self, state: Any, scales: Scales, view: nn.View) -> nn.View:
        """The compiler drops the features where no network uses them."""
        if view.pictures is None:
            return view
        pictures = scaled_pictures(self.perception, scales, view.pictures)
        return replace(view, pictures=pictures, seen=_vision(state)(pictures))

    def _view(self, scales: Scales, sight: Sight, burn_in: int = 0) -> nn.View:
        seen, past = view(self.perception, scales, sight.columns), sight.past
        if past is not None:
            past = Past(
                action_input(self.spaces.action, past.action), past.is_first > 0, past.carry
            )
        return replace(seen, past=past, burn_in=burn_in, at=sight.at)


def _vision(state: Any) -> Any:
    models = filter(is_model, jax.tree.leaves(state, is_leaf=is_model))
    return next(filter(None, (model.vision for model in models)), None)


def _carries_after(state: Any, seen: nn.View) -> jax.Array | None:
    """Every network's memory follows the episode, whether or not acting needs it."""
    if seen.past is None:
        return None
    carries = seen.past.carry
    for node in jax.tree.leaves(state, is_leaf=is_model):
        if is_model(node) and isinstance(network := node.net, nn.Network):
            encoder = network.encoder
            assert encoder.memory is not None
            carries = carries.at[..., slice(*encoder.memory.span)].set(encoder.carry_after(seen))
    return carries


def _unmasked(values: jax.Array) -> jax.Array:
    """A caller gets minus infinity for a masked action."""
    return jnp.where(values < EXCLUDED / 2, -jnp.inf, values)


def _dtype(leaf: Leaf) -> type:
    return np.uint8 if leaf.is_image else np.float32 if leaf.is_box else np.int32


def _example(leaf: Leaf, *lead: int) -> Array:
    return np.zeros(lead + leaf.shape, _dtype(leaf))
