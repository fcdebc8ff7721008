"""Seeds for envs that draw from Python's or NumPy's global generator."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np


class GlobalRandom:
    """A private state for the global generators, swapped in while envs run.

    Such envs become repeatable, evaluation cannot disturb training, and the caller's own random
    numbers go on as if Canter had never run.
    """

    kept = free = "_python", "_numpy"

    def __init__(self, seed: int) -> None:
        self._python = random.Random(seed).getstate()
        self._numpy: Any = np.random.RandomState(np.random.MT19937(seed)).get_state()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        python, numpy = random.getstate(), np.random.get_state()
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        self._python, self._numpy = python, numpy
