"""How many runs fit side by side, and the cores and the GPU of each."""

import importlib.util
import os
from pathlib import Path
from typing import NamedTuple

from canter.cores import THREADS, cores, threads
from canter.remote import cluster
from canter.remote.host import Place
from canter.remote.processes import Processes
from canter.training.options import RunOptions

_GPU_DEVICES = Path("/dev")


class Bench(NamedTuple):
    place: Place
    variables: dict[str, str]


def benches(options: RunOptions, runs: int, parallel: int | None) -> list[Bench]:
    """A run needs a core for each process that steps or learns at the same time."""
    need = max(options.workers, options.actors + 1)
    if options.cluster is not None:
        cpus, gpus = cluster.total("CPU"), cluster.total("GPU")
        count = min(runs, parallel or max(min(cpus // need, gpus or cpus), 1))
        resources = {"num_cpus": min(need, cpus // count, cluster.largest("CPU"))}
        resources |= {"num_gpus": 1} if gpus >= count else {}
        return [Bench(cluster.Cluster(count, **resources), {})] * count
    shared = {THREADS: threads()}  # as in a single run, which each must equal
    own, ids = cores(), _gpus()
    count = min(runs, parallel or max(min(len(own) // need, len(ids) or len(own)), 1))
    return [
        Bench(
            Processes(_part(own, number, count)),
            shared | ({"CUDA_VISIBLE_DEVICES": ids[number % len(ids)]} if ids else {}),
        )
        for number in range(count)
    ]


def _part(every: list[int], number: int, count: int) -> list[int]:
    first = number * len(every) // count
    return every[first : max((number + 1) * len(every) // count, first + 1)]


def _gpus() -> list[str]:
    """Those that JAX could use, found without starting it."""
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not importlib.util.find_spec("jax_plugins"):
        return []
    every = ",".join(map(str, range(len(list(_GPU_DEVICES.glob("nvidia[0-9]*"))))))
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", every).split(",")
    return [each.strip() for each in listed if each.strip() not in ("", "-1")]
