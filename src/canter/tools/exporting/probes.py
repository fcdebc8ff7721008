"""Made-up episodes on which an exported file is compared with its agent."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from canter.leaf import Array, Leaf
from canter.masks import random_allowed
from canter.spaces import Spaces
from canter.tasks import Body
from canter.tools.exporting.ports import DESCRIPTOR, MASK, TASK, Ports
from canter.training.acting.agent import Snapshot

LANES = 16
_STEPS = 32  # over all tasks
_OUTLIERS, _OUTLIER_DEVIATIONS = 0.01, 12  # so that normalisation has something to clip


@dataclass(frozen=True)
class Probes:
    """Episodes of one task. Arrays start with [step, lane]."""

    body: Body | None
    spaces: Spaces  # the task's own
    starts: Array
    columns: list[Array]  # as the agent takes them
    feed: dict[str, Array]  # as the file takes them, but for the memory


def make_probes(snapshot: Snapshot, ports: Ports) -> list[Probes]:
    rng, tasks = np.random.default_rng(0), snapshot.tasks
    cases: list[tuple[Body | None, dict[str, Any]]] = [(None, {})]
    if ports.has(DESCRIPTOR):
        assert tasks is not None
        known = np.array([member.descriptor for member in tasks.members])
        between = rng.dirichlet(np.ones(len(known)), 2) @ known
        described = np.vstack([known, between]).astype(np.float32)
        cases = [(tasks.find(row), {DESCRIPTOR: row}) for row in described]
    elif ports.bodies:
        cases = [(body, {TASK: index}) for index, body in enumerate(ports.bodies)]
    history = snapshot.policy.perception.history
    lead = max(_STEPS // len(cases), 2 * history + 4), LANES
    probes = []
    for body, told in cases:
        spaces = body.spaces if body else ports.spaces
        columns = [  # a step at a time, since pictures are drawn in float64
            np.stack([_values(snapshot, body, leaf, rng) for _ in range(lead[0])])
            for leaf in spaces.leaves
        ]
        by_path = {leaf.path: x for leaf, x in zip(spaces.leaves, columns, strict=True)}
        feed = {
            port.name: by_path[leaf.path]
            for port, leaf in zip(ports.observation, ports.spaces.leaves, strict=True)
        }
        given = {name: np.broadcast_to(x, lead + np.shape(x)) for name, x in told.items()}
        if ports.has(MASK):
            columns.append(_blocked(spaces.action, lead, rng))
            given[MASK] = ~columns[-1]
        elif spaces.blocked is not None:
            columns.append(spaces.columns[spaces.blocked].zeros(*lead))
        feed = {
            port.name: _widened((given | feed)[port.name], port.shape).astype(port.dtype)
            for port in ports.inputs
            if port.name in given | feed
        }
        starts = rng.random(lead) < 1 / (history + 8)
        probes.append(Probes(body, spaces, starts, columns, feed))
    return probes


def _widened(values: Array, shape: tuple[int, ...]) -> Array:
    """A task's own values [step, lane, ...] in the shape that the file has for them."""
    flat = values.reshape(*values.shape[:2], -1)
    flat = np.pad(flat, [(0, 0), (0, 0), (0, int(np.prod(shape)) - flat.shape[-1])])
    return flat.reshape(values.shape[:2] + shape)


def _values(snapshot: Snapshot, body: Body | None, leaf: Leaf, rng: Any) -> Array:
    """Spread as in training, where that is known: others would only saturate the networks."""
    policy, scales, shape = snapshot.policy, snapshot.scales, (LANES, leaf.size)
    index = [each.path for each in policy.spaces.leaves].index(leaf.path)
    moments = zip(scales.mean, scales.gain, strict=True)
    learned = dict(zip(policy.perception.normalised, moments, strict=False)).get(index)
    if learned or (leaf.is_box and not leaf.is_image and leaf.dtype != bool):
        unit: tuple[Array, Array] = np.zeros(1).clip(leaf.low, leaf.high), np.ones(1)
        mean, gain = (
            (x[body.index] if body and x.ndim > 1 else x)[: leaf.size] for x in learned or unit
        )
        noise = rng.standard_normal(shape, np.float32)
        noise[rng.random(shape, np.float32) < _OUTLIERS] *= _OUTLIER_DEVIATIONS
        values = (mean + noise / gain).clip(leaf.low, leaf.high)
    else:
        values = rng.integers(leaf.low.astype(int), leaf.high.astype(int), shape, endpoint=True)
    return values.astype(leaf.dtype).reshape(LANES, *leaf.shape)


def _blocked(action: Leaf, lead: tuple[int, int], rng: Any) -> Array:
    blocked = rng.random((lead[0] * lead[1], sum(action.counts))) < 0.3
    spared = random_allowed(action, np.zeros_like(blocked), rng) - action.low
    np.put_along_axis(blocked, spared + np.cumsum([0, *action.counts[:-1]]), False, 1)
    return blocked.reshape(*lead, -1)
