"""Refusing, before anything is allocated, a run that cannot fit in memory."""

import contextlib
from pathlib import Path

import psutil

from canter.algorithms import Algorithm, OffPolicy, Rollouts
from canter.envs.lanes import EnvSet
from canter.errors import CanterError

_CONTAINERS_LIMIT = Path("/sys/fs/cgroup/memory.max")
_PRIORITY_BYTES = 9
_HINDSIGHT_BYTES = 32 + 200  # with a small info dict


def memory() -> int:
    """The bytes that this machine, or this container, has."""
    with contextlib.suppress(OSError, ValueError):
        return min(int(_CONTAINERS_LIMIT.read_text()), psutil.virtual_memory().total)
    return psutil.virtual_memory().total


def refuse_oversized(algorithm: Algorithm, lanes: EnvSet, steps: int) -> None:
    spaces, room = lanes.spaces, memory()
    seen = algorithm.frames * sum(leaf.size * leaf.dtype.itemsize for leaf in spaces.columns)
    needs = []  # what it is, the setting that counts it, that count, and the bytes of each
    if isinstance(algorithm, OffPolicy):
        row = spaces.step_bytes + _PRIORITY_BYTES * algorithm.prioritized
        row += _HINDSIGHT_BYTES * bool(algorithm.hindsight)
        needs.append(("A replay", "buffer_size", min(int(algorithm.buffer_size), steps), row))
    if isinstance(algorithm, Rollouts):
        count = int(algorithm.rollout) * lanes.count
        needs.append(("A rollout", "rollout or envs", count, 2 * spaces.step_bytes + 4 * seen))
    else:
        needs.append(("A batch", "batch_size", getattr(algorithm, "batch_size", 1), 4 * seen))
    for what, setting, count, each in needs:
        if count * each > room:
            flag = setting.split()[0].replace("_", "-")
            raise CanterError(
                f"{what} of {count:,} steps of {lanes.name} needs {count * each / 1e9:,.1f} GB, "
                f"but this machine has {room / 1e9:,.1f} GB of memory. Lower {setting} (--{flag}); "
                f"{room // 2 // each:,} steps would take half of it."
            )


def refuse_too_many(setting: str, processes: int, bytes_of_each: int) -> None:
    if processes * bytes_of_each > memory():
        raise CanterError(
            f"{setting}={processes:,} needs over {processes * bytes_of_each / 1e9:,.1f} GB, but "
            f"this machine has {memory() / 1e9:,.1f} GB of memory. Lower it, or give a cluster."
        )
