"""Gymnasium's own checker, less its advice on what Canter does for an env."""

import re
import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import check_env

from canter.envs.lanes import method_of
from canter.masks import blocked_choices, random_allowed
from canter.spaces import Spaces
from canter.tools.checking.findings import Finding

CALLS = 20  # about how many times the checker calls reset or step

_HARMLESS = re.compile(
    "infinity|symmetric and normalized|unwrapped version|not having a spec|`seed` function"
    "|truncates after 1 step|minimum values are equal|Casting input|expecting a numpy array"
)
# What the checker says, the kind of our own finding that says it better, and the repair.
_KNOWN = (
    (
        "observations returned by.*share an object",
        "reuse",
        "Return a new array or dict from each call, even if it is constant.",
    ),
    ("share an object", "", "Return a new info from each call, with copies of its arrays."),
    (
        "within the observation space|dtype",
        "bounds",
        "Return arrays of the space's dtype, as in np.asarray(values, space.dtype).",
    ),
    (
        r"super\(\)\.reset|[Dd]eterministic|np_random|not equal",
        "seeding",
        "Begin reset() with super().reset(seed=seed), and let the results, info included, depend "
        "only on self.np_random and the actions.",
    ),
    ("options", "", "Define it as reset(self, *, seed=None, options=None)."),
    ("reward returned|boolean", "", "Return float(reward), bool(terminated) and bool(truncated)."),
    ("must inherit", "", "Make the class a subclass of gymnasium.Env."),
    ("", "", "Change what it names. gymnasium.utils.env_checker.check_env(env) shows where."),
)


def gymnasium_findings(env: Any, spaces: Spaces, found: set[str]) -> list[Finding]:
    """Warnings all, since Canter has stepped this env. `found` are the kinds already reported."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            checked = _Masked(env, spaces) if isinstance(env, gymnasium.Env) else env
            # The checks that are skipped build a second env.
            check_env(checked, skip_render_check=True, skip_close_check=True)
            failure = []
        except Exception as error:
            failure = [str(error) or repr(error)]
    said = [str(x.message) for x in caught if "WARN: " in str(x.message)]
    findings: dict[str, Finding] = {}
    for message in failure + said:
        message = re.sub(r"\x1b\[\d+m|WARN: ", "", message)
        _, ours, repair = next(x for x in _KNOWN if re.search(x[0], message))
        if ours not in found and not _HARMLESS.search(message):
            text = f"Canter accepts this, but Gymnasium's checker says: {message:.400}"
            findings.setdefault(repair, Finding("gymnasium", text, repair, is_problem=False))
    return list(findings.values())


class _Masked(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The checker knows no masks, and an env may raise on an action that its mask forbids."""

    def __init__(self, env: gymnasium.Env[Any, Any], spaces: Spaces) -> None:
        super().__init__(env)
        self._action = spaces.action
        self._info: dict[str, Any] = {}

    def reset(self, *, seed: int | None = None, **options: Any) -> Any:
        observation, self._info = self.env.reset(seed=seed, **options)
        return observation, self._info

    def step(self, action: Any) -> Any:
        leaf, mask = self._action, self._info.get("action_mask")
        if mask is None:
            method = method_of(self.env, "action_masks")
            mask = method() if callable(method) else method
        if mask is not None and not leaf.is_box:
            allowed = random_allowed(
                leaf, blocked_choices(leaf, mask)[None], np.random.default_rng(0)
            )
            action = allowed.astype(leaf.dtype).reshape(leaf.shape)[()]
        result = self.env.step(action)
        self._info = result[4]
        return result
