"""Numbered hosts, each replaced a bounded number of times when it dies or hangs."""

import collections
import contextlib
import math
import pickle
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import canter
from canter.errors import WorkerError
from canter.remote.host import Host, LostError, Place
from canter.remote.servant import Raised

STARTING = 300.0  # the least seconds allowed for imports, compilation, or a place on a cluster
_CLOSING, _CLOSING_IF_BUSY = 30.0, 2.0


@dataclass(frozen=True)
class Duty:
    """What a post's hosts are, and how their faults are met."""

    place: Place
    kind: str  # "module:Class"
    timeout: float
    restarts: int
    variables: dict[str, str] = field(default_factory=dict)  # of their environment


class Request:
    """A call of a method of a host's object."""

    def __init__(self, post: Post, method: str, seconds: float) -> None:
        self.post, self.method, self.seconds = post, method, seconds
        self.is_done = self.is_lost = False
        self.answer: Any = None

    def result(self) -> Any:
        """Waits for it. Raises what the method raised, or `LostError`."""
        while not self.is_done:
            self.post.take(self.post.host.is_ready(_left(self.post.deadline)))
        if self.is_lost:
            raise LostError
        if not isinstance(self.answer, Raised):
            return self.answer
        error: Exception = WorkerError(f"{self.post.name} failed.\n{self.answer.text}")
        with contextlib.suppress(Exception):  # not every exception can be rebuilt
            error = pickle.loads(self.answer.pickled or b"")
            error.add_note(f"{self.post.name} raised it:\n{self.answer.text}")
        raise error


class Post:
    """A host and its successors. Whoever uses it sees a new one by its `restarts`."""

    def __init__(self, name: str, duty: Duty, code: Any) -> None:
        self.name, self.duty, self._code = name, duty, code
        self.restarts = 0
        self.failure: WorkerError | None = None  # once it may not be replaced again
        self.pending = collections.deque[Request]()
        self.deadline = math.inf  # of the first of those
        self._start()

    def send(self, method: str, *args: Any, seconds: float = 0) -> Request:
        """The answer may take `seconds`, if that is longer than the timeout."""
        if self.failure is not None:
            raise self.failure
        request = Request(self, method, max(seconds, self.duty.timeout))
        self.host.send(method, args)
        if not self.pending:
            self.deadline = time.monotonic() + request.seconds
        self.pending.append(request)
        return request

    def ask(self, method: str, *args: Any) -> Any:
        return self.send(method, *args).result()

    def take(self, is_ready: bool) -> Request | None:
        """Settle the first request, if its answer is ready or overdue."""
        request = self.pending[0]
        if not is_ready and time.monotonic() < self.deadline:
            return None
        try:
            if not is_ready:
                raise LostError(f"gave no answer for {request.seconds:g} s (worker_timeout)")
            request.answer = self.host.receive()
        except LostError as error:
            self._replace(str(error), self.host.whereabouts())
            return request
        if isinstance(request.answer, Raised) and request.answer.is_exit:
            self._replace("exited", request.answer.text)
            return request
        self.pending.popleft().is_done = True
        if self.pending:
            self.deadline = time.monotonic() + self.pending[0].seconds
        if request.method == "boot":
            request.result()
        return request

    def _start(self) -> None:
        duty = self.duty
        self.host: Host = duty.place.start(min(max(duty.timeout, 10), STARTING))
        self.send(
            "boot", duty.kind, canter.__version__, self._code, duty.variables, seconds=STARTING
        )

    def _replace(self, how: str, whereabouts: str) -> None:
        event = f"{self.name} {how}, in {self.pending[0].method}()"
        self.host.kill()
        while self.pending:
            request = self.pending.pop()
            request.is_done = request.is_lost = True
        self.restarts += 1
        if self.restarts > self.duty.restarts:
            self.failure = WorkerError(
                f"{event}, and max_restarts={self.duty.restarts} allows it no further restart. "
                f"Mend the cause, or raise that limit.\n{whereabouts}".rstrip()
            )
            return
        self._start()
        warnings.warn(
            f"{event}. It is being restarted ({self.restarts} of {self.duty.restarts}).\n"
            f"{whereabouts}".rstrip(),
            stacklevel=1,
        )


def settled(posts: Sequence[Post], most: float) -> list[Request]:
    """The requests that can be settled within `most` seconds, as soon as there is one."""
    busy = {post.host.signal: post for post in posts if post.pending}
    if not busy:
        return []
    seconds = min(most, _left(min(post.deadline for post in busy.values())))
    ready = set(posts[0].duty.place.wait(list(busy), seconds))
    return [request for signal, post in busy.items() if (request := post.take(signal in ready))]


def _left(deadline: float) -> float:
    return min(max(deadline - time.monotonic(), 0), STARTING)


def close(posts: Sequence[Post]) -> None:
    """Each object may close what it has opened, if it does so soon."""
    living = [post for post in posts if post.failure is None]
    seconds = _CLOSING_IF_BUSY if any(post.pending for post in living) else _CLOSING
    until = time.monotonic() + min([seconds, *(post.duty.timeout for post in living)])
    try:
        for post in living:
            post.send("close")
        for post in living:
            with contextlib.suppress(LostError):
                while post.pending and post.host.is_ready(_left(until)):
                    post.pending.popleft()
                    post.host.receive()
            if not post.pending:
                post.host.dismiss()
    finally:
        for post in living:
            post.host.kill()


class Crew:
    """Posts with one duty."""

    def __init__(self, role: str, count: int, duty: Duty) -> None:
        self.duty = duty
        self.posts: list[Post] = []
        code = duty.place.code()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            for number in range(count):
                self.posts.append(Post(f"{role} {number}", duty, code))
            on_failure.pop_all()

    @property
    def restarts(self) -> int:
        return sum(min(post.restarts, self.duty.restarts) for post in self.posts)

    def check(self) -> None:
        for post in self.posts:
            if post.failure is not None:
                raise post.failure

    def close(self) -> None:
        close(self.posts)
