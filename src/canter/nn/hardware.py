"""Every choice that depends on the machine, and every option given to JAX or its compiler."""

import ctypes
import os
import platform
from typing import Any

import jax
import numpy._core._multiarray_umath as numpy_internals  # type: ignore[import-not-found]

from canter.nn.cache import keep_compiled_programs

_FEATURES = getattr(numpy_internals, "__cpu_features__", {})
# In weights times rows. Below these, waking a thread costs more than it gives.
_WORTH_THREADS = 10_000_000
_WORTH_SPLITTING_LOOPS = 100_000_000
_CACHED_VALUES = 6_000_000
_KEPT_BYTES = 256 * 2**20


def configure_jax() -> None:
    """Canter waits for every result, so a hand-over to JAX's dispatch thread is pure delay.

    JAX reads the option once, when it first computes anything.
    """
    if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    keep_compiled_programs(" ".join(name for name, has in _FEATURES.items() if has))


def keep_scratch_memory() -> None:
    """Stop glibc from handing each call's scratch memory back to the system.

    Convolutions need megabytes of it, and faulting its pages in again can double a call's time.
    """
    is_chosen = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_chosen:
        trim_threshold, mmap_threshold = -1, -3
        for option in trim_threshold, mmap_threshold:
            ctypes.CDLL(None).mallopt(option, _KEPT_BYTES)


def has_fast_bfloat16() -> bool:
    """Whether JAX runs on a CPU with instructions for bfloat16 products."""
    configure_jax()
    return jax.default_backend() == "cpu" and bool(_FEATURES.get("AVX512BF16"))


def pictures_at_once(values_of_each: int) -> int:
    """On a CPU, as many as keep a convolution's values in the cache. More take twice as long."""
    room = _CACHED_VALUES if jax.default_backend() == "cpu" else 100 * _CACHED_VALUES
    return max(room // values_of_each, 1)


def compiler_options(work: int) -> dict[str, Any]:
    """Options for one program, so that a user's other programs are left alone."""
    if jax.default_backend() != "cpu":
        return {}
    skipped = ["cse_barrier_expander"]  # JAX 0.10 drops barriers before they can stop a fusion
    options: dict[str, Any] = {
        "xla_cpu_copy_insertion_use_region_analysis": True,  # updates weights in place
        "xla_cpu_prefer_vector_width": 512,
    }
    if work < _WORTH_SPLITTING_LOOPS:
        skipped.append("cpu-parallel-task-assigner")
    if work < _WORTH_THREADS:  # this schedule is one chain, which the calling thread runs by itself
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    return options | {"xla_disable_hlo_passes": ",".join(skipped)}
