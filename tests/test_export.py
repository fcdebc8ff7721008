"""ONNX files act as their agents do, driven as a user would drive them."""

import copy
import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces

import canter
from canter import user_code
from canter.algorithms.base import Job
from canter.cli.main import main
from canter.spaces import Spaces
from canter.tasks import Member, TaskSet
from canter.tools.exporting import check, translation
from canter.tools.exporting.graph import Graph
from canter.training.acting.agent import Snapshot
from canter.training.acting.policy import Policy
from canter.training.config import Origin
from toys import ALGORITHMS, ROOT, image, tiny

STORED = ROOT / "tests" / "stored"
VECTOR, TORQUES = spaces.Box(-3, 3, (3,)), spaces.Box(np.float32([-2, 5]), np.float32([2, 9]))


def untrained(algorithm, *tasks):
    """With random weights and scales. A task is (observations, actions) and any descriptor."""
    members = [Member(f"task {i}", Spaces(*x[:2]), *x[2:]) for i, x in enumerate(tasks)]
    task_set = TaskSet(members) if len(tasks) > 1 else None
    layout, rng = (task_set or members[0]).spaces, np.random.default_rng(0)
    policy = Policy(algorithm.resolve(Job(layout, 64, len(tasks))), layout, 0, 64)

    def moved(x, spread):
        return (x + spread * rng.uniform(-1, 1, x.shape)).astype(x.dtype)

    weights = [moved(x, 0.3 * x.std()) for x in jax.tree.leaves(policy.agent_state)]
    first = policy.first_scales
    means, gains = [moved(x, 0.5) for x in first.mean], [moved(x, 0.5 * x) for x in first.gain]
    origins = [Origin(member.name, False, {}, None) for member in members]
    scales = first._replace(mean=means, gain=gains)
    return canter.Agent(Snapshot(policy, weights, scales, 0, origins, task_set))


def exported(agent, **keywords):
    result = canter.export(agent, "policy.onnx", **keywords)
    onnx.checker.check_model("policy.onnx", full_check=True)
    assert result.ties <= 0.01 * result.probes
    assert result.error <= 1e-5
    return onnxruntime.InferenceSession("policy.onnx")


def forms(ports):
    return {x.name: (x.type[7:-1], *x.shape[1:]) for x in ports}


def draws(space, count=6):
    space.seed(0)
    return [space.sample() for _ in range(count)]


def assert_same_episodes(session, agent, space, feed, task=None, more=()):
    """Two episodes, one observation at a time. `feed` makes the observation's inputs."""
    for _ in range(2):
        agent.reset()
        inputs = {x.name: np.zeros((1, *x.shape[1:]), "f4") for x in session.get_inputs()}
        inputs |= more
        for observation in draws(space):
            action, *memory = session.run(None, inputs | feed(observation))
            inputs |= zip(["memory"], memory, strict=False)
            expected = np.ravel(agent.act(observation, task=task))
            assert action.ravel()[: len(expected)] == pytest.approx(expected, abs=2e-5)


def plain(observation):
    return {"observation": observation[None]}


@pytest.mark.parametrize("cls", ALGORITHMS)
def test_every_algorithm_exports_with_pictures_memory_masks_and_tasks(cls):
    index = ALGORITHMS.index(cls)
    encoder, memory = ["small", "keypoints", "nature"][index % 3], ["lstm", "gru"][index % 2]
    is_discrete = cls.actions == "discrete" or cls is canter.PPO
    actions = [spaces.Box(0, 4, (1,)), TORQUES]
    if is_discrete:
        actions = [spaces.Discrete(3, start=-1), spaces.Discrete(4)]
    seen = [spaces.Dict(eye=image(18, 17, 1), joints=spaces.Box(-1, 1, (n,))) for n in (2, 3)]
    settings = {"samples": 16} if cls is canter.QTOpt else {}
    algorithm = tiny(cls, encoder=encoder, memory=memory, memory_size=4, frames=2, **settings)
    agent = untrained(algorithm, *zip(seen, actions, strict=True))
    session = exported(agent, action_mask=is_discrete)
    assert [x.name for x in session.get_outputs()] == ["action", "next_memory"]
    assert list(forms(session.get_inputs())) == [
        *["eye", "joints", "task", *["action_mask"] * is_discrete, "memory"]
    ]


