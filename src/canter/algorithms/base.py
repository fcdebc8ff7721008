"""What every algorithm has: the shared settings and the functions that the core calls."""

import abc
import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from canter import nn
from canter.by_input import ByInput, by_input
from canter.errors import CanterError, refuse_unknown
from canter.lazy import jax
from canter.perception import Perception
from canter.pictures import CONVOLUTIONAL, ENCODERS, is_picture
from canter.settings import Auto, Code, Count, Fraction, NonNegative, Positive, Settings, Span
from canter.spaces import Spaces

Activation = Literal["relu", "tanh", "elu", "gelu", "silu", "leaky_relu", "mish"]
_OPTIMIZERS = ("adam", "adamw", "radam", "rmsprop", "adagrad", "sgd")


@dataclass(frozen=True)
class Job:
    """All that a default may depend on."""

    spaces: Spaces
    steps: int
    envs: int


@dataclass(frozen=True, kw_only=True)
class Algorithm(Settings, abc.ABC):
    """Settings as fields, and the maths as pure functions that the core compiles."""

    gamma: Fraction = 0.99
    """Discount for each step."""
    lr: Positive = 1e-3
    """Learning rate."""
    lr_decay: Fraction = 0.0
    """The part of the learning rate that is lost, linearly, by the end of the run."""
    optimizer: Code = "adam"
    """adam, adamw, radam, rmsprop, adagrad, sgd, or an Optax transformation (file.py:name)."""
    weight_decay: NonNegative | None = None
    """Decoupled for adamw, where None means 0.01; an L2 penalty otherwise."""
    max_grad_norm: Positive | None = None
    """Clip each network's gradient to this length."""
    hidden: tuple[Count, ...] = (128, 128)
    """Widths of the hidden layers."""
    activation: Activation = "relu"
    """Activation of the hidden layers."""
    layer_norm: bool = False
    """Layer normalisation in the networks that estimate values."""
    encoder: Code = None
    """Of images: small, keypoints, nature or flat; None picks. Or your own (file.py:name)."""
    memory: Literal["lstm", "gru"] | None = None
    """A recurrent layer before the hidden layers, for envs that hide part of their state."""
    memory_size: Count = 64
    """Width of the memory."""
    sequence_length: Span = 16
    """Consecutive steps that a memory is trained on together."""
    frames: Span = 1
    """The latest observations that are stacked as the input."""
    normalize: bool = True
    """Normalise observations by their running mean and deviation."""
    reward_scale: Positive | Auto = "auto"
    """Multiplies rewards for the learner. auto follows the size of the discounted return."""
    precision: Literal["float32", "bfloat16", "auto"] = "auto"
    """Of the updates' convolutions and hidden products. auto: bfloat16 where it is faster."""

    actions: ClassVar[Literal["bounded box", "discrete", "any"]] = "any"
    meaningless: ClassVar[dict[str, str]] = {}  # other algorithms' settings, and the reasons
    paper_settings: ClassVar[dict[str, Any]] = {}
    # What tuning varies: a (low, high) range or a list of choices. A class adds to its bases'.
    search_space: ClassVar[dict[str, Any]] = {
        "lr": (1e-4, 5e-3),
        "gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999],
        "hidden": [(64, 64), (128, 128), (256, 256)],
    }
    return_size: ClassVar[float] = 1.0  # the root mean square that reward_scale="auto" aims at
    seeing: ClassVar[str] = "critic"  # the role whose model holds and trains the encoder of images

    def __new__(cls, *_: Any, **settings: Any) -> Self:
        cls.refuse_meaningless(settings)
        return super().__new__(cls, **settings)

    @classmethod
    def refuse_meaningless(cls, names: Iterable[str]) -> None:
        for name in names:
            if name in cls.meaningless and name not in {
                field.name for field in dataclasses.fields(cls)
            }:
                raise CanterError(f"{cls.__name__} cannot have {name}: {cls.meaningless[name]}")

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The textbook algorithm and settings, with none of Canter's additions."""
        defaults = {field.name: field.default for field in dataclasses.fields(cls)}
        plain = {name: x.usual for name, x in defaults.items() if isinstance(x, ByInput)}
        plain |= {
            "gamma": 0.99,
            "normalize": False,
            "reward_scale": 1.0,
            "layer_norm": False,
            "lr_decay": 0.0,
            "encoder": by_input("flat", images="nature"),
        }
        return cls(**plain | cls.paper_settings | overrides)

    @abc.abstractmethod
    def init(self, build: nn.Builder) -> Any:
        """The first state: a pytree of models and arrays."""

    @abc.abstractmethod
    def greedy(self, state: Any, view: nn.View) -> jax.Array:
        """The best action, [lane, size]."""

    @abc.abstractmethod
    def act(
        self, state: Any, view: nn.View, key: jax.Array, clock: nn.Clock, noise: jax.Array
    ) -> nn.Choice:
        """An exploring action. `noise` [lane, size] is what the last call's choice carried."""

    @abc.abstractmethod
    def update(
        self, state: Any, batch: nn.Batch, key: jax.Array, clock: nn.Clock
    ) -> nn.Update[Any]:
        """One gradient step."""

    def value(self, state: Any, view: nn.View) -> jax.Array:
        raise self._lacks("state value")

    def q(self, state: Any, view: nn.View, action: jax.Array | None) -> jax.Array:
        raise self._lacks("action value")

    def log_prob(self, state: Any, view: nn.View, action: jax.Array) -> jax.Array:
        raise self._lacks("action probability")

    def default_envs(self) -> int:
        """The number of env copies when the user does not say."""
        return 1

    def automatic(self, job: Job) -> dict[str, Any]:
        """What each setting becomes if it is "auto"."""
        is_faster = self.convolves and nn.has_fast_bfloat16()
        return {"precision": "bfloat16" if is_faster else "float32"}

    def fitted(self, spaces: Spaces) -> Self:
        """The algorithm with the defaults and the encoder for pictures, or with the usual ones."""
        chosen = {
            name: value.images if spaces.has_pictures else value.usual
            for name, value in self.as_dict().items()
            if isinstance(value, ByInput)
        }
        if self.encoder is None and spaces.has_pictures:
            chosen["encoder"] = "keypoints" if spaces.action.is_box else "small"
        return dataclasses.replace(self, **chosen)

    def resolve(self, job: Job) -> Self:
        """The algorithm with its automatic settings filled in, if it can do the job."""
        self._refuse_actions(job.spaces)
        fitted = self.fitted(job.spaces)
        if fitted.convolves and not any(map(is_picture, job.spaces.leaves)):
            raise CanterError(
                f"The encoder {self.encoder!r} is for images, but the observation space is "
                f"{job.spaces.observation_space}. Declare an image as a Box of uint8 with two or "
                "more axes, or leave encoder out."
            )
        chosen = {k: v for k, v in fitted.automatic(job).items() if getattr(fitted, k) == "auto"}
        return dataclasses.replace(fitted, **chosen)

    @property
    def convolves(self) -> bool:
        return self.encoder in CONVOLUTIONAL

    def perception(self, spaces: Spaces) -> Perception:
        hindsight = bool(getattr(self, "hindsight", False))
        return Perception(spaces, self.frames, self.memory is not None, hindsight, self.convolves)

    def hidden_of(self, role: str) -> tuple[int, ...]:
        own = getattr(self, f"{role}_hidden", None)
        return self.hidden if own is None else own

    def optimizer_of(self, role: str) -> dict[str, Any]:
        return {
            "rule": getattr(self, f"{role}_optimizer", None) or self.optimizer,
            "lr": getattr(self, f"{role}_lr", None) or self.lr,
            "lr_decay": self.lr_decay,
            "weight_decay": self.weight_decay,
            "max_grad_norm": self.max_grad_norm,
        }

    def refuse_unused(self, *names: str, because: str) -> None:
        """Raise if the user changed a setting that would have no effect."""
        for name in names:
            default = self.__dataclass_fields__[name].default
            defaults = [default, self.paper_settings.get(name, default)]
            defaults += [each.images for each in defaults if isinstance(each, ByInput)]
            if getattr(self, name) not in defaults:
                raise CanterError(f"{name} has no effect {because}. Leave it out.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.memory is None:
            self.refuse_unused("memory_size", "sequence_length", because="without memory")
        if not (self.encoder is None or callable(self.encoder) or self.encoder in ENCODERS):
            raise CanterError(
                f"encoder is {self.encoder!r}. Give one of {', '.join(ENCODERS)} for images, or a "
                "function (inputs, key) -> network, which on the command line is file.py:name."
            )
        rules = {name: rule for name, rule in self.as_dict().items() if name.endswith("optimizer")}
        for name, rule in rules.items():
            if isinstance(rule, str):
                refuse_unknown([rule], _OPTIMIZERS, "optimizer")
            elif not (callable(rule) or _has_own_rate(rule) or (rule is None and "_" in name)):
                raise CanterError(
                    f"{name} is {rule!r}. Give one of {', '.join(_OPTIMIZERS)}, an Optax "
                    "transformation, or a function from a learning rate to one."
                )
        roles = [name.removesuffix("_optimizer") for name in rules if "_" in name] or ["critic"]
        own = [role for role in roles if _has_own_rate(self.optimizer_of(role)["rule"])]
        rates = [f"{role}_lr" for role in own if hasattr(self, f"{role}_lr")]
        self.refuse_unused(
            *rates,
            *(["lr"] if own == roles else []),
            because="on an Optax transformation, which has its own rate (optax.adam, uncalled, "
            "would take this one)",
        )

    def _lacks(self, what: str) -> CanterError:
        return CanterError(f"This {type(self).__name__} agent does not estimate the {what}.")

    def _refuse_actions(self, spaces: Spaces) -> None:
        name, action = type(self).__name__, spaces.action
        is_discrete = action.is_one_hot and action.shape == ()
        instead = "SAC, TD3" if action.is_box else "DQN" if is_discrete else "A2C"
        if self.actions != "any" and not (
            is_discrete if self.actions == "discrete" else action.is_box
        ):
            raise CanterError(
                f"{name} needs {'Discrete' if self.actions == 'discrete' else 'Box'} actions, but "
                f"the env's action space is {action.space}. Use {instead} or PPO."
            )
        for dimension, width in enumerate((action.high - action.low).tolist()):
            if self.actions == "bounded box" and not math.isfinite(width):
                raise CanterError(
                    f"{name} squashes actions into their bounds, but dimension {dimension} of the "
                    f"action space is infinite: [{action.low[dimension]}, "
                    f"{action.high[dimension]}]. Give it finite bounds, or use PPO."
                )


@dataclass(frozen=True, kw_only=True)
class ActorCritic(Settings):
    """Settings to mix into an algorithm whose actor and critic may differ in size and optimiser.

    It is no `Algorithm`: it would then put back the defaults that the other base has changed.
    """

    actor_hidden: tuple[Count, ...] | None = None
    """The actor's hidden layers, in place of hidden."""
    actor_lr: Positive | None = None
    """The actor's learning rate, in place of lr."""
    critic_lr: Positive | None = None
    """The critic's learning rate, in place of lr."""
    actor_optimizer: Code = None
    """The actor's optimiser, in place of optimizer."""
    critic_optimizer: Code = None
    """The critic's optimiser, in place of optimizer."""


def _has_own_rate(rule: Any) -> bool:
    return hasattr(rule, "init") and hasattr(rule, "update")
