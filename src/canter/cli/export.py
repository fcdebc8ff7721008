"""`canter export`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import tyro

import canter
from canter.cli import flags
from canter.errors import CanterError
from canter.settings import Settings


@dataclass(frozen=True, kw_only=True)
class _Flags(Settings):
    """Write a trained agent as one ONNX file, from raw observations to the env's own actions."""

    path: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="DIR_OR_FILE")]
    """A run folder, for its latest agent, or a .safetensors file."""
    out: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="FILE.onnx")]
    """The file to write. An old one is replaced only once the new one has passed its check."""
    task: str | None = None
    """Export only this task, by name or position, in its own shapes. None: all of them."""
    descriptor: tuple[float, ...] = ()
    """Export only the task with this descriptor."""
    action_mask: tyro.conf.FlagCreatePairsOff[bool] = False
    """Give the file an input for the allowed choices, if the env masks its actions."""
    algorithm: str | None = None
    """file.py:Class, if it was trained with your own algorithm."""
    encoder: str | None = None
    """file.py:name, if it was trained with your own network."""


def main(arguments: Sequence[str]) -> None:
    given = flags.parse(_Flags, arguments, "canter export")
    if given.task is not None and given.descriptor:
        raise CanterError("--task and --descriptor each choose a task. Give only one.")
    task = int(given.task) if given.task and given.task.isdecimal() else given.task
    print(
        canter.export(
            given.path,
            given.out,
            task=given.descriptor or task,
            action_mask=given.action_mask,
            algorithm=given.algorithm,
            encoder=given.encoder,
        )
    )
