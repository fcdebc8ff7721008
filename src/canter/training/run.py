"""A training run: its schedule of logs, evaluations and saves."""

import contextlib
import gc
import math
import time
import warnings
from collections.abc import Iterator
from types import TracebackType
from typing import Any, Self

import numpy as np

from canter import training
from canter.algorithms import Algorithm
from canter.envs.seeding import GlobalRandom
from canter.envs.task import Envs, is_multitask
from canter.errors import CanterError, DivergedError, StorageError, WorkerError
from canter.remote.servant import refuse_unguarded_script
from canter.settings import Whole, checked
from canter.training import config
from canter.training.keeping.folder import BEST, LATEST
from canter.training.keeping.keeper import Keeper
from canter.training.options import RunOptions
from canter.training.plan import plan
from canter.training.reporting.progress import Progress
from canter.training.reporting.recorder import Recorder
from canter.training.scores import Evaluation
from canter.training.signals import deferred_signals, guarded

_interrupted: list[training.Agent] = []


class Run:
    """One training run, as a context manager. Its keywords are the fields of `RunOptions`.

    `advance` trains for a while. Iterating trains to the end and yields each row of progress.csv.
    How a run is split into advances never changes its result.
    """

    def __init__(self, algorithm: Algorithm, env: Envs, *, steps: int, **keywords: Any) -> None:
        refuse_unguarded_script()
        if "seeds" in keywords:
            raise CanterError("A run has one seed. For several, call canter.train_seeds.")
        options = RunOptions(steps=steps, **keywords)
        seeds, other_seeds = np.random.SeedSequence(options.seed).spawn(2)
        global_seed, self._eval_seed, build_seed = (other_seeds.generate_state(3) >> 1).tolist()
        self._global_random = GlobalRandom(global_seed)
        with contextlib.ExitStack() as resources:
            requests: list[bool] = []
            if options.out is not None:
                resources.enter_context(guarded(lambda: requests.append(True)))
            starting = resources.enter_context(contextlib.ExitStack())
            if gc.isenabled():  # importing and tracing make many objects, and little garbage
                gc.disable()
                starting.callback(gc.enable)
            with GlobalRandom(build_seed).active():
                planned = plan(algorithm, env, options, resources, build_seed)
                # A process's first run imports JAX here, which draws from the global generator.
                start_learner = training.start_learner
            self.algorithm, self.options = planned.algorithm, planned.options
            self._lanes, self._trials, self._videos = planned.lanes, planned.trials, planned.videos
            self._origins = list(map(config.Origin.of, planned.recipes))
            tasks = self._lanes.tasks
            self._recorder = Recorder(
                options.info_keys, tasks.names if tasks else None, planned.crews
            )
            self._scores_tasks = is_multitask(env) or is_multitask(options.eval_env)
            with self._global_random.active():
                self._learner = start_learner(planned, seeds, self._recorder.episode)
            starting.close()
            self._keeper = None
            if planned.folder is not None:
                parts = self._learner, self._recorder, self._global_random
                self._keeper = Keeper(planned.folder, self.options, *parts, requests)
                resources.callback(self._recorder.close)
                self._keeper.open(planned.table)
            self._resources = resources.pop_all()
        self._requested = self.step
        self._is_closed = False
        self._failure: BaseException | None = None

    @property
    def step(self) -> int:
        """Environment steps so far, summed over all copies."""
        return self._lanes.steps

    @property
    def updates(self) -> int:
        """Gradient steps so far."""
        return self._learner.updates

    @property
    def episodes(self) -> int:
        """Training episodes finished so far."""
        return self._learner.episodes

    @property
    def evaluation(self) -> Evaluation | None:
        """The latest periodic evaluation."""
        return self._recorder.evaluation

    @property
    def row(self) -> dict[str, float]:
        """The latest row of progress.csv."""
        return self._recorder.last_row()

    @property
    def agent(self) -> training.Agent:
        """The agent as it is now. It does not change when training goes on."""
        learner = self._learner
        weights = learner.agent_weights()
        return training.Agent(
            training.Snapshot(
                learner.policy, weights, learner.scales, self.step, self._origins, self._lanes.tasks
            )
        )

    def advance(self, n: int | None = None, *, episodes: int | None = None) -> None:
        """Train for `n` more steps, or until `episodes` more have ended, within the run's steps."""
        if (n is None) == (episodes is None):
            raise CanterError("Give advance either a number of steps, or episodes=...")
        if n is None:
            rows = self._rows(
                self.options.steps, self.episodes + checked("episodes", episodes, Whole)
            )
        else:
            # What a vector env overshot by counts towards this request.
            lanes = self._lanes
            overshot = not lanes.steps_singly and self.step - self._requested < lanes.count
            self._requested = (self._requested if overshot else self.step) + checked("n", n, Whole)
            rows = self._rows(min(self._requested, self.options.steps))
        for _ in rows:
            pass

    def __iter__(self) -> Iterator[dict[str, float]]:
        return self._rows(self.options.steps)

    def log(self, name: str, value: float) -> None:
        """Add a column to the logs. Later rows hold the value until it is logged again."""
        self._recorder.log(name, value)

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every training env, and return the results."""
        self._refuse_if_over()
        with self._global_random.active():
            return self._learner.call(method, args, kwargs)

    def checkpoint(self) -> None:
        """Save the agent and a checkpoint now, if the run has a folder."""
        self._refuse_if_over()
        self._checkpoint()

    def close(self) -> None:
        """Save the agent and a checkpoint, finish the logs, and close the envs that it built."""
        if self._is_closed:
            return
        self._is_closed = True
        recorder, keeper, failure = self._recorder, self._keeper, self._failure
        with deferred_signals(), self._resources as resources:
            if recorder.progress is not None:
                resources.callback(recorder.progress.close)
            if isinstance(failure, StorageError):
                return
            if keeper is not None and failure is not None and not self.step:
                recorder.close()
                keeper.folder.discard()
                return
            # After divergence, the last good agent stays. After any failure, the last checkpoint.
            with contextlib.suppress(DivergedError):
                if failure is None or (isinstance(failure, WorkerError) and self._learner.is_whole):
                    self._checkpoint()
                elif not isinstance(failure, DivergedError):
                    self._save(self.agent)
            recorder.finish(self._learner)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def _rows(self, steps: int, episodes: float = math.inf) -> Iterator[dict[str, float]]:
        self._refuse_if_over()
        options, recorder = self.options, self._recorder
        intervals = int(options.log_every), int(options.eval_every)
        if options.progress and recorder.progress is None:
            title = f"{type(self.algorithm).__name__} on {self._lanes.name}"
            recorder.progress = Progress(title, options.steps, lambda: self.step)
        # A run that was stopped at a log point, before its row, still owes that row.
        while (self.step < steps and self.episodes < episodes) or self._is_at(*intervals):
            self._refuse_if_over()
            self._train(min(steps, *map(self._next, intervals)), episodes)
            if self._is_at(*intervals):
                yield self._log_point(evaluates=self._is_at(int(options.eval_every)))
            if self._keeper is not None and self._keeper.is_due():
                self.checkpoint()

    def _next(self, interval: int) -> int:
        """The first multiple of `interval` after the last log point, or the run's end."""
        interval = interval or self.options.steps
        return min((self._recorder.logged_at // interval + 1) * interval, self.options.steps)

    def _is_at(self, *intervals: int) -> bool:
        return self._recorder.logged_at < self.step >= min(map(self._next, intervals))

    @contextlib.contextmanager
    def _whole(self) -> Iterator[list[int]]:
        """Signals wait for the block's end. If it is cut short, the run cannot go on."""
        with deferred_signals() as interruptions:
            try:
                yield interruptions
            except BaseException as error:
                self._failure = error
                raise

    def _train(self, steps: int, episodes: float) -> None:
        started, is_due = time.perf_counter(), self._keeper.is_due if self._keeper else bool
        with self._whole() as interruptions, self._global_random.active():
            try:
                self._learner.advance(steps, episodes, lambda: bool(interruptions) or is_due())
            finally:
                self._recorder.training_seconds += time.perf_counter() - started

    def _checkpoint(self) -> None:
        if self._keeper is not None:
            with self._whole():
                self._keeper.save()
                self._save(self.agent)

    def _log_point(self, evaluates: bool) -> dict[str, float]:
        is_last = self.step >= self.options.steps
        evaluation = None
        if evaluates:
            self._save(agent := self.agent)
            evaluation = self._evaluate(agent) if self._trials else None
        with self._whole():
            self._recorder.logged_at = self.step
            row = self._recorder.row(self._learner, evaluation)
        if is_last and self._recorder.progress is not None:
            self._recorder.progress.close()
        if is_last and not self.updates:
            warnings.warn(
                f"The run ended after {self.step:,} steps without one update, so the agent is "
                "untrained. Give it more steps, or a shorter warmup, rollout or episode.",
                stacklevel=2,
            )
        return row

    def _evaluate(self, agent: training.Agent) -> Evaluation:
        started, episodes = time.perf_counter(), self.options.eval_episodes
        result = training.run_trials(
            agent, self._trials, episodes, self._eval_seed, self._scores_tasks
        )
        if self._videos is not None:
            self._videos.record(agent, self._eval_seed)
        self._recorder.evaluating_seconds += time.perf_counter() - started
        self._recorder.evaluation = result
        if result.mean >= self._recorder.best:
            self._save(agent, BEST)
            self._recorder.best = result.mean
        return result

    def _save(self, agent: training.Agent, name: str = LATEST) -> None:
        if self._keeper is not None:
            with self._whole():
                agent.save(self._keeper.folder.path / name)

    def _refuse_if_over(self) -> None:
        if self._is_closed or self._failure is not None:
            cause = "is closed" if self._is_closed else "has failed"
            raise CanterError(f"This run {cause}, so it cannot go on. Start a new Run.")


def train(algorithm: Algorithm, env: Envs, *, steps: int, **keywords: Any) -> training.Agent:
    """Run a `Run` to its end and return the agent. If interrupted, it saves and then raises."""
    with Run(algorithm, env, steps=steps, **keywords) as run:
        try:
            run.advance(run.options.steps)
        except KeyboardInterrupt as interruption:
            with contextlib.suppress(Exception):  # a second Ctrl-C may have cut an update short
                _interrupted[:] = [run.agent]
                interruption.add_note("The agent so far is canter.interrupted_agent().")
            raise
        return run.agent


def interrupted_agent() -> training.Agent:
    """The agent of the latest `train` that Ctrl-C, or a notebook's stop button, interrupted."""
    if not _interrupted:
        raise CanterError("No call of canter.train has been interrupted.")
    return _interrupted[0]
