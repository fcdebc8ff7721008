"""Types for settings, and the one check of values against them."""

import dataclasses
import functools
import math
import numbers
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from canter.by_input import ByInput
from canter.errors import CanterError, refuse_unknown

__all__ = [
    "Auto",
    "Code",
    "Count",
    "Fraction",
    "NonNegative",
    "Positive",
    "Range",
    "Rate",
    "Settings",
    "Span",
    "Whole",
    "WholeSpan",
    "checked",
]


@dataclass(frozen=True)
class Range:
    """The values that a number may take."""

    low: float
    high: float = math.inf
    low_allowed: bool = True

    def __contains__(self, value: float) -> bool:
        return self.low < value <= self.high or (self.low_allowed and value == self.low)

    def __str__(self) -> str:
        if self.high == math.inf:
            return f"of at least {self.low}" if self.low_allowed else f"above {self.low}"
        return f"{'from' if self.low_allowed else 'above'} {self.low} up to {self.high}"


_LARGEST_COUNT = 2_000_000_000  # counters are 32-bit inside compiled code
_LONGEST_SPAN = 10_000  # steps that are read together for each one drawn

Count = Annotated[int, Range(1, _LARGEST_COUNT)]
Whole = Annotated[int, Range(0, _LARGEST_COUNT)]
Span = Annotated[int, Range(1, _LONGEST_SPAN)]
WholeSpan = Annotated[int, Range(0, _LONGEST_SPAN)]
Positive = Annotated[float, Range(0, low_allowed=False)]
NonNegative = Annotated[float, Range(0)]
Fraction = Annotated[float, Range(0, 1)]
Rate = Annotated[float, Range(0, 1, low_allowed=False)]
Auto = Literal["auto"]
Code = Any | None
"""A user's own object, or the name of one. Whatever uses it checks it."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A frozen dataclass whose fields are checked against their annotations."""

    def __new__(cls, *_: Any, **settings: Any) -> Self:
        refuse_unknown(settings, _annotations(cls), f"setting of {cls.__name__}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, annotation in _annotations(type(self)).items():
            if not isinstance(value := getattr(self, name), ByInput):
                object.__setattr__(self, name, checked(name, value, annotation))

    def as_dict(self) -> dict[str, Any]:
        """The settings by name. Unlike `dataclasses.asdict`, it copies none of them."""
        return {name: getattr(self, name) for name in _annotations(type(self))}


def checked(name: str, value: Any, annotation: Any) -> Any:
    """`value` in the annotation's own type (1e5 as an int, a list as a tuple), or an error."""
    try:
        return _convert(value, annotation)
    except _MismatchError:
        raise CanterError(f"{name} must be {_describe(annotation)}, not {value!r}.") from None


class _MismatchError(Exception):
    pass


def _read_annotations(cls: type) -> dict[str, Any]:
    hints = typing.get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


_annotations: Callable[[type], dict[str, Any]] = functools.cache(_read_annotations)


def _convert(value: Any, annotation: Any) -> Any:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        for part in parts:
            try:
                return _convert(value, part)
            except _MismatchError:
                continue
    elif origin is Annotated:
        value = _convert(value, parts[0])
        if all(value in part for part in parts[1:] if isinstance(part, Range)):
            return value
    elif origin is Literal:
        if isinstance(value, str | int | None) and value in parts:
            return value
    elif origin is tuple:
        if isinstance(value, Sequence) and not isinstance(value, str):
            kinds = parts[:1] * len(value) if parts[-1] is ... else parts
            if len(kinds) == len(value):
                return tuple(map(_convert, value, kinds, strict=True))
    elif origin is dict:
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return dict(value)
    elif annotation in (int, float):
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if is_number and math.isfinite(value) and annotation(value) == value:
            return annotation(value)
    elif annotation is Any or isinstance(value, origin or annotation):
        return value
    raise _MismatchError


def _describe(annotation: Any) -> str:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return ", or ".join(map(_describe, parts))
    if origin is Annotated:
        return " ".join([_describe(parts[0]), *map(str, parts[1:])])
    if origin is Literal:
        return " or ".join(map(repr, parts))
    if origin is tuple:
        length = "" if parts[-1] is ... else f" of {len(parts)}"
        return f"a list{length} in which each item is {_describe(parts[0])}"
    words = {
        int: "a whole number",
        float: "a number",
        bool: "True or False",
        str: "text",
        dict: "a dict with text keys",
        types.NoneType: "None",
    }
    kind = origin or annotation
    return words.get(kind) or f"a {kind.__name__}"
