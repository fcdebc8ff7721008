"""An agent's greedy step as an ONNX model that describes itself."""

import json
from typing import Any

import numpy as np
import onnx

import canter
from canter.errors import CanterError
from canter.tools.exporting.graph import Graph, UnsupportedError
from canter.tools.exporting.ports import Ports
from canter.tools.exporting.step import Step
from canter.tools.exporting.translation import translate
from canter.training import agent_file
from canter.training.acting.agent import Agent
from canter.training.space_json import spaces_to_json

_DESCRIBED = "algorithm", "settings", "seed", "step", "envs"


def build_model(agent: Agent, ports: Ports) -> bytes:
    graph = Graph()
    inputs = [
        graph.cast(graph.input(x.name, x.shape, x.dtype), _traced(x.dtype)) for x in ports.inputs
    ]
    try:
        outputs = translate(graph, Step(agent.snapshot, ports), inputs)
    except UnsupportedError as error:
        raise CanterError(
            f"The agent cannot be exported: its greedy action uses {error}, which Canter cannot "
            "put into ONNX. Write your encoder or algorithm without that, or deploy the agent "
            "with canter.load."
        ) from None
    for port, value in zip(ports.outputs, outputs, strict=True):
        graph.output(port.name, graph.cast(value, port.dtype))
    model = graph.model(
        "policy",
        producer_name="canter",
        producer_version=canter.__version__,
        doc_string=repr(agent),
    )
    declared = [*model.graph.input, *model.graph.output]
    for each, port in zip(declared, ports.inputs + ports.outputs, strict=True):
        each.doc_string = port.meaning
    metadata = {name: json.dumps(value) for name, value in _metadata(agent, ports).items()}
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()


def _traced(dtype: np.dtype[Any]) -> Any:
    """Runtimes have few operators for the rarer integers."""
    return dtype if dtype in (bool, np.uint8, np.float32) else np.int32


def _metadata(agent: Agent, ports: Ports) -> dict[str, Any]:
    with agent_file.contents(agent) as (description, _):
        return {key: description[key] for key in _DESCRIBED} | {
            **spaces_to_json(ports.spaces),
            "tasks": [
                {"name": body.name, "descriptor": body.identity[1], **spaces_to_json(body.spaces)}
                for body in ports.bodies
            ],
            "memory": list(ports.memory_parts.items()),
        }
