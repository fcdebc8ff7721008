"""Algorithms by the names that the command line and stored files use."""

from canter.algorithms.a2c import A2C
from canter.algorithms.base import Algorithm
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

BUILT_IN: dict[str, type[Algorithm]] = {
    each.__name__.lower(): each
    for each in (SAC, TD3, DDPG, SVG, QTOpt, TQC, CrossQ, DQN, PQN, PPO, A2C, REINFORCE)
}
