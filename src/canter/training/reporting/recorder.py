"""What a run reports: episodes and rows, to the folder and the display."""

import collections
import dataclasses
import math
import numbers
import statistics
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from canter.envs.collector import Episode
from canter.errors import CanterError
from canter.kept import restore, state_of
from canter.remote.crew import Crew
from canter.training.reporting.logs import Logs
from canter.training.reporting.progress import Progress
from canter.training.scores import Evaluation, success_rate

if TYPE_CHECKING:
    from canter.training.learners.learner import Learner


class Recorder:
    free = ("_logged", "_last_row")
    kept = (
        *("training_seconds", "evaluating_seconds", "saving_seconds", "logged_at", "best"),
        *("_logged_since_row", *free),
    )

    def __init__(
        self, info_keys: tuple[str, ...], tasks: list[str] | None, crews: list[Crew]
    ) -> None:
        self.episode_columns = (*(["task"] if tasks else []), *info_keys)
        self._tasks, self._crews = tasks or [], crews
        self.logs: Logs | None = None
        self.progress: Progress | None = None
        self.training_seconds = 0.0
        self.evaluating_seconds = 0.0
        self.saving_seconds = 0.0
        self.logged_at = 0  # the step of the last log point
        self.best = -math.inf  # of the evaluations
        self.evaluation: Evaluation | None = None
        self._info_keys = info_keys
        self._recent = [collections.deque[Episode](maxlen=100) for _ in tasks or [""]]
        self._started = time.perf_counter()
        self._logged: dict[str, float] = {}
        self._logged_since_row = False
        self._last_row: dict[str, float] = {"time/total_timesteps": 0}

    def episode(self, episode: Episode) -> None:
        values = [_plain(episode.info.get(key)) for key in self._info_keys]
        kept = dict(zip(self._info_keys, values, strict=True)) | {"is_success": episode.success}
        task = episode.lane % len(self._recent)
        self._recent[task].append(episode._replace(info=kept))
        if self.logs is not None:
            seconds, cells = time.perf_counter() - self._started, self._tasks[task : task + 1]
            self.logs.write_episode(episode.reward, episode.length, seconds, cells + values)

    def state(self) -> dict[str, Any]:
        assert self.logs is not None
        return state_of(self) | {
            "seconds": time.perf_counter() - self._started,
            "recent": [list(map(tuple, recent)) for recent in self._recent],
            "evaluation": self.evaluation and dataclasses.asdict(self.evaluation),
            "position": self.logs.position(),
        }

    def restore(self, state: dict[str, Any]) -> dict[str, Any]:
        """Returns the position that the logs had."""
        restore(self, state)
        self._started -= state["seconds"]
        for recent, stored in zip(self._recent, state["recent"], strict=True):
            recent.extend(Episode(*episode) for episode in stored)
        self.evaluation = state["evaluation"] and Evaluation.of_dict(state["evaluation"])
        return {name: int(value) for name, value in state["position"].items()}

    def log(self, name: str, value: Any) -> None:
        value = _plain(value)
        if not isinstance(name, str) or not isinstance(value, numbers.Real):
            raise CanterError(f"log takes a name and one number, not {name!r} and {value!r:.80}.")
        if name in self._last_row and name not in self._logged:
            raise CanterError(f"Canter logs {name} itself. Choose another name.")
        self._logged[name] = float(value)
        self._logged_since_row = True

    def row(self, learner: Learner, evaluation: Evaluation | None) -> dict[str, float]:
        step = learner.lanes.steps
        row: dict[str, float] = {
            "time/total_timesteps": step,
            "time/episodes": learner.episodes,
            "time/fps": step / self.training_seconds,
            "time/time_elapsed": time.perf_counter() - self._started,
            "time/collect_seconds": self.training_seconds - learner.learning_seconds,
            "time/learn_seconds": learner.learning_seconds,
            "time/eval_seconds": self.evaluating_seconds,
            "time/save_seconds": self.saving_seconds,
            "train/n_updates": learner.updates,
        }
        if self._crews:
            row["time/restarts"] = sum(crew.restarts for crew in self._crews)
        by_task = [self._episode_means(list(recent)) for recent in self._recent]
        row |= _over_tasks(by_task, self._tasks)
        if evaluation is not None:
            by_task = list(map(_scores, evaluation.tasks.values() or [evaluation]))
            row |= _over_tasks(by_task, list(evaluation.tasks))
        return self._write(row | learner.take_metrics(), replaces_last=False)

    def last_row(self) -> dict[str, float]:
        return {name: float(value) for name, value in self._last_row.items()}

    def finish(self, learner: Learner) -> None:
        """Record whatever has happened since the last row."""
        if learner.lanes.steps > self._last_row["time/total_timesteps"]:
            self.row(learner, None)
        elif self._logged_since_row and learner.lanes.steps:
            self._write(self._last_row, replaces_last=True)

    def close(self) -> None:
        if self.logs is not None:
            self.logs.close()
            self.logs = None

    def _episode_means(self, recent: list[Episode]) -> dict[str, float | None]:
        series: dict[str, list[float]] = {
            "ep_rew_mean": [episode.reward for episode in recent],
            "ep_len_mean": [episode.length for episode in recent],
        }
        for key in self._info_keys:
            series[key] = [x.info[key] for x in recent if isinstance(x.info[key], int | float)]
        means = {f"rollout/{name}": statistics.fmean(x) for name, x in series.items() if x}
        return {**means, "rollout/success_rate": success_rate(recent)}

    def _write(self, row: dict[str, float], replaces_last: bool) -> dict[str, float]:
        self._last_row = row = row | self._logged
        self._logged_since_row = False
        if self.logs is not None:
            self.logs.write_row(row, replaces_last=replaces_last)
        if self.progress is not None and not replaces_last:
            self.progress.show(row)
        return self.last_row()


def _scores(evaluation: Evaluation) -> dict[str, float | None]:
    return {
        "eval/mean_reward": evaluation.mean,
        "eval/mean_ep_length": statistics.fmean(evaluation.lengths),
        "eval/success_rate": evaluation.success_rate,
    }


def _over_tasks(by_task: list[dict[str, float | None]], names: list[str]) -> dict[str, float]:
    """Each column's mean over the tasks that have it, and then each named task's own."""
    found: dict[str, list[float]] = {}
    own: dict[str, float] = {}
    for index, values in enumerate(by_task):
        for column, value in values.items():
            if value is not None:
                found.setdefault(column, []).append(value)
                own |= {f"{column}/{names[index]}": value} if names else {}
    return {column: statistics.fmean(values) for column, values in found.items()} | own


def _plain(value: Any) -> Any:
    """NumPy and JAX values as Python's."""
    if not hasattr(value, "__array__"):
        return value
    array = np.asarray(value)
    return array.item() if array.size == 1 else array.tolist()
