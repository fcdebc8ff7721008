"""An algorithm fitted to an env's spaces: the compiled functions from raw input to raw output."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter import nn
from canter.algorithms import Algorithm
from canter.leaf import Array, Leaf
from canter.nn.adapters import ActionMap, Scales, view
from canter.nn.hardware import configure_jax
from canter.nn.model import without_training
from canter.replay.store import Transitions
from canter.spaces import Spaces
from canter.training.compiled import Call, Program
from canter.training.statistics import Statistics


class Moment(NamedTuple):
    """The input of every function of a policy. Arrays of observations start with [lane]."""

    scales: Scales
    observation: list[Any]
    action: Any  # the one that `q` and `log_prob` are asked about
    noise: Any
    key: Any  # two words: a stream, and a count of the calls made in it
    step: Any


class Decision(NamedTuple):
    action: Any  # in the env's space
    extras: dict[str, Any]
    noise: Any


def random_key(words: jax.Array) -> jax.Array:
    # Philox is unrolled on a CPU, where Threefry is a loop that is slow to compile and to run.
    return jax.random.wrap_key_data(words.view(jnp.uint32), impl="philox4x32")


class Policy:
    """It holds no weights, so a run and all its agents share one and compile each function once."""

    def __init__(self, algorithm: Algorithm, spaces: Spaces, seed: int, budget: int) -> None:
        configure_jax()
        self.algorithm = algorithm
        self.spaces = spaces
        self.seed = seed
        self.budget = budget
        self.first_state = algorithm.init(nn.Builder(algorithm, spaces, seed))
        self.agent_state = without_training(self.first_state)
        self.size = sum(np.size(leaf) for leaf in jax.tree.leaves(self.agent_state))
        self.first_scales = Statistics(algorithm, spaces, 1).scales()
        self._actions = ActionMap(spaces.action)
        self._programs: dict[tuple[str, int], Program] = {}

    def call(self, function: str, lanes: int) -> Call:
        """One of the methods below that take a state and a moment, ready to run."""
        if (function, lanes) not in self._programs:
            self._programs[function, lanes] = Program(
                getattr(self, function), self.agent_state, self.moment(lanes), lanes * self.size
            )
        return Call(self._programs[function, lanes])

    def moment(self, lanes: int) -> Moment:
        """An example, for its shapes and dtypes."""
        return Moment(
            self.first_scales,
            [_example(leaf, lanes) for leaf in self.spaces.leaves],
            _example(self.spaces.action, lanes),
            np.zeros((lanes, self.spaces.action.size), np.float32),
            np.zeros(2, np.int32),
            np.zeros((), np.int32),
        )

    def transitions(self, extras: dict[str, Array], *lead: int) -> Transitions:
        """An example, for its shapes and dtypes. `extras` gives an example [lane, ...] of each."""
        observation = [_example(leaf, *lead) for leaf in self.spaces.leaves]
        numbers = np.zeros(lead, np.float32)
        stored = {name: np.zeros(lead + x.shape[1:], x.dtype) for name, x in extras.items()}
        action = _example(self.spaces.action, *lead)
        return Transitions(observation, action, numbers, numbers, observation, stored)

    def batch(self, scales: Scales, raw: Any, weight: jax.Array) -> nn.Batch:
        """Raw transitions as an algorithm gets them."""
        return nn.Batch(
            now=view(self.spaces, scales, raw.observation),
            action=self._actions.from_env(raw.action),
            reward=scales.rewards(raw.reward),
            discount=raw.discount,
            next=view(self.spaces, scales, raw.next_observation),
            weight=weight,
            extras=raw.extras,
        )

    def explore(self, state: Any, moment: Moment) -> Decision:
        clock = nn.Clock(moment.step, self.budget)
        key = random_key(moment.key)
        choice = self.algorithm.act(state, self._view(moment), key, clock, moment.noise)
        return Decision(
            self._actions.to_env(choice.action), dict(choice.extras or {}), choice.noise
        )

    def greedy(self, state: Any, moment: Moment) -> Decision:
        action = self.algorithm.greedy(state, self._view(moment))
        return Decision(self._actions.to_env(action), {}, None)

    def value(self, state: Any, moment: Moment) -> Any:
        return self.algorithm.value(state, self._view(moment)) / moment.scales.reward

    def q(self, state: Any, moment: Moment) -> Any:
        return self.algorithm.q(state, self._view(moment), None) / moment.scales.reward

    def q_of_action(self, state: Any, moment: Moment) -> Any:
        action = self._actions.from_env(moment.action)
        return self.algorithm.q(state, self._view(moment), action) / moment.scales.reward

    def log_prob(self, state: Any, moment: Moment) -> jax.Array:
        action = self._actions.from_env(moment.action)
        return self.algorithm.log_prob(state, self._view(moment), action) - self._actions.log_volume

    def _view(self, moment: Moment) -> nn.View:
        return view(self.spaces, moment.scales, moment.observation)


def _example(leaf: Leaf, *lead: int) -> Array:
    dtype = np.uint8 if leaf.is_image else np.float32 if leaf.is_box else np.int32
    return np.zeros(lead + leaf.shape, dtype)
