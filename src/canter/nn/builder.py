"""Building an algorithm's models from its settings and the env's spaces."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter.errors import CanterError
from canter.nn.layers import MLP, BatchNorm, Encoder, LayerNorm, Linear, Network
from canter.nn.memory import CELLS, Memory
from canter.nn.model import Layout, Model
from canter.nn.optimizers import Optimizer
from canter.nn.vision import Tower, Vision
from canter.perception import Perception
from canter.pictures import row_axis

_ENCODER_FORM = (
    "Give a function (inputs, key) -> network, where the network is a callable pytree that maps "
    "one vector of `inputs` numbers to a vector of features."
)

_COST_OF_AN_ARRAY = 100  # in weights, so that very many tiny layers count too


class TooLargeError(CanterError):
    pass


class NetworkSettings(Protocol):
    @property
    def activation(self) -> str: ...
    @property
    def layer_norm(self) -> bool: ...
    @property
    def encoder(self) -> Any: ...
    @property
    def memory(self) -> str | None: ...
    @property
    def memory_size(self) -> int: ...
    def hidden_of(self, role: str) -> tuple[int, ...]: ...
    def optimizer_of(self, role: str) -> dict[str, Any]: ...


class Builder:
    """What `Algorithm.init` gets. First weights are drawn on the host, so nothing is compiled."""

    def __init__(
        self,
        settings: NetworkSettings,
        perception: Perception,
        seed: int,
        seeing: str | None = None,
        most: float = math.inf,
    ) -> None:
        """The first model whose role is `seeing`, or the first of all, encodes the pictures.

        Beyond `most` weights, building stops with an error.
        """
        self._most, self._spent = most, 0
        spaces = perception.spaces
        self.rng = np.random.default_rng(seed)
        self.action_size = spaces.action.size
        self.action_choices = () if spaces.action.is_box else spaces.action.counts
        self.tasks = spaces.tasks
        self._settings = settings
        self.carries = 0  # the width of the carries of all the memories built so far
        self._inputs = perception.inputs
        self._late_inputs = perception.late_inputs
        self._seeing = seeing
        self._vision = self._towers(perception) if perception.pictures else None
        self._inputs += self._vision.features if self._vision else 0

    def model(
        self, role: str, head: Callable[..., Any], *, target: bool = False, **options: Any
    ) -> Model:
        """An encoder of its own under `head(builder, features, **options)`, with an optimiser.

        `role` is "actor" or "critic", and picks the optimiser's settings.
        """
        encoder, features = self._encoder()
        if self._settings.memory is not None:
            encoder = Encoder(encoder.network, self._memory(self._settings.memory, features))
            features += self._settings.memory_size
        if self._vision and self._seeing in (role, None):
            encoder, self._vision = Encoder(None, encoder.memory, self._vision), None
        network = Network(encoder, head(self, features + self._late_inputs, **options))
        return _model(network, Optimizer(**self._settings.optimizer_of(role)), target)

    def parameter(self, value: float, lr: float) -> Model:
        """One learned number for each task, trained by Adam. The model's `net` is the array."""
        return _model(self.full(self.tasks, value), Optimizer("adam", lr), target=False)

    def mlp(
        self,
        inputs: int,
        *,
        critic: bool = False,
        orthogonal: bool = False,
        batch_norm: bool = False,
    ) -> MLP:
        """The `hidden` layers. A critic's have layer normalisation if that setting is on."""
        settings = self._settings
        widths = [inputs, *settings.hidden_of("critic" if critic else "actor")]
        gain = math.sqrt(2) if orthogonal else None
        normalised = critic and settings.layer_norm
        return MLP(
            [self.linear(a, b, gain) for a, b in itertools.pairwise(widths)],
            [self.layer_norm(width) if normalised else None for width in widths[1:]],
            getattr(jax.nn, settings.activation),
            widths[-1],
            [BatchNorm(self.full(width, 1), self.full(width, 0)) for width in widths if batch_norm],
        )

    def moments(self, model: Model) -> list[Any]:
        """The first running statistics of a model with batch normalisation, for `Renorm`."""
        nodes = jax.tree.leaves(model.net.head, is_leaf=lambda node: isinstance(node, BatchNorm))
        widths = [len(node.scale) for node in nodes if isinstance(node, BatchNorm)]
        return [np.stack([self.full(width, 0), self.full(width, 1)]) for width in widths]

    def linear(self, inputs: int, outputs: int, orthogonal_gain: float | None = None) -> Linear:
        """Uniform within 1 / sqrt(inputs) or, given a gain, orthogonal with zero bias."""
        self.reserve(inputs * outputs)
        weight: Any
        bias: Any
        if orthogonal_gain is None:
            bound = inputs**-0.5
            weight = self.rng.uniform(-bound, bound, (inputs, outputs))
            bias = self.rng.uniform(-bound, bound, outputs)
        else:
            tall = self.rng.standard_normal((max(inputs, outputs), min(inputs, outputs)))
            q, r = np.linalg.qr(tall)
            q = orthogonal_gain * q * np.sign(np.diag(r))
            weight, bias = q if inputs >= outputs else q.T, np.zeros(outputs)
        return Linear(weight, bias)

    def rectified(self, inputs: int, outputs: int) -> Linear:
        """A layer that keeps the size of its input through a ReLU (He et al., 2015)."""
        self.reserve(inputs * outputs)
        weight: Any = self.rng.standard_normal((inputs, outputs), np.float32) * (2 / inputs) ** 0.5
        return Linear(weight, self.full(outputs, 0))

    def reserve(self, weights: int) -> None:
        """Call it before drawing an array whose size follows from a setting."""
        self._spent += weights + _COST_OF_AN_ARRAY
        if self._spent > self._most:
            raise TooLargeError(
                f"The networks would have over {self._spent:,} weights, more than fit in memory. "
                "Make hidden, or whichever setting sizes them, smaller."
            )

    def layer_norm(self, width: int) -> LayerNorm:
        return LayerNorm(self.full(width, 1), self.full(width, 0))

    @staticmethod
    def full(size: int, value: float) -> Any:
        return np.full(size, value, np.float32)

    def _memory(self, kind: str, features: int) -> Memory:
        (cell, gates, parts), size = CELLS[kind], self._settings.memory_size
        fresh = self.linear(features + (sum(self.action_choices) or self.action_size), gates * size)
        recurrent: Any = np.hstack([self.linear(size, size, 1.0).weight for _ in range(gates)])
        span = self.carries, self.carries + parts * size
        self.carries = span[1]
        return Memory(fresh.weight, self.full(gates * size, 0), recurrent, cell, span)

    def _towers(self, perception: Perception) -> Vision:
        settings, towers = self._settings, []
        for index in perception.pictures:
            axis = row_axis(perception.spaces.columns[index].shape) + perception.is_stacked[index]
            shape = perception.shape_of(index)
            towers.append(Tower(self, settings.encoder, shape, axis, settings.layer_norm))
        return Vision(towers)

    def _encoder(self) -> tuple[Encoder, int]:
        network = self._settings.encoder
        if not callable(network):
            return Encoder(None), self._inputs
        try:
            if not any(map(eqx.is_array, jax.tree.leaves(network))):
                network = network(self._inputs, jax.random.key(self.rng.integers(2**31)))
            encoder = Encoder(network)
            output = eqx.filter_eval_shape(
                encoder.features, jnp.zeros((1, self._inputs), jnp.float32)
            )
        except (TypeError, ValueError) as error:
            raise CanterError(
                f"The encoder failed on {self._inputs} inputs: {error} {_ENCODER_FORM}"
            ) from error
        if not any(map(eqx.is_inexact_array, jax.tree.leaves(network))):
            raise CanterError(
                f"The encoder has no weights that JAX can see, so it cannot learn. {_ENCODER_FORM}"
            )
        return encoder, output.shape[-1]


def _model(network: Any, optimizer: Optimizer, target: bool) -> Model:
    arrays = jax.tree.leaves(eqx.filter(network, eqx.is_inexact_array))
    weights = Layout.join([np.asarray(array, np.float32) for array in arrays], np.concatenate)
    return Model(weights, weights if target else None, None, None, Layout(network), optimizer)
