"""The GPU's order of work, which any device can follow, and where programs are placed."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from test_resume import assert_resumes_exactly

import canter
from canter.nn import hardware
from canter.training.learners import from_replay
from toys import Counting, Sampled, image, quiet_run, tiny, weights

needs_gpu = pytest.mark.skipif(not hardware.is_accelerated(), reason="JAX has no GPU")


@pytest.fixture
def ahead(monkeypatch):
    monkeypatch.setattr(from_replay, "is_accelerated", lambda: True)


def test_updates_that_run_ahead_resume_exactly(ahead):
    algorithm = tiny(canter.DDPG, noise="ou", memory="gru", memory_size=4, sequence_length=3)
    assert assert_resumes_exactly(algorithm, "Pendulum-v1", envs=3)._learner._runs_ahead


def test_running_ahead_changes_neither_the_updates_nor_their_logs(monkeypatch):
    """The actions are random, so it does not matter that their weights are one update older."""
    algorithm, outcomes = tiny(canter.DQN, epsilon_end=1, train_every=1, updates=40), []
    for is_ahead in False, True:
        monkeypatch.setattr(from_replay, "is_accelerated", lambda is_ahead=is_ahead: is_ahead)
        with quiet_run(algorithm, "CartPole-v1", 30, log_every=5) as run:
            losses = [row["train/loss"] for row in run if "train/loss" in row]
        outcomes.append(np.concatenate([losses, weights(run.agent)]))
        assert (len(losses), run.updates) == (5, 22 * 40)
    np.testing.assert_allclose(*outcomes, atol=1e-4)


def test_divergence_in_an_update_that_ran_ahead_is_reported(ahead):
    algorithm = tiny(canter.DQN, lr=1e30, max_grad_norm=None, optimizer="sgd", train_every=1)
    with pytest.raises(canter.DivergedError), quiet_run(algorithm, "CartPole-v1") as run:
        run.advance(64)


def test_each_update_gets_its_own_batch_from_nearly_all_the_steps_so_far():
    algorithm = tiny(canter.DQN, hidden=(), batch_size=200, train_every=1, n_step=1, warmup=20)
    batches = set()
    with quiet_run(algorithm, Counting(length=999), 90) as run:
        run.advance(20)
        while run.step < 90:
            run.advance(1)
            times = run._learner._learning.inputs.transitions.now.columns[0][:, 2]
            assert run.step - 16 - 4 <= times.max() < run.step
            batches.add(times.tobytes())
    assert len(batches) == run.updates == 70


def test_a_run_can_learn_on_one_device_and_act_on_another():
    program = """import jax, canter
jax.config.update("jax_cpu_enable_async_dispatch", False)
for device in jax.devices():
    with jax.default_device(device):
        algorithm = canter.A2C(hidden=(4,), rollout=4)
        with canter.Run(algorithm, "CartPole-v1", steps=96, progress=False) as run:
            run.advance(96)
    acting, state = run._learner._acting_weights(), run._learner._state
    print(acting[0].device.id, state[0].device.id, run.agent.value([0, 0, 0, 1]), run.updates)"""
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output([sys.executable, "-c", program], env=variables, text=True)
    one, two = map(str.split, output.splitlines())
    assert (one[:2], two[:2], one[3]) == (["0", "0"], ["0", "1"], "3")
    assert one[2:] == two[2:]


@needs_gpu
@pytest.mark.parametrize(
    ("algorithm", "env", "platform"),
    [
        (tiny(canter.PPO), "CartPole-v1", "cpu"),
        (tiny(canter.SAC), "Pendulum-v1", "gpu"),
        (tiny(canter.PPO), lambda: Sampled(image(84, 84, 3)), "gpu"),
    ],
)
def test_small_policies_act_on_the_cpu_unless_they_change_at_each_step(algorithm, env, platform):
    with quiet_run(algorithm, env) as run:
        run.advance(64)
        learner = run._learner
        assert {x.device.platform for x in learner._acting_weights()} == {platform}
        assert {x.device.platform for x in learner._state} == {"gpu"}
    assert jax.devices()[0].memory_stats()["pool_bytes"] < 4e9  # others may share the GPU
