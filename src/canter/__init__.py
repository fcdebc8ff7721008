"""Canter: fast deep reinforcement learning for any Gymnasium environment."""

from typing import TYPE_CHECKING

import gymnasium

from canter import nn
from canter.algorithms import Algorithm
from canter.algorithms.a2c import A2C
from canter.algorithms.crossq import CrossQ
from canter.algorithms.ddpg import DDPG
from canter.algorithms.dqn import DQN
from canter.algorithms.ppo import PPO
from canter.algorithms.pqn import PQN
from canter.algorithms.qtopt import QTOpt
from canter.algorithms.reinforce import REINFORCE
from canter.algorithms.sac import SAC
from canter.algorithms.svg import SVG
from canter.algorithms.td3 import TD3
from canter.algorithms.tqc import TQC
from canter.envs.task import Task
from canter.errors import CanterError, DivergedError, StorageError, WorkerError
from canter.lazy import lazy_names

__version__ = "0.7.0"

gymnasium.register("canter/Arm-v0", "canter.envs.arm:Arm", max_episode_steps=50)

__all__ = [
    "A2C",
    "DDPG",
    "DQN",
    "PPO",
    "PQN",
    "REINFORCE",
    "SAC",
    "SVG",
    "TD3",
    "TQC",
    "Agent",
    "Algorithm",
    "CanterError",
    "CrossQ",
    "DivergedError",
    "Evaluation",
    "QTOpt",
    "Replay",
    "Run",
    "Seeds",
    "StorageError",
    "Task",
    "WorkerError",
    "check",
    "evaluate",
    "export",
    "interrupted_agent",
    "load",
    "nn",
    "plot",
    "train",
    "train_seeds",
    "tune",
    "watch",
]

if TYPE_CHECKING:
    from canter.replay.replay import Replay
    from canter.tools.check import check
    from canter.tools.export import export
    from canter.tools.plot import plot
    from canter.tools.tune import tune
    from canter.tools.watch import watch
    from canter.training.acting.agent import Agent
    from canter.training.agent_file import load
    from canter.training.evaluation import evaluate
    from canter.training.run import Run, interrupted_agent, train
    from canter.training.scores import Evaluation
    from canter.training.seeds.seeds import Seeds, train_seeds
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "replay.replay": ["Replay"],
            "tools.check": ["check"],
            "tools.export": ["export"],
            "tools.plot": ["plot"],
            "tools.tune": ["tune"],
            "tools.watch": ["watch"],
            "training.acting.agent": ["Agent"],
            "training.agent_file": ["load"],
            "training.evaluation": ["evaluate"],
            "training.scores": ["Evaluation"],
            "training.run": ["Run", "interrupted_agent", "train"],
            "training.seeds.seeds": ["Seeds", "train_seeds"],
        },
    )


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
