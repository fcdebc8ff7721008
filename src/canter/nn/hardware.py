"""Every choice that depends on the machine, and every option given to JAX or its compiler."""

import contextlib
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
_WORTH_A_GPU = 1_000_000  # products for one observation; a round trip to a GPU costs about as much

Device = Any


def configure_jax() -> None:
    """Canter waits for every result, so a hand-over to JAX's dispatch thread is pure delay.

    JAX reads its options once, when it first computes anything.
    """
    # Otherwise the first run takes three quarters of a GPU's memory, and a second cannot start.
    if not any(name.startswith(("XLA_PYTHON_CLIENT_", "XLA_CLIENT_")) for name in os.environ):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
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


def is_accelerated() -> bool:
    """Whether updates run on a device that works while Python goes on."""
    return bool(learning_device().platform != "cpu")


def learning_device() -> Device:
    configure_jax()  # asking for a device starts JAX, after which its options are fixed
    chosen = jax.config.values["jax_default_device"]  # a device, a platform's name or None
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def acting_device(work: float = 0) -> Device:
    """For weights that seldom change: the CPU, unless they are large or JAX may not use it."""
    usual, has_cpu = learning_device(), "cpu" in (jax.config.values["jax_platforms"] or "cpu")
    return jax.local_devices(backend="cpu")[0] if work < _WORTH_A_GPU and has_cpu else usual


def placed(arrays: list[Any], device: Device) -> list[jax.Array]:
    """`device_put` is slow even where it has nothing to do."""
    return arrays if not arrays or arrays[0].device == device else jax.device_put(arrays, device)


def has_fast_bfloat16() -> bool:
    """Whether JAX runs on a CPU with instructions for bfloat16 products."""
    return not is_accelerated() and bool(_FEATURES.get("AVX512BF16"))


def pictures_at_once(values_of_each: int) -> int:
    """On a CPU, as many as keep a convolution's values in the cache. More take twice as long."""
    room = 100 * _CACHED_VALUES if is_accelerated() else _CACHED_VALUES
    return max(room // values_of_each, 1)


def full_precision(device: Device) -> contextlib.AbstractContextManager[Any]:
    """Around tracing. A GPU would otherwise round the inputs of float32 products to 11 bits."""
    is_settled = device.platform == "cpu" or jax.config.values["jax_default_matmul_precision"]
    return contextlib.nullcontext() if is_settled else jax.default_matmul_precision("highest")


def compiler_options(work: int, device: Device) -> dict[str, Any]:
    """Options for one program, so that a user's other programs are left alone."""
    if device.platform != "cpu":
        return {}
    options: dict[str, Any] = {
        "xla_cpu_copy_insertion_use_region_analysis": True,  # updates weights in place
        "xla_cpu_prefer_vector_width": 512,
    }
    if work < _WORTH_SPLITTING_LOOPS:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    if work < _WORTH_THREADS:  # this schedule is one chain, which the calling thread runs by itself
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    return options
