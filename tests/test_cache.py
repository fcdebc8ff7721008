"""The cache of compiled programs."""

import os
import time
from pathlib import Path

import jax
import numpy as np

import canter
from canter.nn import cache
from toys import tiny, trained, weights


def test_a_repeated_run_reads_its_programs_from_the_cache_and_learns_the_same():
    algorithm, hits = tiny(canter.DQN, lr=0.00123), []
    first = trained(algorithm, "CartPole-v1")
    folder = Path(jax.config.values["jax_compilation_cache_dir"])
    assert folder.is_relative_to(os.environ["XDG_CACHE_HOME"])
    jax.monitoring.register_event_listener(lambda event, **_: hits.append(event))
    assert np.array_equal(weights(trained(algorithm, "CartPole-v1")), weights(first))
    assert "/jax/compilation_cache/cache_hits" in hits


def test_the_oldest_entries_go_first(monkeypatch):
    def left():
        cache.prune(Path())
        return sorted(file.name for file in Path().iterdir())

    for name, days in {"a": 0, "b": 1, "c": 2, "d": 3, "e": 31}.items():
        Path(name).write_bytes(b"ten bytes.")
        os.utime(name, (time.time() - days * 86_400,) * 2)
    assert left() == ["a", "b", "c", "d"]
    monkeypatch.setattr(cache, "_MOST_ENTRIES", 3)
    assert left() == ["a", "b", "c"]
    monkeypatch.setattr(cache, "_MOST_BYTES", 25)
    assert left() == ["a", "b"]
