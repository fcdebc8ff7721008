"""One greedy step as a pure function of an exported file's inputs, around `Policy.greedy`."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from canter.perception import Past
from canter.replay.reader import Sight
from canter.tools.exporting.ports import DESCRIPTOR, MASK, MEMORY, TASK, Ports
from canter.training.acting.agent import Snapshot


class Step:
    """It takes one example of each input, without a batch axis, and returns the outputs."""

    def __init__(self, snapshot: Snapshot, ports: Ports) -> None:
        self._policy, self._tasks, self._ports = snapshot.policy, snapshot.tasks, ports
        state = jax.tree.unflatten(jax.tree.structure(self._policy.agent_state), snapshot.weights)
        self._state, self._scales = jax.device_put((state, snapshot.scales))

    def __call__(self, *inputs: jax.Array) -> list[jax.Array]:
        policy, ports = self._policy, self._ports
        count = len(ports.observation)
        told = {port.name: x for port, x in zip(ports.inputs[count:], inputs[count:], strict=True)}
        columns = self._columns(inputs[:count], told)
        memory, past = self._unpacked(told.get(MEMORY)), None
        is_first = memory.get("has_started", 0) == 0
        for index, leaf in enumerate(policy.spaces.columns):
            if policy.perception.is_stacked[index]:  # an episode's first frame fills the stack
                newest = columns[index][None]
                older = jnp.where(is_first, newest, memory[leaf.name].astype(newest.dtype))
                columns[index] = jnp.concatenate([older, newest])
                memory[leaf.name] = columns[index][1:]
        if policy.perception.remembers:
            past = Past(memory["action"], is_first, memory["carry"])

        moment = policy.moment(1)
        sight = jax.tree.map(
            lambda x, example: x.astype(example.dtype)[None], Sight(columns, past), moment.sight
        )
        decision = policy.greedy(self._state, moment._replace(scales=self._scales, sight=sight))
        action = self._own_action(decision.action[0], told.get(TASK))
        if not memory:
            return [action]
        memory["has_started"] = jnp.ones(())
        if past is not None:
            memory |= {"action": decision.action, "carry": decision.carry}
        return [action, jnp.concatenate([x.astype(jnp.float32).ravel() for x in memory.values()])]

    def _columns(self, observation: tuple[jax.Array, ...], told: dict[str, Any]) -> list[Any]:
        """In the spaces that the networks know."""
        spaces, bodies = self._policy.spaces, self._ports.bodies
        own = {
            x.path: values for x, values in zip(self._ports.spaces.leaves, observation, strict=True)
        }
        columns = [_padded(own[leaf.path], leaf.shape) for leaf in spaces.leaves]
        tables = spaces.zeros(max(len(bodies), 1))  # a row for each task
        for index, body in enumerate(bodies):
            body.prepare([table[index : index + 1] for table in tables])
        columns += [_row(table, told.get(TASK)) for table in tables[len(columns) :]]
        if DESCRIPTOR in told:
            assert self._tasks and spaces.descriptor is not None and spaces.task is not None
            columns[spaces.descriptor] = told[DESCRIPTOR]
            columns[spaces.task] = self._tasks.nearest(told[DESCRIPTOR])
        if MASK in told:
            assert spaces.blocked is not None
            blocked = columns[spaces.blocked]
            columns[spaces.blocked] = (blocked != 0) | _padded(~told[MASK], blocked.shape)
        return columns

    def _own_action(self, shared: jax.Array, task: jax.Array | None) -> jax.Array:
        bodies, leaf = self._ports.bodies, self._ports.spaces.action
        if not bodies:
            return shared
        # Tasks with equal action spaces share one map.
        spaces = [body.spaces.action_space for body in bodies]
        firsts, kinds = np.unique(list(map(spaces.index, spaces)), return_inverse=True)
        actions = [_padded(bodies[first].in_own_units(shared), leaf.shape) for first in firsts]
        return jnp.stack(actions)[_row(kinds, task)] if len(actions) > 1 else actions[0]

    def _unpacked(self, memory: jax.Array | None) -> dict[str, Any]:
        if memory is None:
            return {}
        shapes = self._ports.memory_parts
        parts = jnp.split(memory, list(itertools.accumulate(map(math.prod, shapes.values())))[:-1])
        return {name: x.reshape(shapes[name]) for name, x in zip(shapes, parts, strict=True)}


def _row(table: Any, task: jax.Array | None) -> Any:
    table = table.astype(np.float32 if table.dtype.kind == "f" else np.int32)
    return table[0] if task is None else jnp.asarray(table)[task]


def _padded(values: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    missing = math.prod(shape) - values.size
    return jnp.append(values, np.zeros(missing, values.dtype)).reshape(shape)
