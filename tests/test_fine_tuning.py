"""A new run that starts from a saved agent."""

import numpy as np
import pytest
from gymnasium import spaces

import canter
from canter.cli.main import main
from toys import UNIT, Sampled, quiet_run, tiny, trained, weights

PENDULUM = "Pendulum-v1"


@pytest.fixture(scope="module")
def source():
    return trained(tiny(canter.DDPG), PENDULUM, 300)


def test_a_run_starts_with_the_agents_weights_targets_and_scales(source):
    algorithm = tiny(canter.DDPG, lr=1e-4, noise_std=0, prioritized=True)
    with quiet_run(algorithm, PENDULUM, 300, env_args={"g": 5}, seed=1, start_from=source) as run:
        seen = np.array([0.6, 0.8, 1.0])
        assert np.array_equal(weights(run.agent), weights(source))
        assert run.agent.q(seen) == pytest.approx(source.q(seen), rel=1e-5)
        arrays = run._learner.state(False)["arrays"]
        assert np.array_equal(arrays["critic.target_weights.0"], arrays["critic.weights.0"])
        run.advance(1)  # its warm-up is the agent's own play
        store = run._learner.store
        assert store.action[0] == pytest.approx(source.act(store.observation[0][0]), abs=1e-5)
        run.advance(20)
    assert 0 < abs(weights(run.agent) - weights(source)).max() < 0.01
    assert run.agent.snapshot.scales.gain[0] == pytest.approx(source.snapshot.scales.gain[0], 0.3)


def test_another_algorithm_with_the_same_networks_can_go_on_and_be_resumed():
    first = trained(tiny(canter.PPO), "CartPole-v1", out="first")
    command = "train a2c CartPole-v1 --hidden 8 --rollout 2 --steps 16 --lr 1e-5 --eval-every 0"
    assert main([*command.split(), "--start-from", "first", "--out", "second"]) == 0
    assert main(["resume", "second", "--steps", "32"]) == 0
    assert (
        main([*command.split(), "--start-from", "first", "--out", "second", "--steps", "48"]) == 0
    )
    assert 0 < abs(weights(canter.load("second")) - weights(first)).max() < 0.01


@pytest.mark.parametrize(
    ("algorithm", "env", "message"),
    [
        (tiny(canter.DDPG), "MountainCarContinuous-v0", r"observation is Box of shape \(2,\), not"),
        (tiny(canter.DDPG, hidden=(4,)), PENDULUM, r"networks differ.*hidden=\[8\]"),
        (tiny(canter.DDPG, activation="elu"), PENDULUM, "networks differ.*activation='relu'"),
        (tiny(canter.DDPG, normalize=False), PENDULUM, "normalize=True"),
        (tiny(canter.SAC), PENDULUM, "networks differ.*it is ddpg"),
    ],
)
def test_other_spaces_or_networks_are_refused(source, algorithm, env, message):
    with pytest.raises(canter.CanterError, match=message):
        quiet_run(algorithm, env, start_from=source)


def test_a_dict_in_another_order_is_refused():
    def env(*keys):
        return Sampled(spaces.Dict([(key, UNIT) for key in keys]))

    source = trained(tiny(canter.DDPG), env("a", "b"), 16)
    with pytest.raises(canter.CanterError, match="in the order"):
        quiet_run(tiny(canter.DDPG), env("b", "a"), start_from=source)
