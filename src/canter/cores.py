"""The processor's cores that this process may use."""

import os

THREADS = "PJRT_NPROC"  # the variable that sets the size of XLA's thread pool


def cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def threads() -> str:
    """XLA divides large sums among that many, so the last digits of a result depend on it."""
    return os.environ.get(THREADS) or os.environ.get("NPROC") or str(len(cores()))
