"""From a plan to a learner that is compiled and ready to step."""

from collections.abc import Callable

import numpy as np

from canter.algorithms import OffPolicy, Rollouts
from canter.envs.collector import Episode
from canter.nn.hardware import keep_scratch_memory
from canter.training.acting.agent import padded
from canter.training.acting.policy import Policy
from canter.training.fine_tuning import starting_point
from canter.training.learners.from_replay import ReplayLearner
from canter.training.learners.learner import Learner
from canter.training.learners.off_policy import OffPolicyLearner
from canter.training.learners.on_policy import EpisodeLearner, RolloutLearner
from canter.training.learners.shared_replay import SharedReplayLearner
from canter.training.limits import memory
from canter.training.plan import Plan

_BYTES_OF_A_WEIGHT = 16  # with its gradient and its optimiser's two moments


def start_learner(
    plan: Plan, seeds: np.random.SeedSequence, on_episode: Callable[[Episode], None]
) -> Learner:
    [network_seed] = (seeds.generate_state(1) >> 1).tolist()
    policy = Policy(
        plan.algorithm,
        plan.lanes.spaces,
        network_seed,
        plan.options.steps,
        memory() // _BYTES_OF_A_WEIGHT,
    )
    if policy.perception.pictures:
        keep_scratch_memory()
    start = None
    if plan.options.start_from is not None and not (plan.folder and plan.folder.stored):
        start = starting_point(plan.options.start_from, policy, plan.lanes.name)
    for trial in plan.trials:  # now, so that nothing compiles once training has begun
        policy.call("greedy", padded(trial.lanes.count))
    arguments = policy, plan.lanes, seeds.spawn(1)[0], on_episode, start, plan.folder is not None
    learner = _kind(plan)(*arguments, plan.options.dataset is not None)
    if plan.dataset is not None:
        assert isinstance(learner, ReplayLearner)
        learner.preload(plan.dataset.episodes(policy.perception.hindsight))
    learner.begin()
    return learner


def _kind(plan: Plan) -> type[Learner]:
    if isinstance(plan.algorithm, OffPolicy):
        return SharedReplayLearner if plan.options.actors else OffPolicyLearner
    return RolloutLearner if isinstance(plan.algorithm, Rollouts) else EpisodeLearner
