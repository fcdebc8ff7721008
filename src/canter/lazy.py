"""Imports that wait until first use.

An algorithm's settings and its maths share a file, yet `--help` must read the settings without
the second that importing JAX takes. Algorithm files therefore take `jax` and `jnp` from here.
"""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["jax", "jnp", "lazy_names"]


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
else:
    jax = _LazyModule("jax")
    jnp = _LazyModule("jax.numpy")


def lazy_names(package: str, exports: dict[str, list[str]]) -> Callable[[str], Any]:
    """A module-level `__getattr__` that serves each submodule's listed names."""
    homes = {name: module for module, names in exports.items() for name in names}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)

    return find
