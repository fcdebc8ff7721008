"""Keeping a run in its folder: when a checkpoint is due, what it holds, and going on from it."""

import math
import sys
import time
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from canter.envs.seeding import GlobalRandom
from canter.errors import CanterError
from canter.files import archive
from canter.kept import restore, state_of
from canter.text import printable
from canter.training import config
from canter.training.keeping.checkpoint import Checkpoint
from canter.training.keeping.folder import CHECKPOINT, Folder
from canter.training.keeping.identity import AT_START
from canter.training.options import RunOptions
from canter.training.reporting.logs import Logs
from canter.training.reporting.recorder import Recorder
from canter.training.space_json import spaces_from_json, spaces_to_json

if TYPE_CHECKING:
    from canter.training.learners.learner import Learner

# Old rows stay on disk until their successors are whole, so few may be new at one time.
_MOST_NEW_SHARE = 0.15
_LEAST_NEW_BYTES = 20_000_000


class Keeper:
    def __init__(
        self,
        folder: Folder,
        options: RunOptions,
        learner: Learner,
        recorder: Recorder,
        global_random: GlobalRandom,
        requests: list[bool],
    ) -> None:
        self.folder = folder
        self._requests = requests  # for a checkpoint, by a signal
        self._options, self._learner, self._recorder = options, learner, recorder
        self._global_random = global_random
        self._checkpoint = Checkpoint(folder.path / CHECKPOINT)
        self._keeps_rows = options.checkpoint_replay or not learner.has_replay
        self._pieces = learner.pieces()
        self._schedule()

    def open(self, table: dict[str, Any]) -> None:
        """Resume the folder's run, or begin one. `table` becomes its config.toml."""
        folder, recorder = self.folder, self._recorder
        position = None
        if folder.stored is None:
            folder.claim()
        else:
            position = self._resume()
            table |= {name: folder.stored.get(name, table[name]) for name in AT_START}
        recorder.logs = Logs(
            folder.path, self._learner.lanes.name, recorder.episode_columns, position
        )
        if position is None:
            self.save()  # so that a folder with a config.toml always has a checkpoint
        folder.write_config(config.to_toml(table))

    def is_due(self) -> bool:
        return (
            bool(self._requests)
            or time.monotonic() >= self._due_at
            or self._learner.lanes.steps >= self._due_step
        )

    def save(self) -> None:
        learner, started = self._learner, time.perf_counter()
        self._requests.clear()
        state = {
            "spaces": spaces_to_json(learner.lanes.spaces),
            "learner": learner.state(self._keeps_rows),
            "env": learner.env_state(),
            "global_random": state_of(self._global_random),
            "recorder": self._recorder.state(),
        }
        self._checkpoint.write(state, self._pieces if self._keeps_rows else None)
        self._recorder.saving_seconds += time.perf_counter() - started
        self._schedule()

    def _resume(self) -> dict[str, Any]:
        """Returns the logs' position. It writes nothing, so a failure loses nothing."""
        learner, checkpoint, lanes = self._learner, self._checkpoint, self._learner.lanes
        state = checkpoint.read()
        with archive.reading(checkpoint.file, "checkpoint of this run"):
            step = int(state["env"]["steps"])
            self._refuse_unfit(state, step)
            if state["rows"]:
                learner.make_room(int((state["rows"]["end"] - state["rows"]["oldest"]).max()))
                self._pieces.restore(state["rows"])
                checkpoint.read_rows(self._pieces)
            learner.restore(state["learner"], state["rows"], step)
            position = self._recorder.restore(state["recorder"])
            revive = learner.revival(state["env"])
        seed = int(np.random.default_rng([self._options.seed, step]).integers(2**31))
        with self._global_random.active():
            notes = revive(seed)
        restore(self._global_random, state["global_random"])
        where = f"Resuming {printable(str(self.folder.path))} at step {lanes.steps:,}"
        print(f"{where} of {self._options.steps:,}", file=sys.stderr, flush=True)
        for note in notes if step < self._options.steps else []:
            warnings.warn(note, stacklevel=4)
        self._schedule()
        return position

    def _refuse_unfit(self, state: dict[str, Any], step: int) -> None:
        lanes, steps = self._learner.lanes, self._options.steps
        spaces = spaces_from_json(state["spaces"])
        if difference := spaces.difference(lanes.spaces) or spaces.reordering(lanes.spaces):
            raise CanterError(
                f"The run in {self.folder.path} cannot go on in {lanes.name}: {difference}. Give "
                "the env that it was trained on, or another folder as out (--out)."
            )
        if step >= steps + (1 if lanes.steps_singly else lanes.count):
            raise CanterError(
                f"The run in {self.folder.path} has already taken {step:,} steps, more than "
                f"steps={steps:,}. Give at least that many, or another folder as out (--out)."
            )

    def _schedule(self) -> None:
        store, every = self._learner.store, self._options.checkpoint_every
        self._due_at, self._due_step = time.monotonic() + (every or math.inf), math.inf
        is_large = _MOST_NEW_SHARE * store.nbytes > _LEAST_NEW_BYTES
        if every and is_large and self._keeps_rows and self._learner.has_replay:
            self._due_step = self._learner.lanes.steps + _MOST_NEW_SHARE * store.size
