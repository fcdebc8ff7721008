"""What processes, threads and Ray's actors have in common."""

import abc
import collections
import concurrent.futures
import contextlib
import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle

from canter.errors import CanterError
from canter.remote.code import Code


class LostError(Exception):
    """A host has died or hung. The message says how."""


class Host(abc.ABC):
    """It runs a `Servant`, whose answers come in the order of the calls."""

    @abc.abstractmethod
    def send(self, method: str, args: tuple[Any, ...]) -> None:
        """It does not wait for the answer."""

    @property
    @abc.abstractmethod
    def signal(self) -> Any:
        """What its place waits on for the next answer."""

    @abc.abstractmethod
    def is_ready(self, seconds: float) -> bool:
        """Whether the next answer comes within that time."""

    @abc.abstractmethod
    def receive(self) -> Any:
        """The answer that is ready. Raises `LostError`."""

    def whereabouts(self) -> str:
        """The traceback of a host that has stopped answering, if one can be had."""
        return ""

    def memory(self, size: int) -> tuple[Any, int] | None:
        """A buffer that the far end can map too, and its offset, if they can share one."""
        return None

    def dismiss(self) -> None:  # noqa: B027
        """Let it end by itself."""

    @abc.abstractmethod
    def kill(self) -> None:
        """End it, with all that it has started."""


class Place(abc.ABC):
    """Where hosts are started."""

    is_here = False
    """Whether they share this interpreter."""

    @abc.abstractmethod
    def start(self, timeout: float) -> Host:
        """`timeout` bounds a transfer that has begun."""

    @abc.abstractmethod
    def code(self) -> Code | None:
        """What its hosts need of this program."""

    def wait(self, signals: Sequence[Any], seconds: float | None) -> Sequence[Any]:
        """Those that are ready, as soon as any is."""
        first = concurrent.futures.FIRST_COMPLETED
        return list(concurrent.futures.wait(signals, seconds, first).done)


class FutureHost(Host):
    """One whose answers are futures."""

    def __init__(self) -> None:
        self._answers = collections.deque[concurrent.futures.Future[Any]]()

    @property
    def signal(self) -> Any:
        return self._answers[0]

    def is_ready(self, seconds: float) -> bool:
        return bool(concurrent.futures.wait([self.signal], seconds).done)


def dumps(value: Any, is_plain: bool) -> bytes:
    """Only cloudpickle carries the user's own classes, but it takes several times as long."""
    return bytes((pickle if is_plain else cloudpickle).dumps(value, pickle.HIGHEST_PROTOCOL))


def pickled(method: str, args: tuple[Any, ...]) -> bytes:
    """`step` is the one method that is called often, and its arguments are never the user's."""
    try:
        return dumps((method, args), is_plain=method == "step")
    except Exception as error:
        raise CanterError(
            f"Your env, algorithm or arguments cannot be sent to another process: {error}. Create "
            "that object inside the env's constructor, or name the env as file.py:Name."
        ) from error


def portable(values: dict[str, Any]) -> dict[str, Any]:
    """An env's info, less whatever cannot be sent."""
    kept = {}
    for key, value in values.items():
        with contextlib.suppress(Exception):
            if not isinstance(value, int | float | str):
                cloudpickle.dumps(value)
            kept[key] = value
    return kept
