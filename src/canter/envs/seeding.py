"""Seeds for envs that draw from Python's or NumPy's global generator."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.random import get_bit_generator, set_bit_generator

_WATCHED_STEPS = 50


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


class Streams:
    """One env's own states of the global generators, so that it draws alike in any process.

    Swapping Python's costs as much as three steps of a quick env. So it is swapped for resets and
    the first steps, and after those only for an env that has been seen to draw from it.
    """

    def __init__(self, seed: int) -> None:
        self.numpy = np.random.MT19937(seed)
        self._python = self._untouched = random.Random(seed).getstate()
        self._outside: Any = None  # the state that was last swapped out
        self._watched = _WATCHED_STEPS
        self._next: float | None = None  # the first number that its state of Python's gives
        self.draws = False  # whether it has drawn from Python's

    def step(self, step: Callable[[Any], Any], action: Any, restores: bool) -> Any:
        """Unless it `restores` Python's state, the caller does, once for several envs."""
        if self._watched and not self.draws:
            self._watched -= 1
            return self.call(step, action)
        outside = get_bit_generator()
        set_bit_generator(self.numpy)
        try:
            return self._step_drawing(step, action, restores) if self.draws else step(action)
        finally:
            set_bit_generator(outside)

    def _step_drawing(self, step: Callable[[Any], Any], action: Any, restores: bool) -> Any:
        """Most steps draw nothing, and one more draw shows that sooner than reading the state."""
        outside = random.getstate() if restores else None
        if self._next is None:
            random.setstate(self._python)
            self._next = random.random()
        random.setstate(self._python)
        try:
            return step(action)
        finally:
            has_spare_normal = self._python[2] is not None  # `gauss` gives it without a draw
            if random.random() != self._next or has_spare_normal:
                self._python, self._next = random.getstate(), random.random()
            if outside is not None:
                random.setstate(outside)

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        python, numpy = random.getstate(), get_bit_generator()
        was_missed = not (self._watched or self.draws) and self._outside not in (None, python)
        self._outside = python
        random.setstate(self._python)
        set_bit_generator(self.numpy)
        try:
            if was_missed:  # a later step may have drawn. The mark is a state that has moved
                random.random()
            return function(*args, **kwargs)
        finally:
            self.setstate(random.getstate())
            random.setstate(python)
            set_bit_generator(numpy)

    def getstate(self) -> Any:
        return self._python

    def setstate(self, state: Any) -> None:
        self._python, self._next, self.draws = state, None, state != self._untouched


class SharedStreams:
    """For envs in threads, where nothing global can be swapped."""

    draws = False

    def step(self, step: Callable[[Any], Any], action: Any, restores: bool) -> Any:
        return step(action)

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)
