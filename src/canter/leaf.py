"""One plain space: its bounds, and the checking of values against it."""

import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from canter.errors import CanterError

Array = NDArray[Any]
Path = tuple[str | int, ...]

LARGEST_VALUE = float(np.finfo(np.float32).max)  # networks compute in float32
_UNBOUNDED = 1e30  # envs often write "no bound" as the dtype's largest value
_LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class InvalidValueError(CanterError):
    """A value that does not fit its space. Callers add where it came from."""


class Leaf:
    """One Box, Discrete, MultiDiscrete or MultiBinary space, and where it sits in its nesting."""

    def __init__(self, space: Any, role: str, path: Path = ()) -> None:
        self.name = role + "".join(f"[{key!r}]" for key in path)
        _refuse_unsupported(space, self.name, role)
        self.space = space
        self.path = path
        self.shape: tuple[int, ...] = space.shape
        self.dtype: np.dtype[Any] = space.dtype
        self.size = math.prod(self.shape)
        self.is_box = isinstance(space, spaces.Box)
        self.is_float = self.dtype.kind == "f"
        self.is_image = self.is_box and self.dtype == np.uint8 and len(self.shape) >= 2
        # Bounds are inclusive and flat: [size].
        self.low: Array
        self.high: Array
        if self.is_box:
            low, high = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
            self.low = np.where(low < -_UNBOUNDED, -np.inf, low)
            self.high = np.where(high > _UNBOUNDED, np.inf, high)
        elif isinstance(space, spaces.MultiBinary):
            self.low, self.high = np.zeros(self.size, np.int64), np.ones(self.size, np.int64)
        else:
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            self.low = np.ravel(space.start).astype(np.int64)
            self.high = self.low + np.ravel(counts).astype(np.int64) - 1
            if max(-self.low.min(), self.high.max()) >= 2**31:
                raise CanterError(f"{self.name} has choices beyond 32 bits. Number them from 0.")

    @functools.cached_property
    def counts(self) -> tuple[int, ...]:
        """The number of choices in each entry of a space that is not a Box."""
        return tuple((self.high - self.low + 1).tolist())

    @property
    def is_one_hot(self) -> bool:
        return isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)

    @property
    def inputs(self) -> int:
        """How many numbers a network gets for it."""
        return sum(self.counts) if self.is_one_hot else self.size

    def zeros(self, *lead: int) -> Array:
        return np.zeros(lead + self.shape, self.dtype)

    def flat(self, values: Any) -> Any:
        """Values [..., *shape] as [..., size]."""
        return values.reshape(*values.shape[: values.ndim - len(self.shape)], self.size)

    def pick(self, value: Any) -> Any:
        """This leaf's part of a nested value."""
        try:
            for key in self.path:
                value = value[key]
        except KeyError, IndexError, TypeError:
            raise InvalidValueError(
                f"{self.name} is missing. Give every member that the space declares."
            ) from None
        return value

    def read(self, value: Any, lead: tuple[int, ...] = ()) -> Array:
        """This leaf's part of `value`, checked, with shape `lead + shape`. It may be no copy."""
        if self.path:
            value = self.pick(value)
        shape = lead + self.shape
        if not shape and type(value) in (int, np.int64) and self.low[0] <= value <= self.high[0]:
            return np.asarray(value)
        if type(value) is not np.ndarray or value.shape != shape or value.dtype.kind == "O":
            value = self._as_array(value, shape)
        if not self.is_float:
            self._check_whole(value)
        # One product is the cheapest test; it also fails on overflow, so look again.
        elif not (
            float(np.vdot(value, value)) < LARGEST_VALUE
            or (np.abs(value, dtype=np.float64) <= LARGEST_VALUE).all()
        ):
            raise InvalidValueError(
                f"{self.name} holds NaN or an infinite value: "
                f"{np.array2string(value, threshold=20)}. Give finite numbers only."
            )
        return value

    def _as_array(self, value: Any, shape: tuple[int, ...]) -> Array:
        try:
            array = np.asarray(value)
            if array.dtype.kind not in "biuf":
                array = np.asarray(value, np.float64)
        except TypeError, ValueError:
            raise InvalidValueError(
                f"{self.name} is {value!r:.80}, not an array of numbers of shape {shape}. "
                "Make the value and the space agree."
            ) from None
        if array.shape != shape and {array.shape, shape} != {(), (1,)}:
            raise InvalidValueError(
                f"{self.name} has shape {array.shape}, but the space declares {shape}. "
                "Make the value and the space agree."
            )
        return array.reshape(shape)

    def _check_whole(self, value: Array) -> None:
        if value.dtype != self.dtype:
            with np.errstate(invalid="ignore"):
                if (value.astype(self.dtype) != value).any():
                    raise InvalidValueError(
                        f"{self.name} is {np.array2string(value, threshold=20)}, which the space's "
                        f"dtype {self.dtype} cannot hold. Declare a float Box, or fix the value."
                    )
        if not self.is_box:
            entries = value.reshape(-1, self.size)
            if ((entries < self.low) | (entries > self.high)).any():
                raise InvalidValueError(
                    f"{self.name} is {value.tolist()}, outside {self.space}. "
                    "Make the value and the space agree."
                )

    def describe(self) -> str:
        """What must be equal in two envs for one agent to read both."""
        return f"Box of shape {self.shape}" if self.is_box else str(self.space)


def _refuse_unsupported(space: Any, name: str, role: str) -> None:
    if isinstance(space, _LEAF_SPACES):
        return
    if type(space).__module__.split(".")[0] == "gym":
        raise CanterError(
            f"The {role}_space comes from the old `gym` package. Build it from `gymnasium.spaces`, "
            "or wrap the env in shimmy's GymV21CompatibilityV0."
        )
    if not isinstance(space, spaces.Space):
        raise CanterError(
            f"The env's {role}_space is {space!r:.80}. Set it to a space from `gymnasium.spaces`."
        )
    repair = (
        "Flatten it to one Box or MultiDiscrete with gymnasium.wrappers.TransformAction."
        if role == "action"
        else "Pad a member of variable length to a Box of fixed size, or leave it out."
    )
    raise CanterError(
        f"The space of {name} is a {type(space).__name__}, but it must be a Box, Discrete, "
        f"MultiDiscrete or MultiBinary. {repair}"
    )
