"""The abstract bases from which an algorithm is made. Importing them does not import JAX."""

from canter.algorithms.base import Activation, ActorCritic, Algorithm, Job
from canter.algorithms.deterministic import Deterministic, DeterministicState
from canter.algorithms.epsilon_greedy import EpsilonGreedy, ValueState
from canter.algorithms.maximum_entropy import EntropyState, MaximumEntropy
from canter.algorithms.off_policy import OffPolicy
from canter.algorithms.on_policy import Episodic, OnPolicy, Rollouts
from canter.algorithms.policy_gradient import PolicyGradient, PolicyState
from canter.by_input import by_input

__all__ = [
    "Activation",
    "ActorCritic",
    "Algorithm",
    "Deterministic",
    "DeterministicState",
    "EntropyState",
    "Episodic",
    "EpsilonGreedy",
    "Job",
    "MaximumEntropy",
    "OffPolicy",
    "OnPolicy",
    "PolicyGradient",
    "PolicyState",
    "Rollouts",
    "ValueState",
    "by_input",
]
