"""Defaults that differ when the observation holds a picture."""

from typing import Any


class ByInput:
    """A default that is its usual value until a run sees the env's spaces.

    It is marked by its type, so an equal value that the user gives is still obeyed, and
    `dataclasses.replace` keeps the mark.
    """

    images: Any
    usual: Any


class _Int(ByInput, int): ...


class _Float(ByInput, float): ...


class _Str(ByInput, str): ...


class _Tuple(ByInput, tuple[int, ...]): ...


def by_input[Value: (int, float, str, tuple[int, ...])](usual: Value, *, images: Any) -> Value:
    """The default `usual`, which becomes `images` on an env that gives pictures."""
    kinds: dict[type, Any] = {int: _Int, float: _Float, str: _Str, tuple: _Tuple}
    marked = kinds[type(usual)](usual)
    marked.usual, marked.images = usual, images
    return marked
