"""Carrying a program's own modules and registered envs to another process."""

import contextlib
import dataclasses
import importlib.abc
import importlib.util
import pickle
import pkgutil
import site
import sys
import sysconfig
import warnings
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import gymnasium

from canter import user_code

_LARGEST_NEIGHBOUR = 1_000_000  # bytes


class Code(NamedTuple):
    """What a fresh interpreter lacks. The main script is never run again: it goes by value."""

    sources: dict[str, tuple[str, bytes]]  # each module's path and text
    registered: list[bytes]  # Gymnasium's specs
    named: dict[str, str]  # the module of each `file.py:Name`

    def install(self) -> None:
        sys.meta_path.insert(0, _Importer(self.sources))
        user_code.SOURCES |= {name: (Path(x), text) for name, (x, text) in self.sources.items()}
        user_code.SENT |= self.named
        # The user's modules will register theirs again.
        warnings.filterwarnings("ignore", ".*Overriding environment")
        for pickled in self.registered:
            with contextlib.suppress(Exception):  # the run may not need it, and says so if it does
                spec = pickle.loads(pickled)
                gymnasium.registry[spec.id] = spec


def gather(for_another_machine: bool) -> Code:
    """Files named as `file.py:Name` go as they were read, whatever has been edited since."""
    sources = {name: (str(path), text) for name, (path, text) in user_code.SOURCES.items()}
    if for_another_machine:
        sources = {name: (str(x), x.read_bytes()) for name, x in _own_modules().items()} | sources
    registered = []
    for spec in gymnasium.registry.values():
        with contextlib.suppress(Exception):
            maker = spec.entry_point
            if isinstance(maker, str) and maker.startswith("__main__:"):
                maker = pkgutil.resolve_name(maker)
            if callable(maker):
                maker = _Deferred(cloudpickle.dumps(maker))
            portable = dataclasses.replace(spec, entry_point=maker, vector_entry_point=None)
            registered.append(cloudpickle.dumps(portable))
    return Code(sources, registered, user_code.MODULES)


def _own_modules() -> dict[str, Path]:
    """Those imported from outside the installed packages, and those beside a named file."""
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    found = {
        file.stem: file
        for path, _ in user_code.SOURCES.values()
        for file in path.parent.glob("*.py")
        if file.stat().st_size < _LARGEST_NEIGHBOUR and file.stem not in sys.modules
    }
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        is_installed = name.partition(".")[0] in ("canter", "__main__", "__mp_main__") or any(
            map(file.is_relative_to, installed)
        )
        if file.suffix == ".py" and not is_installed and file.is_file():
            found[name] = file
    return found


@dataclasses.dataclass(frozen=True)
class _Deferred:
    """An entry point whose modules are imported only if its env is made."""

    pickled: bytes

    def __call__(self, **arguments: Any) -> Any:
        return pickle.loads(self.pickled)(**arguments)


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    def __init__(self, sources: dict[str, tuple[str, bytes]]) -> None:
        self._paths = {name: path for name, (path, _) in sources.items()}
        self._texts = dict(sources.values())

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self._paths:
            return importlib.util.spec_from_loader(name, self)
        if any(each.startswith(f"{name}.") for each in self._paths):  # a folder with no __init__.py
            return ModuleSpec(name, None, is_package=True)
        return None

    def get_filename(self, name: str) -> str:
        return self._paths[name]

    def get_data(self, path: str) -> bytes:
        return self._texts[path]
