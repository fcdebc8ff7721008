import ast
import copy
import importlib
import json
import pickle
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
import safetensors.numpy
from gymnasium import spaces

import canter
from canter import user_code
from canter.algorithms import OffPolicy
from canter.training.acting import policy
from toys import ALGORITHMS, ROOT, Counting, Sampled, env_for, quiet_run, tiny, trained, weights

SOURCE = Path(canter.__file__).parent
SAMPLES = ROOT / "tests" / "stored"


def probes(agent, count=5):
    return np.random.default_rng(0).normal(size=(count, *agent.observation_space.shape))


def reloaded(agent, **keywords):
    agent.save("deep/er/agent.safetensors")
    return canter.load("deep/er/agent.safetensors", **keywords)


@pytest.mark.parametrize("cls", ALGORITHMS)
def test_every_kind_of_copy_acts_alike_and_stays_as_it_was(cls):
    with quiet_run(
        tiny(cls, optimizer=optax.adam(0.01)), env_for(cls), 400, max_episode_steps=5
    ) as run:
        run.advance(100)
        agent = run.agent
        ask = "q" if issubclass(cls, OffPolicy) else "value"
        expected = agent.act(probes(agent)), getattr(agent, ask)(probes(agent))
        run.advance(300)
    assert (getattr(run.agent, ask)(probes(agent)) != expected[1]).all()
    for twin in agent, reloaded(agent), copy.deepcopy(agent), pickle.loads(pickle.dumps(agent)):
        assert (twin.act(probes(agent)) == expected[0]).all()
        assert (getattr(twin, ask)(probes(agent)) == expected[1]).all()
        assert twin.step == 100


@pytest.mark.parametrize("cls", [canter.SAC, canter.PPO])
def test_wide_layers_between_narrow_ones_reload_whole(cls):
    agent = trained(tiny(cls, hidden=(100, 120, 4, 110, 110)), "Pendulum-v1")
    for twin in reloaded(agent), pickle.loads(pickle.dumps(agent)):
        assert (weights(twin) == weights(agent)).all()
        assert (twin.act(probes(agent)) == agent.act(probes(agent))).all()


def test_single_and_batched_inputs_agree():
    agent = trained(tiny(canter.DQN), "CartPole-v1")
    batch = probes(agent, 3)
    q = agent.q(batch)
    assert q.shape == (3, 2)
    assert agent.q(batch[1].tolist()) == pytest.approx(q[1], rel=1e-5)
    assert agent.q(batch, [1, 0, 1]) == pytest.approx(q[range(3), [1, 0, 1]])
    assert agent.value(batch) == pytest.approx(q.max(1))
    assert [agent.act(one) for one in batch] == agent.act(batch).tolist() == q.argmax(1).tolist()
    assert agent.act(batch[:1]).shape == (1,)


@pytest.mark.parametrize("cls", [canter.SAC, canter.PPO])
def test_log_prob_is_the_density_of_exploring_in_the_envs_units(cls):
    settings = {"initial_std": 0.2} if cls is canter.PPO else {}
    agent = trained(tiny(cls, **settings), Sampled(actions=spaces.Box(2, 10, (1,))))
    grid = np.linspace(2, 10, 2002)[1:-1, None]
    mass = np.exp(agent.log_prob(np.zeros_like(grid), grid)) * 8 / 2001
    assert mass.sum() == pytest.approx(1, abs=0.01)
    drawn = agent.act(np.zeros((4000, 1)), explore=True)
    assert (drawn < 6.3).mean() == pytest.approx(mass[grid[:, 0] < 6.3].sum(), abs=0.03)


def test_reset_clears_the_noise_that_exploring_carries():
    agent = trained(tiny(canter.DDPG, noise="ou", noise_std=0.02, ou_theta=0.01), Sampled())
    batch = np.zeros((500, 1))
    spreads = [agent.act(batch, explore=True).std() for _ in range(16)]
    agent.reset()
    assert spreads[-1] > 3 * spreads[0]
    assert agent.act(batch, explore=True).std() == pytest.approx(spreads[0], rel=0.2)


def test_misuse_is_explained():
    agent = trained(tiny(canter.DQN), Counting)
    for call, message in [
        (lambda: agent.act([1, 2]), r"shape \(2,\)"),
        (lambda: agent.act([1, 2, np.nan]), "NaN"),
        (lambda: agent.act(Counting().reset()), "pass the first"),
        (lambda: agent.q([1, 2, 3], 5), "action is 5"),
        (lambda: agent.log_prob([1, 2, 3], 0), "does not estimate"),
        (lambda: agent.save("."), "is a folder"),
        (lambda: canter.evaluate(agent, "CartPole-v1"), "cannot act in CartPole-v1"),
        (lambda: canter.evaluate(agent, Counting, episodes=0), "episodes must be"),
    ]:
        with pytest.raises(canter.CanterError, match=message):
            call()


