"""Hosts that are actors of a Ray cluster. Canter joins a cluster, and never starts one."""

import contextlib
import logging
import math
import pickle
import re
import signal
import socket
import threading
from collections.abc import Iterator
from typing import Any

from canter.errors import CanterError, needs_extra
from canter.remote import code
from canter.remote.host import FutureHost, Host, LostError, Place, pickled
from canter.remote.servant import Servant

_ADDRESS = re.compile(r"(?:ray://)?\[?([\w.:-]+?)\]?:(\d{1,5})")
_SMALLEST_SHARE = 1 / 16  # of a CPU
_holders: set[object] = set()  # of a connection that Canter made; the last to leave closes it


@contextlib.contextmanager
def joined(address: str) -> Iterator[None]:
    """A connection that the program made itself is used, and left open."""
    match = _ADDRESS.fullmatch(address)
    if not match and address != "auto":  # to Ray, some other words mean "start a cluster"
        raise CanterError(
            f"cluster is {address!r}. Give the address of a running Ray cluster: HOST:PORT, "
            'ray://HOST:PORT, or "auto" for the one that this machine is a node of.'
        )
    with needs_extra("cluster", "ray"):
        import ray
    is_ours, holder = bool(_holders) or not ray.is_initialized(), object()
    if not ray.is_initialized():
        _connect(ray, address, match)
    elif match and not address.startswith("ray://"):
        present = ray.get_runtime_context().gcs_address
        if not present.endswith(f":{match[2]}"):
            raise CanterError(
                f"This program has joined the Ray cluster at {present}, not at {address}. Give "
                'cluster="auto" to use it, or call ray.shutdown() first.'
            )
    if is_ours:
        _holders.add(holder)
    try:
        yield
    finally:
        _holders.discard(holder)
        if is_ours and not _holders:
            with _keeping_signals():
                ray.shutdown()


def _connect(ray: Any, address: str, match: re.Match[str] | None) -> None:
    try:
        if match:  # Ray itself would go on trying for minutes
            socket.create_connection((match[1], int(match[2])), timeout=10).close()
        with _keeping_signals():
            ray.init(address, logging_level=logging.ERROR)
    except Exception as error:
        raise CanterError(
            f"Cannot join a Ray cluster at {address}: {error} (Canter starts none. Check the "
            "address with `ray status`, and set RAY_AUTH_MODE and the token as on its nodes.)"
        ) from error


@contextlib.contextmanager
def _keeping_signals() -> Iterator[None]:
    """Ray's handler of SIGTERM would end the process before a run could save."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread() and handler is not None:
            signal.signal(signal.SIGTERM, handler)


def total(resource: str) -> int:
    import ray

    return int(ray.cluster_resources().get(resource, 0))


def largest(resource: str) -> int:
    import ray

    return int(max(node["Resources"].get(resource, 0) for node in ray.nodes() if node["Alive"]))


class Cluster(Place):
    """`count` hosts that each reserve the given resources, or else up to one free CPU."""

    def __init__(self, count: int, **resources: float) -> None:
        self._count, self._resources = count, resources

    def start(self, timeout: float) -> Host:
        return _Actor(self._resources or {"num_cpus": self._share()})

    def code(self) -> code.Code:
        return code.gather(for_another_machine=True)

    def _share(self) -> float:
        """A small cluster is shared out, since an actor that does not fit would wait for ever."""
        import ray

        share = min(ray.available_resources().get("CPU", 0) / (self._count + 1), 1)
        return 2.0 ** math.floor(math.log2(share)) if share >= _SMALLEST_SHARE else 0


class _Actor(FutureHost):
    """A call that Ray reports as failed may have run, so none is ever sent again."""

    def __init__(self, resources: dict[str, float]) -> None:
        import ray

        super().__init__()
        self._ray: Any = ray
        self._error = ""
        kind = self._ray.remote(scheduling_strategy="SPREAD", **resources)(Servant)
        self._actor = kind.remote()

    def send(self, method: str, args: tuple[Any, ...]) -> None:
        self._answers.append(self._actor.answer.remote(pickled(method, args)).future())

    def receive(self) -> Any:
        try:
            return pickle.loads(self._answers.popleft().result())
        except self._ray.exceptions.RayError as error:
            self._error = str(error)
            raise LostError("was lost by Ray") from None

    def whereabouts(self) -> str:
        return self._error

    def kill(self) -> None:
        self._ray.kill(self._actor)
