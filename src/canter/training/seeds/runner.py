"""The far end of an independent run: it trains in short turns, and reports after each."""

import contextlib
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from canter import user_code
from canter.algorithms import Algorithm
from canter.training.run import Run
from canter.training.scores import Evaluation
from canter.training.seeds.mirror import Changes, Mirror

_TURN = 0.5  # seconds


class Job(NamedTuple):
    name: str
    algorithm: Algorithm
    env: Any
    keywords: dict[str, Any]  # of `Run`


class Report(NamedTuple):
    step: int
    row: dict[str, float]
    evaluation: Evaluation | None
    is_over: bool = False
    agent: bytes | None = None  # at the end, if there is no folder; reading it imports JAX
    changes: Changes | None = None  # of a folder on another machine


class Runner:
    def __init__(self) -> None:
        self._resources = contextlib.ExitStack()
        self._mirror: Mirror | None = None
        self._steps = 1  # in a turn

    def start(self, job: Job, files: Changes | None) -> Report:
        """Given `files`, the folder is a copy that is made from them."""
        keywords = job.keywords | {"progress": False}
        for name, module in user_code.SENT.items():
            if module in sys.modules:  # the job has it, and config.toml names it as it was given
                user_code.find(name)
        if files is not None:
            keywords["out"] = folder = self._resources.enter_context(tempfile.TemporaryDirectory())
            files.apply(Path(folder))
            self._mirror = Mirror(Path(folder))
        self._run = self._resources.enter_context(Run(job.algorithm, job.env, **keywords))
        return self._report()

    def advance(self) -> Report:
        """A turn ends at an evaluation at the latest, so that each is reported."""
        run, started = self._run, time.perf_counter()
        every = int(run.options.eval_every) or run.options.steps
        run.advance(min(self._steps, every - run.step % every))
        if time.perf_counter() - started < _TURN * (1 + 3 * bool(run.options.actors)):
            self._steps = min(2 * self._steps, every)
        return self.finish() if run.step >= run.options.steps else self._report()

    def checkpoint(self) -> Report:
        self._run.checkpoint()
        return self._report()

    def finish(self) -> Report:
        run = self._run
        run.close()
        agent = cloudpickle.dumps(run.agent) if run.options.out is None else None
        return self._report()._replace(is_over=True, agent=agent)

    def close(self) -> None:
        self._resources.close()

    def _report(self) -> Report:
        changes = self._mirror.changes() if self._mirror else None
        return Report(self._run.step, self._run.row, self._run.evaluation, changes=changes)