def test_files_that_are_not_agents_are_refused_by_name():
    trained(tiny(canter.DQN), Counting).save("good")
    data = Path("good").read_bytes()
    Path("cut").write_bytes(data[:-9])
    Path("pickled").write_bytes(pickle.dumps({}))
    Path("newer").write_bytes(data.replace(b'format\\": 4', b'format\\": 9'))
    Path("gutted").write_bytes(data.replace(b"observation_space", b"observation_spade"))
    safetensors.numpy.save_file({"x": np.zeros(1)}, "foreign")
    for name in "cut", "pickled", "newer", "gutted", "foreign", "absent":
        with pytest.raises(canter.CanterError, match=name):
            canter.load(name)


def encoder(inputs, key, width=4):
    return eqx.nn.MLP(inputs, 5, width, 1, key=key)


@pytest.mark.parametrize(
    "network", [encoder, encoder(3, jax.random.key(0))], ids=["maker", "built"]
)
@pytest.mark.parametrize("cls", [canter.SAC, canter.PPO])
def test_a_users_network_is_trained_and_must_be_named_again(cls, network):
    with quiet_run(tiny(cls, encoder=network), "Pendulum-v1", 200) as run:
        run.agent.save("first")
        run.advance(200)
    agent = run.agent
    twin = reloaded(agent, encoder=network)
    assert (twin.act(probes(agent)) == agent.act(probes(agent))).all()
    first, last = map(safetensors.numpy.load_file, ["first", "deep/er/agent.safetensors"])
    moved = [(first[name] != last[name]).any() for name in first if ".encoder." in name]
    assert moved == [True] * 8
    with pytest.raises(canter.CanterError, match=r"your own encoder.*encoder="):
        reloaded(agent)
    with pytest.raises(canter.CanterError, match="encoder that trained it"):
        reloaded(agent, encoder=lambda inputs, key: encoder(inputs, key, 9))


def test_a_copy_of_sac_outside_the_package_trains_and_reloads():
    source = (SOURCE / "algorithms" / "sac.py").read_text()
    changed = source.replace("next_q.min(0)", "next_q.mean(0)")
    assert changed != source
    Path("same.py").write_text(source)
    Path("optimist.py").write_text(changed)
    classes = canter.SAC, user_code.find("same.py:SAC"), user_code.find("optimist.py:SAC")
    ours, same, agent = (trained(tiny(cls), "Pendulum-v1") for cls in classes)
    assert (weights(same) == weights(ours)).all()
    assert (weights(agent) != weights(ours)).any()
    with pytest.raises(canter.CanterError, match=r"your own algorithm.*algorithm="):
        reloaded(agent)
    for named in classes[2], classes[2](), "optimist.py:SAC":
        twin = reloaded(agent, algorithm=named)
        assert (twin.act(probes(agent)) == agent.act(probes(agent))).all()


@pytest.mark.parametrize("cls", ALGORITHMS)
def test_an_algorithms_file_imports_only_public_names(cls):
    tree = ast.parse((SOURCE / "algorithms" / f"{cls.__name__.lower()}.py").read_text())
    used = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("canter"):
            used |= {(node.module, alias.name) for alias in node.names}
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "nn":
            used.add(("canter.nn", node.attr))
    assert used
    assert all(name in importlib.import_module(module).__all__ for module, name in used)


@pytest.mark.parametrize("name", ["sac", "td3", "ddpg", "dqn", "ppo", "a2c", "reinforce"])
def test_stored_agents_of_format_1_open_whole(name):
    cls = getattr(canter, name.upper())
    expected = json.loads((SAMPLES / "format-1.json").read_text())[name]
    agent = canter.load(SAMPLES / f"format-1-{name}.safetensors")
    ask = agent.q if cls is canter.SAC else agent.value
    assert np.allclose(agent.act(expected["observations"]), expected["actions"], atol=1e-5)
    assert np.allclose(ask(expected["observations"]), expected["values"], rtol=1e-4, atol=1e-5)
    assert (type(agent.algorithm), agent.algorithm.hidden, agent.step) == (cls, (8, 8), 400)


