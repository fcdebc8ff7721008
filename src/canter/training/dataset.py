"""Logged episodes, from a local Minari data set."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from canter.algorithms import Algorithm, OffPolicy
from canter.envs.lanes import EnvSet, read_rewards
from canter.errors import CanterError, needs_extra
from canter.leaf import Array, InvalidValueError
from canter.masks import blocked_choices
from canter.spaces import Spaces
from canter.steps import Steps, kept_info


class Dataset:
    """It is never downloaded, and the env that it names is never built."""

    def __init__(self, source: Any, algorithm: Algorithm, envs: EnvSet) -> None:
        if not isinstance(algorithm, OffPolicy):
            raise CanterError(
                f"{type(algorithm).__name__} is on-policy, so it has no replay for a dataset to "
                "fill. Use SAC or DQN, or leave dataset out."
            )
        if envs.tasks is not None:
            raise CanterError("A dataset does not say which task it is of. Train on one env.")
        with needs_extra("dataset", "minari"):
            import minari
        is_open = isinstance(source, minari.MinariDataset)
        if not (is_open or isinstance(source, str | os.PathLike)):
            raise CanterError(
                f"dataset is {source!r:.80}. Give a Minari data set, its id or its folder."
            )
        self._name, self._spaces = source.id if is_open else os.fspath(source), envs.spaces
        with self._reading():
            self._data = source if is_open else minari.MinariDataset(self._folder())
            theirs = Spaces(self._data.observation_space, self._data.action_space)
            self.rows = int(self._data.total_steps + self._data.total_episodes)
        if difference := envs.spaces.difference(theirs):
            raise CanterError(
                f"The data set {self._name} does not fit {envs.name}: in the data, {difference}. "
                "Train on the env that it was logged in, with the same arguments and wrappers."
            )
        if not self.rows:
            raise CanterError(f"The data set {self._name} is empty. Log some episodes first.")

    def episodes(self, keeps_info: bool) -> Iterator[Steps]:
        """Each as steps [time, 1]."""
        with self._reading():
            for episode in self._data.iterate_episodes():
                try:
                    yield from [self._steps(episode, keeps_info)] if len(episode.rewards) else []
                except InvalidValueError as error:
                    raise CanterError(f"{self._name}, episode {episode.id}: {error}") from None

    def _steps(self, episode: Any, keeps_info: bool) -> Steps:
        spaces, count, infos = self._spaces, len(episode.rewards), episode.infos or {}
        seen = spaces.read(episode.observations, (count + 1,))
        if spaces.blocked is not None:
            seen.append(spaces.columns[spaces.blocked].zeros(count + 1))
            for time, mask in enumerate(infos.get("action_mask", ())):
                seen[-1][time] = blocked_choices(spaces.action, mask, ended=time == count)
        action = spaces.action.read(episode.actions, (count,))
        if spaces.action.is_box:  # as the env would have had it from Canter
            action = action.clip(spaces.action.space.low, spaces.action.space.high)
        terminated = np.asarray(episode.terminations, bool).reshape(count)
        ended = terminated | np.asarray(episode.truncations, bool).reshape(count)
        ended[-1] = True  # a log may stop in mid-episode
        info = None
        if keeps_info:  # the first is that of the reset
            each = (kept_info(_at(infos, time)) for time in range(-count, 0))
            info = np.fromiter(each, object)[:, None]
        return Steps(
            observation=[column[:-1, None] for column in seen],
            action=action[:, None],
            reward=read_rewards(episode.rewards, count)[:, None],
            next_observation=[column[1:, None] for column in seen],
            terminated=terminated[:, None],
            ended=ended[:, None],
            live=np.ones((count, 1), bool),
            extras={},
            info=info,
        )

    def _folder(self) -> Path:
        given = Path(self._name).expanduser()
        root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari/datasets")
        for folder in given / "data", given, root / self._name / "data":
            if (folder / "metadata.json").is_file():
                break
        else:
            raise CanterError(
                f"There is no Minari data set at {given}, nor one of that id in {root}. Give its "
                "folder, or fetch it first with `minari download`."
            )
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise CanterError(
                f"The data set {self._name} does not store its spaces, so opening it would run the "
                "code that it names. If you trust it, give dataset=minari.load_dataset(...)."
            )
        return folder

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError, IndexError, AssertionError, ImportError) as error:
            raise CanterError(
                f"Cannot read the data set {self._name}: {error!r:.200}. Check that it is whole, "
                "and that minari.load_dataset opens it."
            ) from error


def _at(infos: dict[str, Array], time: int) -> dict[str, Any]:
    return {key: _at(x, time) if isinstance(x, dict) else x[time] for key, x in infos.items()}
