"""`canter.export`: an agent as one ONNX file."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from canter.algorithms import Algorithm
from canter.errors import CanterError, needs_extra
from canter.files import atomic
from canter.settings import checked
from canter.tools.exporting.ports import Port, Ports
from canter.training import agent_file
from canter.training.acting.agent import Agent


@dataclass(frozen=True)
class Export:
    """What `export` wrote. Printed, it is a table of the file's inputs and outputs."""

    path: Path
    inputs: list[Port]
    outputs: list[Port]
    probes: int
    """Observations on which the file was compared with the agent."""
    ties: int
    """Those on which they differ because rounding decides between nearly equal actions."""
    error: float
    """The largest difference on all the others, as a share of the action's range."""
    lacks_mask: bool
    """Whether its actions are discrete and it has no input for a mask."""

    def __str__(self) -> str:
        rows = [
            [side, x.name, x.dtype.name, f"[{', '.join(map(str, ('batch', *x.shape)))}]", x.meaning]
            for side, ports in (("input", self.inputs), ("output", self.outputs))
            for x in ports
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
        how = f"within {self.error:.1g} of the action's range" if self.error else "exactly"
        match = f"It matches the agent on {self.probes - self.ties} of {self.probes} probes, {how}."
        if self.ties:
            match += " On the others, rounding decides between nearly equal actions."
        hint = "It may choose any action. If the env masks some, export with --action-mask."
        return "\n".join([f"Wrote {self.path}", *table, match, *[hint] * self.lacks_mask])


def export(
    agent: Agent | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    task: Any = None,
    action_mask: bool = False,
    algorithm: Algorithm | type[Algorithm] | str | None = None,
    encoder: Any = None,
) -> Export:
    """Write the greedy policy as one ONNX file, from raw observations to the env's own actions.

    `agent` is an agent, or a run folder or file to `load` with `algorithm` and `encoder`. With
    `task`, given as to `Agent.act`, the file serves only that task, in its own shapes. With
    `action_mask`, it has an input for the allowed choices of a discrete action. The file is
    compared with the agent under ONNX Runtime, and replaces an old one only if they agree.
    """
    with needs_extra("canter export", "onnx"):
        from canter.tools.exporting.check import compare
        from canter.tools.exporting.model import build_model

    path = Path(path).expanduser()
    if path.is_dir():
        raise CanterError(f"{path} is a folder. Name a file, such as {path / 'policy.onnx'}.")
    if path.suffix.lower() != ".onnx":  # which also keeps a slip from replacing the agent itself
        raise CanterError(f"Cannot export to {path}. Give a name that ends in .onnx.")
    if isinstance(agent, str | os.PathLike):
        agent = agent_file.load(agent, algorithm, encoder, warm=False)
    elif not isinstance(agent, Agent):
        raise CanterError(f"{agent!r:.80} is not an agent. Give one, or its folder or file.")
    elif algorithm is not None or encoder is not None:
        raise CanterError("The agent already has its algorithm and encoder. Leave them out.")
    ports = Ports(agent.snapshot, task, checked("action_mask", action_mask, bool))
    model = build_model(agent, ports)
    match = compare(model, agent.snapshot, ports)
    with atomic.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    atomic.write_whole(path, model)
    lacks_mask = not (action_mask or ports.spaces.action.is_box)
    return Export(path, ports.inputs, ports.outputs, *match, lacks_mask)
