"""Running jobs on benches: starting, restarting and stopping them, and hearing their reports."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from canter.envs.task import Suite
from canter.errors import CanterError
from canter.remote import cluster
from canter.remote.crew import Duty, Post, Request, close, settled
from canter.training.keeping.folder import Folder
from canter.training.options import RunOptions
from canter.training.seeds.benches import Bench, benches
from canter.training.seeds.mirror import Mirror
from canter.training.seeds.runner import Job, Report
from canter.training.signals import deferred_signals, guarded

_RUNNER = "canter.training.seeds.runner:Runner"
_LOOK_UP = 0.1  # seconds between looks at the signals


class News(NamedTuple):
    job: Job
    report: Report | None  # None if it has failed
    error: Exception | None = None


def warn_of(name: str, error: Exception) -> None:
    """With its traceback, which the display leaves out."""
    details = "\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", [])])
    warnings.warn(f"{name} failed: {details}", stacklevel=3)


@dataclasses.dataclass
class _Running:
    job: Job
    bench: Bench
    post: Post
    folder: Folder | None = None  # held while the job works on a copy of it
    next_calls: list[str] = dataclasses.field(default_factory=list)


class Pool:
    """A run whose process dies is started again, and so resumes if it has a folder."""

    def __init__(self, options: RunOptions, runs: int, parallel: int | None) -> None:
        self._options, self._size = options, (runs, parallel)
        self._running: dict[str, _Running] = {}

    def stop(self, job: Job) -> None:
        """After its present turn."""
        if job.name in self._running:
            self._running[job.name].next_calls.append("finish")

    def run(self, take_job: Callable[[], Job | None]) -> Generator[News]:
        """Until no job is running and none is given. On a signal, every run saves first."""
        address, requests = self._options.cluster, list[bool]()
        with (
            contextlib.nullcontext() if address is None else cluster.joined(address),
            guarded(lambda: requests.append(True)),
            deferred_signals() as interruptions,
        ):
            free = benches(self._options, *self._size)
            try:
                while True:
                    while free and not interruptions and (job := take_job()):
                        try:
                            self._start(job, free[-1])
                            free.pop()
                        except CanterError as error:
                            yield News(job, None, error)
                    if not self._running:
                        return
                    for each in self._running.values():
                        each.next_calls += ["finish"] * bool(interruptions)
                        each.next_calls += ["checkpoint"] * bool(requests)
                    requests.clear()
                    for request in settled([x.post for x in self._running.values()], _LOOK_UP):
                        yield from self._hear(request, free)
            finally:
                for each in list(self._running.values()):
                    self._end(each)

    def _start(self, job: Job, bench: Bench) -> None:
        options = self._options
        for env in job.env, job.keywords.get("eval_env") or job.env:
            Suite.of(env, {}, None).portable()  # it imports the user's code, which is then sent
        duty = Duty(bench.place, _RUNNER, math.inf, options.max_restarts, bench.variables)
        running = self._running[job.name] = _Running(
            job, bench, Post(job.name, duty, duty.place.code())
        )
        try:
            if options.cluster is not None and job.keywords.get("out") is not None:
                running.folder = Folder(Path(job.keywords["out"]))
                if running.folder.stored is None:
                    running.folder.claim()
            self._send_start(running)
        except BaseException:
            self._end(running)
            raise

    def _send_start(self, running: _Running) -> None:
        job, folder = running.job, running.folder
        # Its own workers and actors are on the machine where it runs.
        keywords = {name: x for name, x in job.keywords.items() if name != "cluster"}
        if not (self._options.workers or self._options.actors):
            keywords.pop("max_restarts", None)
        files = folder and Mirror(folder.path, is_copied=False).changes()
        running.post.send("start", job._replace(keywords=keywords), files)

    def _hear(self, request: Request, free: list[Bench]) -> Iterator[News]:
        running = self._running[request.post.name]
        try:
            if request.is_lost:
                self._send_start(running)
                return
            if (report := request.result()) is None:
                return
            if running.folder is not None:
                report.changes.apply(running.folder.path)
            news = News(running.job, report)
        except Exception as error:
            news = News(running.job, None, error)
        is_over = news.report is None or news.report.is_over
        if is_over:
            self._end(running)
            free.append(running.bench)
        yield news
        if not is_over:
            calls, running.next_calls = running.next_calls, []
            running.post.send("finish" if "finish" in calls else calls[0] if calls else "advance")

    def _end(self, running: _Running) -> None:
        del self._running[running.job.name]
        close([running.post])
        if running.folder is not None:
            running.folder.release()
