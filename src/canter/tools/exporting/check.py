"""Comparing an exported file, run by ONNX Runtime, with the agent that it came from."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as failures

from canter.errors import CanterError
from canter.leaf import Array, Leaf
from canter.tools.exporting.ports import MEMORY, Ports
from canter.tools.exporting.probes import LANES, Probes, make_probes
from canter.training.acting.agent import Agent, Snapshot

TOLERANCE = 1e-5  # of the action's range
_BATCH_EDGES = [1, 4]  # each step's probes go in batches of 1, of 3, and of the rest
# A choice between near equals falls either way with rounding. Such a tie is recognised by the
# agent's own action changing when its weights are moved by a few units of their last digit.
_NUDGE, _NUDGES = 3e-7, 32
_MOST_TIES = 0.05  # QT-Opt's search has up to a tenth of this
_DIFFER = "The ONNX file's actions differ from the agent's"


class Match(NamedTuple):
    """How a file's actions compared with its agent's."""

    probes: int
    ties: int  # probes on which they differ, because rounding decides between near equals
    error: float  # the largest on the others, as a share of the action's range


def compare(model: bytes, snapshot: Snapshot, ports: Ports) -> Match:
    """Raises unless every probe is within the tolerance or is a tie."""
    cases = make_probes(snapshot, ports)
    count = ties = 0
    largest = 0.0
    for case, found in zip(cases, _files_actions(model, ports, cases), strict=True):
        expected = _agents_actions(snapshot, case)
        errors = _errors(case.spaces.action, found, expected)
        is_counted = _until_parted(errors, case.starts, snapshot.policy.perception.remembers)
        differs = is_counted & ~(errors <= TOLERANCE)
        count, ties = count + int(is_counted.sum()), ties + int(differs.sum())
        largest = max(largest, errors[is_counted & ~differs].max(initial=0))
        for seed in range(_NUDGES):
            if differs.any():
                nudged = _agents_actions(_nudged(snapshot, seed), case)
                differs &= _errors(case.spaces.action, nudged, expected) <= TOLERANCE
        if differs.any():
            raise _refusal(f"{_DIFFER} by up to {errors[differs].max():.2g} of their range")
    if ties > _MOST_TIES * count:
        raise _refusal(f"{_DIFFER} on {ties} of {count} probes, where rounding decides the action")
    return Match(count, ties, float(largest))


def _refusal(cause: str) -> CanterError:
    return CanterError(
        f"{cause}, so it was not kept. If the agent has your own encoder or algorithm, keep that "
        "to plain float32 operations. Otherwise, export another agent of the run, or deploy this "
        "one with canter.load."
    )


def _files_actions(model: bytes, ports: Ports, cases: list[Probes]) -> list[Array]:
    """All tasks share each step's batch, and the file's memory is fed back to it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except (failures.NotImplemented, failures.InvalidGraph) as error:
        raise _refusal(f"ONNX Runtime cannot run the file ({error})") from None
    feed = {name: np.concatenate([x.feed[name] for x in cases], 1) for name in cases[0].feed}
    starts = np.concatenate([x.starts for x in cases], 1)
    memory = [np.zeros((starts.shape[1], *x.shape), x.dtype) for x in ports.outputs[1:]]
    actions = []
    for step, is_start in enumerate(starts):
        inputs = {name: values[step] for name, values in feed.items()}
        if memory:
            inputs[MEMORY] = np.where(is_start[:, None], 0, memory[0])
        batches = [
            session.run(None, {name: values[rows] for name, values in inputs.items()})
            for rows in np.split(np.arange(len(is_start)), _BATCH_EDGES)
        ]
        action, *memory = map(np.concatenate, zip(*batches, strict=True))
        actions.append(action)
    return np.split(np.stack(actions), len(cases), 1)


def _agents_actions(snapshot: Snapshot, case: Probes) -> Array:
    agent, actions = Agent(snapshot), []
    for step, is_start in enumerate(case.starts):
        agent.reset(is_start)
        columns = [column[step] for column in case.columns]
        actions.append(agent.act_on_columns(columns, (LANES,), False, case.body))
    return np.stack(actions)


def _errors(action: Leaf, found: Array, expected: Array) -> Array:
    """Of each probe [step, lane], as a share of the range. Any other whole number counts as 1."""
    found, expected = (x.reshape(*x.shape[:2], -1) for x in (found, expected))
    gaps = abs(found[..., : action.size].astype(action.dtype) - expected.astype(np.float64))
    if not action.is_float:
        return gaps.clip(max=1).max(-1)
    ranges = action.high - action.low
    ranges = np.where(np.isfinite(ranges), ranges, 2 * np.maximum(abs(expected), 1))
    # A narrow range far from zero has no finer steps than its dtype's.
    coarsest = np.float16 if action.dtype == np.float16 else np.float32
    steps = np.spacing(abs(expected).astype(coarsest)).astype(np.float64)
    return (gaps / np.maximum(ranges, steps / TOLERANCE)).max(-1)


def _until_parted(errors: Array, starts: Array, remembers: bool) -> Array:
    """A memory reads the last action, so once actions differ the episode's rest is another."""
    is_counted = np.ones_like(starts)
    for step in range(1, len(errors) if remembers else 0):
        is_counted[step] = starts[step] | (is_counted[step - 1] & (errors[step - 1] <= TOLERANCE))
    return is_counted


def _nudged(snapshot: Snapshot, seed: int) -> Snapshot:
    rng = np.random.default_rng(seed)
    weights = [
        (x * rng.normal(1, _NUDGE, x.shape)).astype(x.dtype) if x.dtype.kind == "f" else x
        for x in snapshot.weights
    ]
    return replace(snapshot, weights=weights)