@pytest.mark.parametrize("name", ["2-sac", "2-qtopt", "3-keypoints"])
def test_trained_agents_export_from_their_files(name):
    exported(STORED / f"format-{name}.safetensors")


def test_a_loop_feeds_back_the_memory_and_starts_from_zeros():
    agent = untrained(tiny(canter.SAC, memory="lstm", memory_size=4, frames=3), (VECTOR, TORQUES))
    agent.act(np.ones(3))
    twin = copy.copy(agent)
    session = exported(agent)
    assert (agent.act(np.zeros(3)) == twin.act(np.zeros(3))).all()  # its episode goes on
    assert_same_episodes(session, agent, VECTOR, plain)
    metadata = {k: json.loads(x) for k, x in session.get_modelmeta().custom_metadata_map.items()}
    assert (metadata["algorithm"], metadata["settings"]["frames"]) == ("sac", 3)
    assert metadata["action_space"]["Box"]["high"] == [2, 9]
    parts = [["has_started", []], ["action", [2]], ["carry", [16]], ["observation", [2, 3]]]
    assert metadata["memory"] == parts
    assert forms(session.get_outputs()) == {"action": ("float", 2), "next_memory": ("float", 25)}


def test_nested_observations_are_named_and_keep_their_dtypes():
    arm = spaces.Tuple([spaces.Discrete(3, start=2), spaces.MultiBinary(2)])
    space = spaces.Dict(
        arm=arm,
        counts=spaces.Box(0, 9, (2,), np.int16),
        flags=spaces.Box(0, 1, (2,), bool),
        gears=spaces.MultiDiscrete([2, 3]),
        speed=spaces.Box(-1, 1, (), np.float64),
    )
    agent = untrained(tiny(canter.PPO), (space, spaces.MultiDiscrete([2, 4], start=[1, -2])))
    session = exported(agent, action_mask=True)
    assert forms(session.get_inputs()) == {
        "arm.0": ("int64",),
        "arm.1": ("int8", 2),
        "counts": ("int16", 2),
        "flags": ("bool", 2),
        "gears": ("int64", 2),
        "speed": ("float",),
        "action_mask": ("bool", 6),
    }
    [seen] = draws(space, 1)
    seen |= {"arm.0": seen["arm"][0], "arm.1": seen.pop("arm")[1], "speed": np.float32(0.5)}
    feed = {name: np.stack([x, x]) for name, x in seen.items()}
    masks = np.array([[1, 0, 0, 0, 0, 1], [0, 1, 0, 1, 0, 0]], bool)
    assert session.run(None, feed | {"action_mask": masks})[0].tolist() == [[1, 1], [2, -1]]


@pytest.mark.parametrize(
    ("space", "names"),
    [
        (spaces.Tuple([VECTOR, VECTOR]), ["observation.0", "observation.1"]),
        (spaces.Dict(action=VECTOR, x=VECTOR), ["observation.action", "observation.x"]),
        (spaces.Dict(memory=VECTOR, task=VECTOR), ["memory", "task"]),
    ],
)
def test_names_never_clash(space, names):
    session = exported(untrained(tiny(canter.TD3), (space, TORQUES)))
    assert list(forms(session.get_inputs())) == names


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Box(-np.inf, np.inf, (2, 2), np.float64),
        spaces.Box(0, 200, (2,), np.uint8),
        spaces.Box(1000, 1001, ()),
        spaces.MultiBinary(3),
    ],
    ids=str,
)
def test_actions_are_ready_for_the_env(actions):
    agent = untrained(tiny(canter.PPO, normalize=False), (VECTOR, actions))
    [found] = exported(agent).run(None, {"observation": np.stack(draws(VECTOR))})
    assert len(found) == 6
    assert all(actions.contains(found[index, ...]) for index in range(6))


def test_bodies_share_a_padded_file_or_each_have_their_own():
    small, grid = (VECTOR, spaces.Box(0, 4, (1,))), (spaces.Box(-1, 1, (2, 2)), TORQUES)
    agent = untrained(tiny(canter.TD3, memory="gru", memory_size=4), small, grid)
    session = exported(agent)
    for task, (space, _) in enumerate([small, grid]):

        def padded(observation):
            return plain(np.pad(observation.ravel(), (0, 4 - observation.size)))

        assert_same_episodes(session, agent, space, padded, task, {"task": np.array([task])})
    session = exported(agent, task=1)
    assert forms(session.get_inputs())["observation"] == ("float", 2, 2)
    assert_same_episodes(session, agent, grid[0], plain, 1)


