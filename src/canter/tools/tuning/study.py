"""A tuning folder: Optuna's study, the claim of one process to it, and the scores of its runs."""

import contextlib
import csv
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from canter.errors import CanterError, needs_extra
from canter.files import atomic
from canter.files.lock import ELSEWHERE, LOCK, lock, refuse_unless_empty
from canter.training.keeping.folder import CHECKPOINT
from canter.training.reporting.logs import PROGRESS

JOURNAL = "study.log"
_UNPRUNED_TRIALS = 4


@contextlib.contextmanager
def opened(out: Path, setup: dict[str, str], steps: int, seed: int) -> Iterator[Any]:
    """`setup` is all that must be equal for the study to go on. A study of no trials is removed."""
    with needs_extra("canter tune", "tune"):
        import optuna
        from optuna.storages.journal import JournalFileBackend
    if not (out / JOURNAL).exists():
        refuse_unless_empty(out, "tuning")
    with atomic.writing(out):
        out.mkdir(parents=True, exist_ok=True)
        (out / JOURNAL).touch()
    with contextlib.ExitStack() as resources:
        resources.callback(lock(out, f"{out} is still being tuned in. {ELSEWHERE}"))
        resources.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        (out / f"{JOURNAL}.lock").unlink(missing_ok=True)  # a kill may have left it
        study = optuna.create_study(
            storage=optuna.storages.JournalStorage(JournalFileBackend(str(out / JOURNAL))),
            pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, n_warmup_steps=steps // 4),
            study_name="canter",
            direction="maximize",
            load_if_exists=True,
        )
        # A study that goes on must not draw its first settings again.
        study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=8, constant_liar=True, seed=(seed + len(study.trials)) % 2**32
        )
        stored = study.user_attrs.get("setup", setup)
        if differences := [
            f"{name} is {stored.get(name, 'not given')} there and {value} here"
            for name, value in (dict.fromkeys(stored, "not given") | setup).items()
            if stored.get(name) != value
        ]:
            raise CanterError(f"{out} holds another study: {'; '.join(differences)}. {ELSEWHERE}")
        study.set_user_attr("setup", setup)
        try:
            yield study
        except CanterError:
            if not any(out.glob(f"*/*/{CHECKPOINT}")) and not any(out.glob(f"*/*/{PROGRESS}")):
                resources.close()
                for name in JOURNAL, LOCK:
                    (out / name).unlink(missing_ok=True)
            raise


def score(folder: Path, steps: int) -> float:
    """The mean of the evaluations in a run's second half, which is steadier than the last."""
    with (folder / PROGRESS).open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["eval/mean_reward"]]
    late = (row for row in rows if 2 * int(row["time/total_timesteps"]) > steps)
    return statistics.fmean(float(row["eval/mean_reward"]) for row in late)


def drop_checkpoint(folder: Path) -> None:
    """Replays would fill the disk, and a run whose score is stored is not resumed."""
    shutil.rmtree(folder / CHECKPOINT, ignore_errors=True)
