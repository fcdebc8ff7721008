"""Searching for settings: trials side by side, pruned early, and then rechecked on fresh seeds."""

import contextlib
import dataclasses
import math
import os
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tomli_w

from canter.algorithms import Algorithm
from canter.envs.task import Envs, Suite
from canter.errors import CanterError, DivergedError
from canter.files import atomic
from canter.remote.servant import refuse_unguarded_script
from canter.settings import Count, checked
from canter.tools.tuning import study as studies
from canter.tools.tuning.search_space import SearchSpace
from canter.training import config
from canter.training.keeping import identity
from canter.training.options import RunOptions
from canter.training.seeds.board import Board
from canter.training.seeds.pool import News, Pool, warn_of
from canter.training.seeds.runner import Job

BEST = "best.toml"
UNTUNED = "untuned"
_FRESH_SEEDS = 1_000_000  # the first, counted from the study's


@dataclasses.dataclass(frozen=True)
class Candidate:
    """Settings that were rechecked."""

    name: str
    settings: dict[str, Any]
    """Those that differ from the given algorithm's."""
    scores: list[float]
    """On each fresh seed; minus infinity if the run failed."""

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The outcome of `tune`. Printing it gives the ranking."""

    algorithm: Algorithm
    """With the best settings."""
    candidates: list[Candidate]
    """Best first. One of them is the algorithm as it was given."""
    config: Path
    """A file of the best settings, for `--config`."""

    def __str__(self) -> str:
        lines = ["Mean score on fresh seeds (each seed's):"]
        for each in self.candidates:
            scores = ", ".join(f"{x:.5g}" for x in each.scores)
            settings = ", ".join(f"{name}={x!r}" for name, x in each.settings.items())
            lines.append(f"  {each.name}: {each.mean:.5g} ({scores})  {settings}".rstrip())
        return "\n".join([*lines, f"The best are in {self.config}"])


def tune(
    algorithm: Algorithm,
    env: Envs,
    *,
    steps: int,
    out: str | os.PathLike[str],
    trials: int = 30,
    search: dict[str, Any] | None = None,
    finalists: int = 3,
    seeds: int = 3,
    parallel: int | None = None,
    **keywords: Any,
) -> Tuning:
    """Search the algorithm's `search_space` with Optuna. The other keywords are those of `Run`.

    Settings that `algorithm` was given stay fixed. `search` adds or replaces entries: a range
    `(low, high)`, a list of choices, or None to fix one. The best `finalists` of the trials, and
    `algorithm` itself, are then trained on `seeds` fresh seeds. Calling this again resumes.
    """
    refuse_unguarded_script()
    counts = {"trials": trials, "finalists": finalists, "seeds": seeds}
    trials, finalists, seeds = (checked(name, x, Count) for name, x in counts.items())
    if not isinstance(algorithm, Algorithm):
        raise CanterError(f"The algorithm is {algorithm!r:.80}. Give an instance: canter.SAC().")
    options = RunOptions(steps=steps, out=out, **keywords)
    space = SearchSpace(algorithm, checked("search", search, dict[str, Any] | None) or {})
    tuner = _Tuner(space, env, options, checked("parallel", parallel, Count | None))
    setup = identity.essentials(algorithm, env, tuner.options) | {"steps": str(options.steps)}
    setup |= {f"the search for {name}": text for name, text in space.describe().items()}
    with studies.opened(tuner.out, setup, options.steps, options.seed) as study:
        tuner.search(study, trials)
        ranked = tuner.recheck(study, finalists, seeds)
    if ranked[0].mean == -math.inf:
        raise CanterError(
            f"No settings finished on every fresh seed. See {tuner.out / 'rechecks'}."
        )
    best = dataclasses.replace(algorithm, **ranked[0].settings)
    table = config.changed_values(best, env, options)
    atomic.write_whole(tuner.out / BEST, tomli_w.dumps(table).encode())
    return Tuning(best, ranked, tuner.out / BEST)


class _Tuner:
    def __init__(
        self, space: SearchSpace, env: Envs, options: RunOptions, parallel: int | None
    ) -> None:
        if options.out is None or options.eval_every == 0:
            raise CanterError(
                "Tuning needs a folder and evaluations. Give out, and no eval_every=0."
            )
        for recipe in Suite.of(env, options.env_args or {}, options.max_episode_steps).recipes:
            recipe.refuse_elsewhere("trials")
        if options.eval_every == "auto":
            options = dataclasses.replace(options, eval_every=math.ceil(options.steps / 10))
        self.options, self.out = options, Path(options.out or "").expanduser().absolute()
        self._space, self._env, self._parallel = space, env, parallel

    def search(self, study: Any, count: int) -> None:
        from optuna.trial import TrialState

        # Optuna cannot take up a stopped trial, so a new one takes over its settings and folder.
        for old in study.get_trials(states=[TrialState.RUNNING]):
            if "name" in old.user_attrs:
                study.enqueue_trial(old.params, old.user_attrs)
            study.tell(old.number, state=TrialState.FAIL)
        done = sum(
            "ended" in trial.user_attrs and trial.state.is_finished() for trial in study.trials
        )
        trials: dict[str, Any] = {}

        def jobs() -> Iterator[Job]:
            for _ in range(count - done):
                trial = study.ask()
                parameters = self._space.suggest(trial)
                seed = trial.user_attrs.get("seed", self.options.seed + trial.number)
                name = trial.user_attrs.get("name", f"trial-{trial.number}")
                trial.set_user_attr("seed", seed)
                trial.set_user_attr("name", name)
                trials[name] = trial
                yield self._job(name, parameters, seed, self.out / "trials" / name)

        def hear(news: News, stop: Callable[[Job], None]) -> bool:
            trial, report = trials[news.job.name], news.report
            if report is not None and not report.is_over:
                if "eval/mean_reward" in report.row:
                    step = int(report.row["time/total_timesteps"])
                    if (
                        step
                        not in study.get_trials(deepcopy=False)[trial.number].intermediate_values
                    ):
                        trial.report(report.row["eval/mean_reward"], step)
                    if trial.should_prune():
                        trial.set_user_attr("pruned", True)
                        stop(news.job)
                return False
            if report is not None and report.step >= self.options.steps:
                outcome = {"values": studies.score(news.job.keywords["out"], self.options.steps)}
            elif "pruned" in trial.user_attrs or isinstance(news.error, DivergedError):
                outcome = {"state": TrialState.PRUNED}
            elif report is None:
                outcome = {"state": TrialState.FAIL}
            else:  # a signal has stopped it
                return False
            trial.set_user_attr("ended", True)
            study.tell(trial, **outcome)
            return True

        self._run("trials", jobs(), count - done, hear)

    def recheck(self, study: Any, finalists: int, seeds: int) -> list[Candidate]:
        """The best trials owe some of their scores to luck, which fresh seeds do not share."""
        whole = [trial for trial in study.trials if trial.state.name == "COMPLETE"]
        best = sorted(whole, key=lambda trial: -trial.value)[:finalists]
        entrants: dict[str, Any] = {UNTUNED: {}}
        entrants |= {trial.user_attrs["name"]: trial.params for trial in best}
        numbers = [self.options.seed + _FRESH_SEEDS + index for index in range(seeds)]
        scores: dict[str, float | None] = study.user_attrs.get("scores", {})
        jobs = [
            self._job(f"{name}/seed-{x}", parameters, x, self.out / "rechecks" / f"{name}-seed-{x}")
            for name, parameters in entrants.items()
            for x in numbers
            if f"{name}/seed-{x}" not in scores
        ]

        def hear(news: News, stop: Callable[[Job], None]) -> bool:
            job, report = news.job, news.report
            if report is not None and not (report.is_over and report.step >= self.options.steps):
                return False
            scores[job.name] = report and studies.score(job.keywords["out"], self.options.steps)
            study.set_user_attr("scores", scores)
            return True

        self._run("rechecks", iter(jobs), len(jobs), hear)
        candidates = [
            Candidate(
                name,
                self._space.settings(parameters),
                [-math.inf if (x := scores[f"{name}/seed-{n}"]) is None else x for n in numbers],
            )
            for name, parameters in entrants.items()
        ]
        return sorted(candidates, key=lambda candidate: -candidate.mean)

    def _job(self, name: str, parameters: dict[str, Any], seed: int, folder: Path) -> Job:
        keywords = self.options.as_dict() | {"seed": seed, "out": folder}
        return Job(name, self._space.algorithm(parameters), self._env, keywords)

    def _run(self, what: str, jobs: Iterator[Job], count: int, hear: Callable[..., bool]) -> None:
        """`hear` says whether the news settles its job. A fault that all would meet is raised."""
        if count <= 0:
            return
        pool, has_trained = Pool(self.options, count, self._parallel), False
        with contextlib.ExitStack() as resources:
            board = None
            if self.options.progress:
                board = Board(f"{count} {what}", count, self.options.steps)
                resources.callback(board.close)
            every = resources.enter_context(contextlib.closing(pool.run(lambda: next(jobs, None))))
            for news in every:
                has_trained |= bool(news.report and news.report.step)
                if news.error and not isinstance(news.error, DivergedError):
                    if not has_trained:
                        raise news.error
                    warn_of(news.job.name, news.error)
                if board is not None:
                    board.show(news)
                if hear(news, pool.stop):
                    studies.drop_checkpoint(news.job.keywords["out"])