def test_a_descriptor_is_an_input_or_is_fixed():
    agent = untrained(tiny(canter.DDPG), (VECTOR, TORQUES, (0.3,)), (VECTOR, TORQUES, (0.7,)))
    told = {"descriptor": np.float32([[0.45]])}
    assert_same_episodes(exported(agent), agent, VECTOR, plain, [0.45], told)
    agent.save("agent")
    assert main(["export", "agent", "new.onnx", "--descriptor", "0.45"]) == 0
    assert_same_episodes(onnxruntime.InferenceSession("new.onnx"), agent, VECTOR, plain, [0.45])


def test_the_command_takes_a_users_code_and_prints_the_table(capsys):
    source = (Path(canter.__file__).parent / "algorithms" / "dqn.py").read_text()
    maker = "def make(inputs, key):\n    return eqx.nn.MLP(inputs, 5, 4, 1, jax.nn.gelu, key=key)\n"
    Path("mine.py").write_text(f"{source}\nimport equinox as eqx, jax\n{maker}")
    algorithm = tiny(user_code.find("mine.py:DQN"), encoder=user_code.find("mine.py:make"))
    untrained(algorithm, (VECTOR, spaces.Discrete(3))).save("agent")
    assert main(["export", "agent", "policy.onnx"]) == 2
    assert "--algorithm" in capsys.readouterr().err
    command = "export agent new/policy.onnx --algorithm mine.py:DQN --encoder mine.py:make"
    assert main(command.split()) == 0
    _, first, second, match, hint = capsys.readouterr().out.splitlines()
    assert first.split()[:5] == ["input", "observation", "float32", "[batch,", "3]"]
    assert second.split()[:4] == ["output", "action", "int64", "[batch]"]
    assert "512 probes" in match
    assert "--action-mask" in hint
    assert Path("new/policy.onnx").is_file()


class Sorting(eqx.Module):
    weight: jax.Array

    def __call__(self, x):
        return jnp.sort(x * self.weight)


class Halving(Sorting):
    def __call__(self, x):
        return self.weight * jnp.tanh(x.astype(jnp.bfloat16))


def test_a_refusal_keeps_the_old_file(monkeypatch):
    task = VECTOR, TORQUES
    agent = untrained(tiny(canter.SAC), task)
    sorting = untrained(tiny(canter.SAC, encoder=Sorting(jnp.ones(3))), task)
    Path("old.onnx").write_text("old")
    Path("folder.onnx").mkdir()

    def refused(message, agent=agent, path="old.onnx", **keywords):
        with pytest.raises(canter.CanterError, match=message):
            canter.export(agent, path, **keywords)
        assert Path("old.onnx").read_text() == "old"
        assert sorted(x.name for x in Path().iterdir()) == ["folder.onnx", "old.onnx"]

    refused("operation 'sort'", sorting)
    refused("cannot run the file", untrained(tiny(canter.SAC, encoder=Halving(jnp.ones(3))), task))
    refused("is a folder", path="folder.onnx")
    refused(r"ends in \.onnx", path="agent.safetensors")
    refused("no agent at", "absent")
    refused("not an agent", canter.SAC())
    refused("Leave task out", task=1)
    refused("Only discrete", action_mask=True)
    refused("already has", encoder=Sorting)

    def slightly_wrong(graph, equation, x):
        return graph.elementwise("Mul", graph.elementwise("Tanh", x), 1.0002)

    monkeypatch.setitem(translation._RULES, "tanh", slightly_wrong)
    refused("differ from the agent's by up to")
    monkeypatch.delitem(sys.modules, "canter.tools.exporting.check")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    refused(r"\[onnx\]")


def test_a_wrong_choice_is_not_excused_as_a_tie(monkeypatch):
    right = translation._RULES["argmax"]

    def rarely_wrong(graph, equation, x):
        return right(graph, equation, graph.elementwise("Add", x, np.float32([0, 0.02, 0.04])))

    monkeypatch.setitem(translation._RULES, "argmax", rarely_wrong)
    with pytest.raises(canter.CanterError, match="differ from the agent's by up to 1 "):
        canter.export(untrained(tiny(canter.DQN), (VECTOR, spaces.Discrete(3))), "policy.onnx")


