"""One experiment over several seeds."""

import contextlib
import functools
import pickle
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import canter
from canter.algorithms import Algorithm
from canter.envs.task import Envs, Suite
from canter.errors import CanterError, is_mistake
from canter.files import atomic
from canter.files.lock import refuse_unless_empty
from canter.remote.servant import refuse_unguarded_script
from canter.settings import Count, Range, checked
from canter.text import printable
from canter.training.options import RunOptions, Seed
from canter.training.reporting.logs import csv_bytes
from canter.training.scores import Evaluation
from canter.training.seeds.board import Board
from canter.training.seeds.pool import News, Pool, warn_of
from canter.training.seeds.runner import Job, Report

SUMMARY = "summary.csv"
SeedCount = Annotated[int, Range(1, 10_000)]
_FOLDER = re.compile(r"seed-(0|[1-9]\d*)")


class Seeds:
    """What came of each seed. Printing it gives the summary."""

    def __init__(self, out: Path | None, load: Any) -> None:
        self.out = out
        """The folder that holds each seed's run folder, if there is one."""
        self.failures: dict[int, Exception] = {}
        """The error of each seed that failed."""
        self.reports: dict[int, Report] = {}
        self._load = load

    @property
    def evaluations(self) -> dict[int, Evaluation]:
        """The last evaluation of each seed that finished, if the runs have any."""
        return {seed: x.evaluation for seed, x in sorted(self.reports.items()) if x.evaluation}

    @functools.cached_property
    def agents(self) -> dict[int, canter.Agent]:
        """The last agent of each seed that finished."""
        return {
            seed: pickle.loads(x.agent) if x.agent else self._load(folder_of(self.out, seed))
            for seed, x in sorted(self.reports.items())
        }

    def __str__(self) -> str:
        lines = {
            seed: str(x.evaluation or f"{x.step:,} steps, not evaluated")
            for seed, x in self.reports.items()
        } | {seed: f"failed: {_first_line(error)}" for seed, error in self.failures.items()}
        text = "\n".join(f"Seed {seed}: {line}" for seed, line in sorted(lines.items()))
        if len(means := [each.mean for each in self.evaluations.values()]) > 1:
            text += (
                f"\nOver {len(means)} seeds: mean {statistics.fmean(means):.6g} (deviation "
                f"{statistics.stdev(means):.3g}), median {statistics.median(means):.6g}, from "
                f"{min(means):.6g} to {max(means):.6g}"
            )
        return text

    def write(self) -> None:
        assert self.out is not None
        rows: list[list[Any]] = [["seed", "steps", "mean_reward", "success_rate", "error"]]
        for seed in sorted(self.reports | self.failures):
            report, error = self.reports.get(seed), self.failures.get(seed)
            result = report and report.evaluation
            cells = [result.mean, result.success_rate] if result else ["", ""]
            rows.append([seed, report and report.step, *cells, error and _first_line(error)])
        atomic.write_whole(self.out / SUMMARY, csv_bytes(rows))


def train_seeds(
    algorithm: Algorithm,
    env: Envs,
    *,
    steps: int,
    seeds: int | Sequence[int],
    parallel: int | None = None,
    **keywords: Any,
) -> Seeds:
    """Train once for each seed, side by side. The other keywords are those of `Run`.

    `seeds` is a list, or how many to count from `seed`. `parallel` is how many run at once; by
    default, as many as have cores or a GPU of their own. With `out`, each has the folder
    `out/seed-N`, and calling this again resumes them. A seed that fails gives a warning and is
    listed in the result's `failures`; if all fail, the first one's error is raised.
    """
    refuse_unguarded_script()
    options = RunOptions(steps=steps, **keywords)
    numbers = _numbers(seeds, options.seed)
    suite = Suite.of(env, options.env_args or {}, options.max_episode_steps)
    for recipe in suite.recipes:
        recipe.refuse_elsewhere("seeds")
    out = None if options.out is None else Path(options.out).expanduser().absolute()
    result = Seeds(out, lambda folder: canter.load(folder, algorithm))
    keywords = options.as_dict()
    jobs = (
        Job(f"Seed {seed}", algorithm, env, keywords | {"seed": seed, "out": folder_of(out, seed)})
        for seed in numbers
    )
    pool = Pool(options, len(numbers), checked("parallel", parallel, Count | None))
    begun: set[int] = set()

    def take_job() -> Job | None:
        is_mistaken = not begun and any(map(is_mistake, result.failures.values()))
        return None if is_mistaken else next(jobs, None)

    with contextlib.ExitStack() as resources:
        if out is not None:
            _make_folders(out, numbers)
            resources.callback(_remove_unless_begun, out, begun)
        board = None
        if options.progress:
            name = ", ".join(suite.names or [suite.recipes[0].name])
            title = f"{len(numbers)} seeds of {type(algorithm).__name__} on {name}"
            board = resources.enter_context(contextlib.closing(Board(title, len(numbers), steps)))
        for news in resources.enter_context(contextlib.closing(pool.run(take_job))):
            _note(result, news, begun)
            if board is not None and (begun or not is_mistake(news.error)):
                board.show(news)
    if not result.reports:
        raise result.failures[min(result.failures)]
    for seed, error in sorted(result.failures.items()):
        warn_of(f"Seed {seed}", error)
    return result


def folder_of(out: Path | None, seed: int) -> Path | None:
    return out and out / f"seed-{seed}"


def stored_seeds(out: Path) -> list[int]:
    """Those that have a folder in `out`, begun or not."""
    matches = (_FOLDER.fullmatch(path.name) for path in out.glob("seed-*") if path.is_dir())
    return sorted(int(match[1]) for match in matches if match)


def _numbers(seeds: Any, first: int) -> list[int]:
    if not isinstance(seeds, Sequence):
        return list(range(first, first + checked("seeds", seeds, SeedCount)))
    numbers = list(checked("seeds", seeds, tuple[Seed, ...]))
    if not numbers or len(set(numbers)) < len(numbers):
        raise CanterError(f"seeds is {numbers!r:.80}. List at least one, and none twice.")
    if first:
        raise CanterError("seed has no effect with a list of seeds. Leave it out.")
    return numbers


def _note(result: Seeds, news: News, begun: set[int]) -> None:
    seed = news.job.keywords["seed"]
    if news.error is not None:
        result.failures[seed] = news.error
    elif news.report is not None:
        begun.add(seed)
        if not news.report.is_over:
            return
        result.reports[seed] = news.report
    if result.out is not None and begun:
        result.write()


def _first_line(error: Exception) -> str:
    return printable(f"{type(error).__name__}: {error}".partition("\n")[0])


def _make_folders(out: Path, seeds: list[int]) -> None:
    """All at once, so that `canter resume` finds the seeds that had not begun."""
    if not stored_seeds(out):
        refuse_unless_empty(out, "seeds")
    try:
        for seed in seeds:
            (out / f"seed-{seed}").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CanterError(f"Cannot write to {out}: {error.strerror}. Give another out.") from None


def _remove_unless_begun(out: Path, begun: set[int]) -> None:
    for folder in () if begun else out.glob("seed-*"):
        with contextlib.suppress(OSError):
            folder.rmdir()
