"""Finding the object that `file.py:Name` names."""

import hashlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from canter.errors import CanterError, refuse_unknown

SOURCES: dict[str, tuple[Path, bytes]] = {}  # of the modules that have been run, by their names
MODULES: dict[str, str] = {}  # the name of the module in which each `file.py:Name` was found
SENT: dict[str, str] = {}  # the same, of the process that started this one
_FOUND: dict[int, tuple[str, object]] = {}  # by id; holding the object keeps its id unique


def names_file(name: object) -> bool:
    """Whether `name` has the form `file.py:Name`, or is a Python file that lacks its `:Name`."""
    return isinstance(name, str) and (".py:" in name or name.endswith(".py"))


def find(name: str) -> Any:
    """Run the file, once for each content that it has had, and return the named object."""
    _, separator, attribute = name.rpartition(".py:")
    if not separator:
        raise CanterError(f"Say which class or function to take from the file: {name}:Name")
    path = path_of(name)
    if name in SENT:
        module = importlib.import_module(SENT[name])
    elif not path.is_file():
        raise CanterError(f"There is no file {path}. Check the path in {name!r}.")
    else:
        module = _run(path)
    MODULES[name] = module.__name__
    defined = [key for key in vars(module) if not key.startswith("__")]
    refuse_unknown([attribute], defined, f"class or function in {path.name}")
    found = getattr(module, attribute)
    _FOUND[id(found)] = name, found
    return found


def digest(name: str) -> str | None:
    """The SHA-256 of the named file, if there is one."""
    if name in SENT:
        return hashlib.sha256(SOURCES[SENT[name]][1]).hexdigest()
    path = path_of(name)
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def path_of(name: str) -> Path:
    return Path(f"{name.rpartition('.py:')[0]}.py").expanduser().resolve()


def name_of(value: object) -> str | None:
    """The name by which `find` found `value`, if it did."""
    return _FOUND.get(id(value), (None,))[0]


def _run(path: Path) -> ModuleType:
    source = path.read_bytes()
    name = f"{path.stem}_{hashlib.sha256(bytes(path) + source).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # the file may import its neighbours
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException as error:
            del sys.modules[name]
            if isinstance(error, SyntaxError | ImportError):
                repair = "Mend that line" if isinstance(error, SyntaxError) else "Mend the import"
                raise CanterError(f"Cannot run {path}: {error}. {repair}.") from error
            raise
        SOURCES[name] = path, source
    return sys.modules[name]