def test_ties_are_counted_and_too_many_are_refused(monkeypatch):
    def last_of_equals(graph, equation, x):
        place = graph.node("ArgMax", [x], (1,), "i8", axis=2, keepdims=0, select_last_index=1)
        return graph.cast(place, np.int32)

    snapshot = untrained(tiny(canter.DQN), (VECTOR, spaces.Discrete(2))).snapshot
    alike = [np.full_like(x, 0.5) for x in snapshot.weights]
    agent = canter.Agent(dataclasses.replace(snapshot, weights=alike))
    monkeypatch.setitem(translation._RULES, "argmax", last_of_equals)
    with pytest.raises(canter.CanterError, match="512 of 512 probes, where rounding decides"):
        canter.export(agent, "policy.onnx")
    monkeypatch.setattr(check, "_MOST_TIES", 1)
    assert "on 0 of 512 probes" in str(canter.export(agent, "policy.onnx"))


def test_the_commands_help_does_not_import_jax():
    script = "import sys, canter.cli.export; assert 'jax' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


TABLE = np.arange(20, dtype="f4").reshape(5, 4) / 20


def layers(x):
    with jax.ensure_compile_time_eval():
        key = jax.random.key(0)
        convolve = eqx.nn.Conv1d(3, 2, 2, stride=2, padding=1, key=key)
        attend = eqx.nn.MultiheadAttention(2, 4, key=key)
    pools = eqx.nn.MaxPool1d(2, padding=1), eqx.nn.AvgPool1d(2, 2)
    return [convolve(x), attend(x, x, x), eqx.nn.LayerNorm(4)(x[0]), *(pool(x) for pool in pools)]


def activations(x):
    names = "relu relu6 gelu silu elu selu celu softplus leaky_relu mish hard_tanh softmax sigmoid"
    exact = jax.nn.gelu(x, approximate=False)
    return [exact, *(getattr(jax.nn, name)(x) for name in names.split())]


def movements(x):
    place = x[0].argmax()
    return [
        x[::-1, ::2].T,
        x[np.array([2, 0]), np.array([1, 3])],
        x[:, place],
        jnp.asarray(TABLE)[x.argmin(1)],
        jnp.take_along_axis(x, x.argmax(1, keepdims=True), 1),
        x.at[np.array([0, 2]), 1].set(x[1, :2]),
        x.at[:, 1:3].set(7.0),
        jax.lax.dynamic_update_slice(x, -x[:2, :2], (1, 1)),
        jnp.pad(x, ((1, 0), (0, 2)), constant_values=3),
        jnp.pad(x > 0, 1),
        jnp.pad(x, 1, "edge"),
        jnp.tile(x, (2, 1)),
        jnp.roll(x, 1, 1),
        *jnp.unstack(x),
    ]


def calculations(x):
    last, steps = jax.lax.scan(lambda y, row: (y * 0.5 + row, y), jnp.ones(4), x, reverse=True)
    whole = (3 * x).astype(int)
    return [
        last,
        steps,
        jax.lax.switch(x[:, 0].argmax(), [jnp.sin, jnp.cos, jnp.round], x),
        jnp.einsum("ij,ik->ikj", x, x),
        jnp.einsum("ijk,ij->ik", TABLE.ravel()[:12].reshape(3, 4, 1) * np.ones(2), x),
        TABLE @ x.T,
        x.cumsum(1),
        x.std(0),
        (x > 0).any(1) ^ (x < 1).all(1),
        whole // 2 + whole % 2,
        (abs(x) + 1) ** -2 + abs(x) ** 0.3,
        jnp.ones(2),
    ]


@pytest.mark.parametrize("function", [layers, activations, movements, calculations])
def test_what_a_users_network_may_do_translates(function):
    graph, batch = Graph(), np.random.default_rng(0).standard_normal((5, 3, 4), "f4")
    values = translation.translate(graph, function, [graph.input("x", (3, 4), "f4")])
    for index, value in enumerate(values):
        graph.output(str(index), value)
    model = graph.model("test")
    onnx.checker.check_model(model, full_check=True)
    found = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": batch})
    for ours, theirs in zip(found, jax.jit(jax.vmap(function))(batch), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)
