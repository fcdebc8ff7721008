"""Trying an env for the faults that break learning."""

import contextlib
import statistics
from collections.abc import Iterator
from typing import Any

from canter.envs.making import Env, EnvRecipe
from canter.envs.seeding import GlobalRandom
from canter.envs.task import is_multitask
from canter.errors import CanterError
from canter.settings import Count, Positive, checked
from canter.tools.checking import conformance
from canter.tools.checking.audit import Audit
from canter.tools.checking.findings import Finding, Report
from canter.tools.checking.probe import Choose, Play, Subject, at_random, held_at
from canter.tools.checking.repeating import Repeating
from canter.tools.checking.suggestion import train_command
from canter.training.options import Seed

_RANDOM_STEPS = 5_000
_HELD_STEPS = 500
_ENDLESS = 10_000  # steps, beyond which an episode with no known limit is reported
_SUGGESTED_LIMIT = 1_000
_SLOW = 0.001  # seconds a step, beyond which other processes repay their messages


def check(
    env: Env,
    *,
    env_args: dict[str, Any] | None = None,
    max_episode_steps: int | None = None,
    seconds: float = 10.0,
    seed: int = 0,
) -> Report:
    """Step one copy of an env, and report its faults, its speed and how to train on it.

    Random actions get at most `seconds`, and the whole check about three times that. A fault of the
    env's is a finding; only a name or an argument that builds no env raises `CanterError`.
    """
    if is_multitask(env):
        raise CanterError("check takes one env. Call it for each task's env in turn.")
    arguments = checked("env_args", env_args, dict[str, Any] | None) or {}
    limit = checked("max_episode_steps", max_episode_steps, Count | None)
    seconds, seed = checked("seconds", seconds, Positive), checked("seed", seed, Seed)
    subject = Subject(EnvRecipe(env, arguments, limit))
    report = Report(subject.recipe.name)
    try:
        with GlobalRandom(seed).active(), contextlib.closing(subject):
            subject.build()
            inspection = _Inspection(subject, report, seconds, seed)
            for finding in inspection.findings():
                report.findings.append(finding)  # one by one, since the env may yet crash
            report.command = inspection.command(arguments)
    except Exception as error:
        if isinstance(error, CanterError) and not subject.was_made:
            raise
        report.findings.append(Finding.of_error(error))
    report.findings.sort(key=lambda finding: not finding.is_problem)
    return report