@pytest.mark.parametrize("cls", [cls for cls in ALGORITHMS if cls is not canter.PQN])
def test_stored_agents_of_format_2_open_whole(cls):
    """Between them they have each memory, frames, hindsight, tasks and descriptors."""
    name = cls.__name__.lower()
    expected = json.loads((SAMPLES / "format-2.json").read_text())[name]
    agent = canter.load(SAMPLES / f"format-2-{name}.safetensors")
    ask = agent.q if issubclass(cls, OffPolicy) else agent.value
    for observation, action, value in expected["episode"]:
        assert np.allclose(ask(observation, task=expected["task"]), value, rtol=1e-4, atol=1e-4)
        assert np.allclose(agent.act(observation, task=expected["task"]), action, atol=1e-4)
    assert (type(agent.algorithm), agent.tasks, agent.step) == (cls, expected["tasks"], 400)


def ramp(space):
    return (np.arange(np.prod(space.shape)) * 37 % 256).reshape(space.shape)


def test_a_stored_agent_of_format_2_still_reads_its_pictures_as_a_vector():
    agent = canter.load(SAMPLES / "format-2-pixels.safetensors")
    expected = [0.198853, 0.154939, -0.160193]
    assert agent.q(ramp(agent.observation_space)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("encoder", ["small", "keypoints", "nature"])
def test_stored_agents_of_format_3_open_whole(encoder):
    expected = json.loads((SAMPLES / "format-3.json").read_text())[encoder]
    agent = canter.load(SAMPLES / f"format-3-{encoder}.safetensors")
    picture = ramp(agent.observation_space)
    assert np.allclose(agent.act(picture), expected["action"], atol=1e-4)
    assert agent.value(picture) == pytest.approx(expected["value"], rel=1e-3, abs=1e-4)
    assert (agent.algorithm.encoder, agent.step) == (encoder, 128)


def test_a_stored_agent_of_format_4_opens_whole():
    """Its critics have batch normalisation."""
    expected, agent = json.loads((SAMPLES / "format-4.json").read_text()), stored("4-sac")
    assert np.allclose(agent.act(expected["observations"]), expected["actions"], atol=1e-5)
    assert np.allclose(agent.q(expected["observations"]), expected["values"], rtol=1e-4)
    assert (agent.algorithm.batch_norm, agent.step) == (True, 47)


def stored(name):
    return canter.load(SAMPLES / f"format-{name}.safetensors", warm=False)


def test_load_leaves_nothing_for_the_first_act_to_compile(monkeypatch):
    path = SAMPLES / "format-2-ppo.safetensors"  # it has a memory and tasks
    expected = json.loads((SAMPLES / "format-2.json").read_text())["ppo"]
    observation, action, _ = expected["episode"][0]
    agent = canter.load(path)
    monkeypatch.setattr(policy, "Program", None)
    assert np.allclose(agent.act(observation, task=expected["task"]), action, atol=1e-4)
    cold = canter.load(path, warm=False)
    with pytest.raises(TypeError, match="not callable"):
        cold.act(observation, task=expected["task"])


def test_predict_keeps_episodes_in_its_state_and_not_in_the_agent():
    agent = trained(tiny(canter.PPO, memory="gru", memory_size=4, frames=2), Sampled(), 8, envs=1)
    steps = np.random.default_rng(0).normal(size=(4, 2, 1))
    starts = [[True, True], [False, False], [0.0, 1.0], None]
    states = [None]
    for observations, start in zip(steps, starts, strict=True):
        agent.reset(np.array(start or [0, 0], bool))
        action, state = agent.predict(observations, states[-1], start, deterministic=True)
        assert (action == agent.act(observations)).all()
        states.append(state)
    assert (agent.predict(steps[-1], states[-2], deterministic=True)[0] == action).all()
    assert (agent.predict(steps[-1], deterministic=True)[0] != action).all()
    with pytest.raises(canter.CanterError, match="state is not that of this agent in 1 episodes"):
        agent.predict(steps[0, 0], state)
    with pytest.raises(canter.CanterError, match="Give 2 flags"):
        agent.predict(steps[0], state, [True])


def test_predict_explores_unless_deterministic_and_takes_masks():
    agent = stored("1-ppo")
    batch = probes(agent, 2)
    assert agent.predict(batch)[1] is None
    assert len({agent.predict(batch)[0].tobytes() for _ in range(20)}) > 1
    agent = stored("1-dqn")
    action, _ = agent.predict(probes(agent, 2), None, None, True, [[0, 1], [1, 0]])
    assert action.tolist() == [1, 0]


def test_predict_takes_images_with_their_channels_moved():
    agent = stored("3-small")
    picture = ramp(agent.observation_space)
    expected = agent.act(picture)
    for moved in picture, np.moveaxis(picture, 0, -1), np.moveaxis(picture, -1, 0):
        assert (agent.predict(moved[None], deterministic=True)[0] == expected[None]).all()
