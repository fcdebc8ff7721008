"""Whether an env gives the same results for the same seed and actions, and if not, why."""

import zlib

from canter.envs.seeding import GlobalRandom
from canter.steps import Steps
from canter.tools.checking.findings import Finding
from canter.tools.checking.probe import Play, Subject, at_random

_STEPS = 500
_REPAIR = (
    "Begin reset() with super().reset(seed=seed), and draw every random number from self.np_random."
)


class Repeating:
    """It is shown the random play from `seed`, and can then try to repeat its start."""

    def __init__(self, subject: Subject, seed: int, seconds: float) -> None:
        self._subject, self._seed, self._seconds = subject, seed, seconds
        self._expected: list[int] = []

    def add(self, steps: Steps) -> None:
        if len(self._expected) < _STEPS:
            self._expected += _fingerprints(steps)

    def first_difference(self, *, same_globals: bool) -> int | None:
        """The step at which a repeat parts from the random play."""
        lanes, expected = self._subject.lanes, self._expected
        with GlobalRandom(self._seed + (not same_globals)).active():
            play = Play(lanes, self._seed, at_random(lanes, self._seed), self._seconds)
            blocks = play.blocks(lambda: play.iterations >= len(expected))
            actual = (each for steps in blocks for each in _fingerprints(steps))
            pairs = enumerate(zip(actual, expected, strict=False), 1)
            return next((step for step, (one, other) in pairs if one != other), None)

    def explain(self, step: int) -> Finding | None:
        """It may close the env and build another, so it comes last."""
        fact = f"The same seed and actions gave other results, from step {step} on."
        if self.first_difference(same_globals=True) is None:
            cause = "The env draws from the global np.random or random, which it does not seed."
            return Finding("seeding", f"{fact} {cause}", _REPAIR)
        is_instance = self._subject.recipe.is_instance
        if not is_instance:
            with GlobalRandom(self._seed).active():
                self._subject.build()
            if self.first_difference(same_globals=True) is not None:
                return Finding("seeding", f"{fact} The env has unseeded randomness.", _REPAIR)
        if self._has_box2d_world():
            return None
        cause = (
            "The env has unseeded randomness, or reset() keeps some state."
            if is_instance
            else "A new copy repeats them, so reset() keeps some state or a generator of its own."
        )
        repair = f"{_REPAIR} Have reset() set all that step() changes, unless it is meant to last."
        return Finding("seeding", f"{fact} {cause}", repair, is_problem=is_instance)

    def _has_box2d_world(self) -> bool:
        """It orders contacts by its whole past, which no seed undoes."""
        inner = getattr(self._subject.env, "unwrapped", None)
        return any(type(x).__name__ == "b2World" for x in getattr(inner, "__dict__", {}).values())


def _fingerprints(steps: Steps) -> list[int]:
    """One for each iteration."""
    columns = *steps.observation, *steps.next_observation, steps.reward, steps.ended
    return [zlib.crc32(b"".join(x.tobytes() for x in row)) for row in zip(*columns, strict=True)]
