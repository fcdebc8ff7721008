"""The `canter` command: choosing a subcommand, and the exit status."""

import signal
import sys
from collections.abc import Sequence
from types import FrameType

import canter
from canter.cli import check, evaluate, export, plot, resume, train, tune, watch
from canter.errors import CanterError, is_mistake, refuse_unknown

_COMMANDS = {
    "train": train.main,
    "resume": resume.main,
    "eval": evaluate.main,
    "check": check.main,
    "plot": plot.main,
    "watch": watch.main,
    "export": export.main,
    "tune": tune.main,
}
_HELP = """usage: canter COMMAND ...

Fast deep reinforcement learning for any Gymnasium environment.

commands:
  train ALGORITHM ENV   train an agent:           canter train sac Pendulum-v1 --steps 20000
  resume DIR            go on with a run:         canter resume runs/Pendulum-v1-sac-1
  eval DIR_OR_FILE      score a trained agent:    canter eval runs/Pendulum-v1-sac-1
  check ENV             find an env's faults:     canter check tank.py:Tank
  plot DIR...           draw learning curves:     canter plot runs --out curves.png
  watch DIR_OR_FILE     see an agent act:         canter watch runs/Pendulum-v1-sac-1
  export DIR_OR_FILE    write an ONNX file:       canter export runs/Pendulum-v1-sac-1 policy.onnx
  tune ALGORITHM ENV    search for settings:      canter tune sac Pendulum-v1 --steps 10000

`canter COMMAND --help` lists a command's flags, and `canter --version` prints the version."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 if done, 2 for the caller's mistake, 1 if the run failed, or 128 + a signal."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or [""]
    if command in ("-h", "--help", "--version"):
        print(f"canter {canter.__version__}" if command == "--version" else _HELP)
        return 0
    if not command:
        print(_HELP, file=sys.stderr)
        return 2
    previous = signal.signal(signal.SIGTERM, _exit)
    try:
        refuse_unknown([command], _COMMANDS, "command")
        _COMMANDS[command](rest)
    except CanterError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if is_mistake(error) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _exit(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)
