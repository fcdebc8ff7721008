"""A trained agent: raw observations in, the env's own actions out."""

import copy
import os
from dataclasses import dataclass
from typing import Any

import gymnasium
import jax
import numpy as np

from canter.algorithms import Algorithm
from canter.errors import CanterError
from canter.leaf import Array
from canter.nn.adapters import Scales
from canter.tasks import Body, TaskSet
from canter.training.acting.agent_input import (
    Bodies,
    Lead,
    chosen_lanes,
    plain_observation,
    read_columns,
    with_own_channels,
)
from canter.training.acting.compiled import Call, fill
from canter.training.acting.policy import Policy
from canter.training.acting.recall import Recall
from canter.training.config import Origin

_WARMING_CALLS = 20  # Python specialises a function's code over its first few calls


@dataclass(frozen=True)
class Snapshot:
    """All that an agent is."""

    policy: Policy
    weights: list[Array]  # the leaves of `policy.agent_state`
    scales: Scales
    step: int
    origins: list[Origin]  # of each task
    tasks: TaskSet | None  # None unless it was trained on a list of envs


def padded(count: int) -> int:
    """The power of two to which a batch is padded, so that few sizes are ever compiled."""
    return 1 << (count - 1).bit_length()


class Agent:
    """It carries its spaces and normalisation, and does not change when training goes on.

    Every method takes one raw observation, or a batch of them with a leading axis. An agent of
    several tasks needs `task`; with discrete actions, `action_mask` says which are allowed. It
    keeps buffers between calls, so give each thread its own `copy.copy(agent)`.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._spaces = snapshot.policy.spaces
        self._weights = jax.device_put(snapshot.weights, snapshot.policy.device)
        self._calls: dict[tuple[str, int], Call] = {}
        self._draws = 0
        self._bodies = Bodies(snapshot.tasks, snapshot.origins)
        self._recall: Recall | None = None  # of the open episodes, with a memory or frames
        self._predictor: Agent | None = None  # so that `predict` leaves open episodes alone

    @property
    def algorithm(self) -> Algorithm:
        """The settings that it was trained with, as resolved."""
        return self.snapshot.policy.algorithm

    @property
    def observation_space(self) -> gymnasium.Space[Any]:
        return self._spaces.observation_space

    @property
    def action_space(self) -> gymnasium.Space[Any]:
        return self._spaces.action_space

    @property
    def tasks(self) -> list[str]:
        """The names of its tasks. Empty unless it was trained on a list of envs."""
        return list(self.snapshot.tasks.names) if self.snapshot.tasks else []

    @property
    def step(self) -> int:
        """The environment steps that it was trained for."""
        return self.snapshot.step

    def act(
        self, observation: Any, explore: bool = False, *, task: Any = None, action_mask: Any = None
    ) -> Any:
        """The greedy action or, with `explore`, one drawn as in training."""
        body = self._bodies.of(task)
        columns, lead = read_columns(
            body.spaces if body else self._spaces, observation, action_mask
        )
        return self.act_on_columns(columns, lead, explore, body)

    def act_on_columns(
        self, columns: list[Array], lead: Lead, explore: bool, body: Body | None
    ) -> Any:
        """`act`, for an observation that is already checked and split."""
        function = "explore" if explore else "greedy"
        call, recall = self._prepared(
            function, body.shared(columns, lead) if body else columns, lead, body
        )
        if explore:
            self._draws += 1
            call.inputs.key[1] = self._draws % 2**31
        call.read(self._weights)
        if recall is not None:
            recall.keep(call.inputs.sight, call.outputs)
            self._recall = recall
        if call.outputs.noise is not None:
            call.inputs.noise[...] = call.outputs.noise
        action = call.outputs.action
        action = body.own_action(action) if body else action.astype(self._spaces.action.dtype)
        if lead:
            return action[: lead[0]]
        return action[0, ...] if self._spaces.action.is_box else action[0]

    def reset(self, which: Any = None) -> None:
        """Call at each episode's start. Clears what `act` carries from step to step.

        When acting on a batch of episodes, `which` names those that start, by indices or a mask.
        """
        if which is None:
            self._recall, which = None, slice(None)
        else:
            which = chosen_lanes(which)
        if self._recall is not None:
            self._recall.restart(which)
        for call in self._calls.values():
            rows = np.arange(len(call.inputs.noise))
            call.inputs.noise[which if isinstance(which, slice) else np.isin(rows, which)] = 0

    def predict(
        self,
        observation: Any,
        state: tuple[Array, ...] | None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
        *,
        task: Any = None,
    ) -> tuple[Array, tuple[Array, ...] | None]:
        """`act` in Stable-Baselines3's form: the action, and the `state` for the next call.

        The state is None without a memory or frames. `episode_start` has a flag for each episode.
        """
        twin = self._predictor = self._predictor or Agent(self.snapshot)
        body = self._bodies.of(task)
        spaces = body.spaces if body else self._spaces
        columns, lead = read_columns(spaces, with_own_channels(spaces, observation), action_masks)
        count, twin._recall = lead[0] if lead else 1, None
        if state is not None and self.snapshot.policy.perception.history:
            twin._recall = Recall(self.snapshot.policy, count)
            twin._recall.restore(state)
        if episode_start is not None and np.size(episode_start) != count:
            raise CanterError(f"episode_start is {episode_start!r:.80}. Give {count} flags.")
        if episode_start is not None and np.any(episode_start):
            twin.reset(np.asarray(episode_start, bool))
        action = twin.act_on_columns(columns, lead, not deterministic, body)
        return np.asarray(action), twin._recall.state() if twin._recall else None

    def warm_up(self) -> None:
        """Compile the greedy `act` on one observation, as `load` does. It ends open episodes."""
        body = self._bodies.of(0)
        observation = plain_observation(body.spaces if body else self._spaces)
        self.reset()
        for _ in range(_WARMING_CALLS):
            self.act(observation, task=0)
        self.reset()

    def value(self, observation: Any, *, task: Any = None, action_mask: Any = None) -> Any:
        """The expected discounted return, in the env's own units of reward."""
        return self._ask("value", observation, None, task, action_mask)

    def q(
        self, observation: Any, action: Any = None, *, task: Any = None, action_mask: Any = None
    ) -> Any:
        """The expected discounted return after `action`, in the env's own units of reward.

        Without an action: that of every Discrete action in order, or of the greedy Box action.
        """
        return self._ask(
            "q" if action is None else "q_of_action", observation, action, task, action_mask
        )

    def log_prob(
        self, observation: Any, action: Any, *, task: Any = None, action_mask: Any = None
    ) -> Any:
        """The log of the action's probability, or of its density in the env's own units."""
        return self._ask("log_prob", observation, action, task, action_mask)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file that `canter.load` opens. It replaces an old one whole."""
        from canter.training import agent_file  # it builds agents, so it imports this module

        agent_file.save(self.snapshot, path)

    def __copy__(self) -> Agent:
        twin = Agent(self.snapshot)  # nothing in a snapshot ever changes
        twin._recall = copy.deepcopy(self._recall)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Agent:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        from canter.training import agent_file

        return agent_file.reduce(self.snapshot)

    def __repr__(self) -> str:
        name = type(self.algorithm).__name__
        envs = ", ".join(self.tasks) or self.snapshot.origins[0].name
        return f"<Agent: {name} after {self.step:,} steps of {envs}>"

    def _prepared(
        self, function: str, columns: list[Array], lead: Lead, body: Body | None
    ) -> tuple[Call, Recall | None]:
        count = lead[0] if lead else 1
        lanes = padded(count)
        call = self._calls.get((function, lanes))
        if call is None:
            snapshot = self.snapshot
            call = self._calls[function, lanes] = snapshot.policy.call(function, lanes)
            fill(call.inputs.scales, snapshot.scales)
            call.inputs.key[0] = snapshot.policy.seed
            call.inputs.step[...] = snapshot.step
        if not self.snapshot.policy.perception.history:
            for column, leaf in zip(call.inputs.sight.columns, columns, strict=True):
                column[:count] = leaf
            return call, None
        recall = self._recall or Recall(self.snapshot.policy, count, body)
        recall.refuse_others(count, body)
        recall.show(columns, call.inputs.sight)
        return call, recall

    def _ask(self, function: str, observation: Any, action: Any, task: Any, mask: Any) -> Any:
        body = self._bodies.of(task)
        spaces = body.spaces if body else self._spaces
        columns, lead = read_columns(spaces, observation, mask)
        columns = body.shared(columns, lead) if body else columns
        call, recall = self._prepared(function, columns, lead, body)
        if recall is not None:
            recall.repeat(columns, call.inputs.sight)
        rows, own = slice(lead[0]) if lead else 0, spaces.action
        if function in ("q_of_action", "log_prob"):
            action = own.read(action, lead)
            call.inputs.action[rows] = body.shared_action(action) if body else action
        call.read(self._weights)
        answer = call.outputs.copy()
        if body and function == "log_prob":
            answer -= body.log_volume
        return answer[rows, : own.counts[0]] if answer.ndim > 1 else answer[rows]