class _Inspection:
    def __init__(self, subject: Subject, report: Report, seconds: float, seed: int) -> None:
        self._subject, self._recipe, self._lanes = subject, subject.recipe, subject.lanes
        self._report, self._seconds, self._seed = report, seconds, seed
        report.observation_space = self._lanes.spaces.observation_space
        report.action_space = self._lanes.spaces.action_space
        self._needs_limit = False
        self._audit = Audit(self._lanes)
        self._repeating = Repeating(subject, seed, seconds / 4)

    def findings(self) -> Iterator[Finding]:
        try:
            iterations = self._play_at_random()
        except Exception:
            yield from self._of_observations()
            raise
        yield from self._of_observations()
        yield from self._audit.goal_findings()
        yield from self._constant_reward(iterations)
        parted_at = None
        if self._subject.registered("nondeterministic"):
            self._report.skipped.append("seeding, as the env is registered as nondeterministic")
        else:
            parted_at = self._repeating.first_difference(same_globals=False)
        yield from self._endless(iterations)
        yield from self._of_gymnasium({"seeding"} if parted_at else set())
        if parted_at and (finding := self._repeating.explain(parted_at)):
            yield finding

    def command(self, arguments: dict[str, Any]) -> str:
        recipe, audit, is_single = self._recipe, self._audit, self._subject.spy is not None
        is_slow = (self._report.step_seconds or 0) > _SLOW
        return train_command(
            recipe.env,
            arguments,
            self._lanes.spaces,
            _SUGGESTED_LIMIT if self._needs_limit and is_single else recipe.max_episode_steps,
            wants_hindsight=audit.has_goal_reward and len(audit.rewards) <= 2,
            wants_processes=is_slow and is_single and not recipe.is_instance,
        )

    def _play_at_random(self) -> int:
        lanes, spy, report = self._lanes, self._subject.spy, self._report

        def is_enough() -> bool:
            can_judge_endings = bool(play.episodes) or play.iterations >= lanes.longest_episode
            return lanes.steps >= _RANDOM_STEPS and can_judge_endings

        with GlobalRandom(self._seed).active():
            play = Play(lanes, self._seed, at_random(lanes, self._seed), self._seconds)
            for steps in play.blocks(is_enough):
                self._audit.add(steps)
                self._repeating.add(steps)
        report.returns = [episode.reward for episode in play.episodes]
        report.lengths = [episode.length for episode in play.episodes]
        own = spy.step_seconds if spy else [play.stepping_seconds / lanes.steps]
        report.step_seconds = statistics.fmean(own[1:] or own)  # the first may compile or connect
        return play.iterations

    def _of_observations(self) -> Iterator[Finding]:
        yield from self._audit.outside
        if (spy := self._subject.spy) is not None and spy.overwritten:
            yield Finding(
                "reuse",
                f"The env reuses an array: {spy.overwritten} changed after it was returned. Canter "
                "copies it, but wrappers and other libraries would keep the wrong values.",
                "Return a copy, as in `return self.state.copy(), ...`, from reset() and step().",
            )

    def _constant_reward(self, iterations: int) -> Iterator[Finding]:
        rewards, lengths = self._audit.rewards, self._report.lengths
        if len(rewards) > 1 or (rewards != {0} and len(set(lengths)) > 1):
            return  # a constant reward still teaches to end episodes sooner or later
        # A goal, a score to reach or a game shows that there is more to earn.
        has_threshold = self._subject.registered("reward_threshold") is not None
        if not (self._audit.has_goal_reward or has_threshold or self._recipe.is_atari):
            yield Finding(
                "reward",
                f"The reward was constant: {min(rewards):g} at each of {iterations:,} steps. Until "
                "exploration finds another, there is nothing to learn from.",
                "Check that the reward depends on what the agent does. If it is meant to be "
                "sparse, also pay for progress, start nearer the goal, or use hindsight.",
                is_problem=False,
            )

    def _endless(self, iterations: int) -> Iterator[Finding]:
        """Holding an action also tries the env at the bounds, which random actions never reach."""
        recipe, lengths, action = self._recipe, self._report.lengths, self._lanes.spaces.action
        repair = (
            "Return truncated=True when time is up, or give a time limit with max_episode_steps "
            f"(--max-episode-steps {_SUGGESTED_LIMIT})."
        )
        limit = recipe.max_episode_steps or self._subject.registered("max_episode_steps")
        is_limited = bool(limit) or recipe.is_atari or self._audit.has_truncated
        if not (is_limited or lengths):
            self._needs_limit = True
            message = f"No episode ended in {iterations:,} steps, and evaluation needs them to end."
            yield Finding("endless", message, repair, is_problem=iterations >= _ENDLESS)
        elif not lengths:
            self._report.skipped.append("a random policy's return, as no episode ended in time")
        for name, bound in ("lowest", action.low), ("highest", action.high):
            is_in_doubt = not (is_limited or self._needs_limit)
            most = _ENDLESS + max(lengths) if is_in_doubt else _HELD_STEPS
            if self._outlasts(held_at(self._lanes, bound), most) and is_in_doubt:
                self._needs_limit = True
                message = (
                    f"An episode that repeats the {name} action has not ended after {most:,} "
                    "steps. A greedy policy may get stuck so, and evaluation needs episodes to end."
                )
                yield Finding("endless", message, repair, is_problem=False)

    def _outlasts(self, choose: Choose, steps: int) -> bool:
        play = Play(self._lanes, self._seed, choose, self._seconds / 8)
        for _ in play.blocks(lambda: bool(play.episodes) or play.iterations >= steps):
            pass
        return not play.episodes and play.iterations >= steps

    def _of_gymnasium(self, pending: set[str]) -> Iterator[Finding]:
        subject, report = self._subject, self._report
        if subject.spy is None:
            report.skipped.append("reused arrays and Gymnasium's checker, as it is a vector env")
            return
        durations = subject.spy.reset_seconds, subject.spy.step_seconds
        if conformance.CALLS * max(map(statistics.median, durations)) > self._seconds:
            report.skipped.append("Gymnasium's checker, for lack of time (--seconds)")
        else:
            found = pending | {finding.kind for finding in report.findings}
            yield from conformance.gymnasium_findings(subject.env, self._lanes.spaces, found)
