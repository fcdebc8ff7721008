"""The settings that tuning varies, and how."""

import dataclasses
import numbers
from typing import Any

from canter.algorithms import Algorithm
from canter.errors import CanterError, refuse_unknown
from canter.training import config

_LOG_RATIO = 10  # a range this wide is searched on a log scale


class SearchSpace:
    """Each setting has a `(low, high)` range or a list of choices."""

    def __init__(self, algorithm: Algorithm, overrides: dict[str, Any]) -> None:
        """A setting that the algorithm was given stays, and so does one overridden by None."""
        cls, own = type(algorithm), algorithm.as_dict()
        cls.refuse_meaningless(overrides)
        refuse_unknown(overrides, own, f"setting of {cls.__name__}")
        declared: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            declared |= vars(base).get("search_space", {})
        usual = cls().as_dict(), cls.paper().as_dict()
        free = {k: x for k, x in declared.items() if any(own[k] == each[k] for each in usual)}
        if hasattr(own["optimizer"], "update"):  # it has its own rate
            free.pop("lr", None)
        self._algorithm = algorithm
        self.entries = {name: x for name, x in (free | overrides).items() if x is not None}
        if not self.entries:
            raise CanterError("Every setting is fixed, so there is nothing to tune. Free one.")
        for name, entry in self.entries.items():
            if not (_is_range(entry) or (isinstance(entry, list) and entry)):
                raise CanterError(
                    f"The search for {name} is {entry!r:.80}. Give a range (low, high), a list of "
                    "choices, or None to leave it as it is."
                )
            for value in entry:
                self._with({name: value})

    def describe(self) -> dict[str, str]:
        return {k: repr(x if _is_range(x) else _labels(x)) for k, x in self.entries.items()}

    def suggest(self, trial: Any) -> dict[str, Any]:
        """Optuna's parameters for a trial."""
        for name, entry in self.entries.items():
            if _is_range(entry):
                low, high = entry
                is_whole = isinstance(getattr(self._with({name: low}), name), int)
                suggest = trial.suggest_int if is_whole else trial.suggest_float
                suggest(name, low, high, log=low > 0 and high >= _LOG_RATIO * low)
            else:
                trial.suggest_categorical(name, _labels(entry))
        return dict(trial.params)

    def settings(self, parameters: dict[str, Any]) -> dict[str, Any]:
        chosen = {}
        for name, value in parameters.items():
            entry = self.entries[name]
            if not _is_range(entry):
                value = entry[_labels(entry).index(value)]
            elif isinstance(value, float):
                value = min(max(float(f"{value:.3g}"), entry[0]), entry[1])
            chosen[name] = value
        return chosen

    def algorithm(self, parameters: dict[str, Any]) -> Algorithm:
        return self._with(self.settings(parameters))

    def _with(self, settings: dict[str, Any]) -> Algorithm:
        return dataclasses.replace(self._algorithm, **settings)


def _is_range(entry: Any) -> bool:
    is_pair = isinstance(entry, tuple) and len(entry) == 2
    return is_pair and all(isinstance(x, numbers.Real) for x in entry) and entry[0] < entry[1]


def _labels(choices: list[Any]) -> list[str]:
    """Optuna stores only plain values."""
    return [repr(x) if config.is_data(x) else config.unsaved(x)["unsaved"] for x in choices]
