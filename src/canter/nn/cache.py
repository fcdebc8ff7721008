"""JAX's persistent cache of compiled programs, unless the user has chosen otherwise."""

import contextlib
import functools
import hashlib
import os
import platform
import time
import warnings
from pathlib import Path

import jax
import platformdirs

from canter.cores import threads

_MOST_ENTRIES, _MOST_BYTES = 2_000, 500_000_000
_LONGEST_KEPT = 30 * 86_400  # seconds
_LEAST_SECONDS = 0.02  # of a compilation that is worth keeping


@functools.cache
def keep_compiled_programs(processor: str) -> None:
    """Each kind of `processor` has its own folder, since machines may share a home."""
    chosen = jax.config.values
    if (
        chosen["jax_compilation_cache_dir"] is not None
        or not chosen["jax_enable_compilation_cache"]
    ):
        return
    kind = hashlib.sha256(f"{platform.machine()} {processor} {threads()}".encode()).hexdigest()[:12]
    folder = platformdirs.user_cache_path("canter") / f"compiled-{kind}"
    with contextlib.suppress(OSError):  # training needs no cache
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _LEAST_SECONDS)
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
        prune(folder)


def prune(folder: Path) -> None:
    """JAX's own eviction stops working for good if a process is killed while it writes."""
    entries = sorted(((x.stat(), x.path) for x in os.scandir(folder)), key=lambda x: -x[0].st_mtime)
    size = 0
    for count, (stat, path) in enumerate(entries, 1):
        size += stat.st_size
        is_old = time.time() - stat.st_mtime > _LONGEST_KEPT
        if is_old or count > _MOST_ENTRIES or size > _MOST_BYTES:
            Path(path).unlink(missing_ok=True)
