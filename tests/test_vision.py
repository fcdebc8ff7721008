"""Pictures: the convolutions, the layouts that they read, and the encoder that networks share."""

import dataclasses
import pickle

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces

import canter
from canter import nn
from canter.algorithms import Job
from canter.cli.main import main
from canter.nn import vision
from canter.nn.convolution import convolve, fold
from canter.nn.exchange import Picture
from canter.nn.products import rounding
from canter.pictures import row_axis
from canter.spaces import Spaces
from canter.training.acting.policy import Policy
from toys import (
    ALGORITHMS,
    UNIT,
    Sampled,
    assert_trains_and_is_saved,
    image,
    quiet_run,
    tiny,
    trained,
    weights,
)

TWO = spaces.Discrete(2)


def resolved(algorithm, observations, actions=TWO, steps=100_000):
    return algorithm.resolve(Job(Spaces(observations, actions), steps, 1))


def tower_of(shape, encoder="small", **settings):
    algorithm = resolved(canter.DQN(encoder=encoder, **settings), image(*shape))
    policy = Policy(algorithm, Spaces(image(*shape), TWO), 0, 100)
    return policy.first_state.critic.vision.towers[0]


def features(tower, values):
    return jax.jit(lambda x: tower(Picture(x, 0.0, 1 / 255)))(values)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def test_a_convolution_by_hand():
    x = jnp.arange(1.0, 7).reshape(1, 2, 3, 1)
    weight = jnp.array([[1.0, 10], [100, 1000]]).reshape(2, 2, 1, 1)
    assert convolve(x, weight).ravel().tolist() == [5421, 6532]


@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize(("kernel", "stride"), [((8, 8), 4), ((3, 2), 1), ((2, 2), 2)])
@pytest.mark.usefixtures("exact_products")
def test_folded_convolutions_and_their_gradients_equal_those_of_jax(kernel, stride, rounds):
    rng = np.random.default_rng(0)
    x, weight = (rng.standard_normal(s, np.float32) for s in [(2, 17, 22, 3), (*kernel, 3, 5)])

    def ours(x, weight):
        cells = tuple(side // stride for side in kernel)
        folded = jnp.moveaxis(fold(jnp.moveaxis(weight, -1, 0), 1, stride, cells), 0, -1)
        with rounding(rounds):
            return convolve(fold(x, 1, stride, (17 // stride, 22 // stride)), folded)

    def theirs(x, weight):
        layout = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(x, weight, [stride] * 2, "VALID", None, None, layout)

    slope = rng.standard_normal(jax.eval_shape(theirs, x, weight).shape, np.float32)

    def results(function):
        value, pull = jax.vjp(function, x, weight)
        return value, *pull(slope)

    for found, expected in zip(*jax.jit(lambda: (results(ours), results(theirs)))(), strict=True):
        assert abs(found - expected).max() < (0.02 if rounds else 1e-5) * abs(expected).max()


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((84, 84), 0),
        ((4, 84, 84), 1),
        ((210, 160, 3), 0),
        ((3, 30, 400), 1),
        ((64, 8, 8), 1),
        ((8, 8, 64), 0),
        ((4, 64, 64, 3), 1),
        ((4, 3, 64, 64), 2),
    ],
)
def test_rows_and_columns_are_found_in_any_layout(shape, axis):
    assert row_axis(shape) == axis


def test_keypoints_by_hand():
    maps = np.zeros((1, 3, 5, 3), np.float32)
    maps[0, 0, 3, 0], maps[0, 2, 0, 1], maps[0, 2, 4, 1] = 10, 10, 20
    rows, columns = vision.keypoints(maps).reshape(2, 3).tolist()
    assert rows == pytest.approx([-2, 2, 0], abs=1e-4)
    assert columns == pytest.approx([1, (-2 * 100 + 2 * 400) / 500, 0], abs=1e-4)


def test_the_nature_encoder_has_the_papers_sizes():
    tower = tower_of((4, 84, 84), "nature", layer_norm=False)
    sizes = [layer.weight.size for layer in tower.convolutions]
    assert sizes == [8 * 8 * 4 * 32, 4 * 4 * 32 * 64, 3 * 3 * 64 * 64]
    assert (tower.output.weight.shape, tower.norm) == ((7 * 7 * 64, 512), None)


@pytest.mark.parametrize("encoder", ["small", "keypoints", "nature"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (7, 7, 3), (2, 5, 90), (31, 17), (480, 640, 3)])
def test_any_size_gives_features_from_a_bounded_number_of_weights(encoder, shape):
    tower = tower_of(shape, encoder)
    picture = Picture(jax.ShapeDtypeStruct((2, *shape), np.uint8), 0.0, 1.0)
    assert jax.eval_shape(lambda x: tower(x), picture).shape == (2, tower.features)
    assert tower.output.weight.size < 14_000_000


def test_the_small_encoder_sees_every_corner_of_an_odd_picture():
    pictures = np.zeros((5, 45, 67, 3), np.uint8)
    for index, corner in enumerate([(0, 0), (0, -1), (-1, 0), (-1, -1)], 1):
        pictures[index, *corner] = 255
    assert len(np.unique(features(tower_of((45, 67, 3)), pictures), axis=0)) == 5


@pytest.mark.usefixtures("exact_products")
def test_a_batch_read_in_parts_gives_the_same_features_and_gradients(monkeypatch):
    tower, pictures = tower_of((16, 16), "keypoints"), Picture(noise(7, 16, 16), 0.0, 1 / 255)

    def results():
        return jax.jit(jax.value_and_grad(lambda x: (x(pictures) ** 2 * np.c_[:7]).sum()))(tower)

    whole = results()
    monkeypatch.setattr(vision, "pictures_at_once", lambda values: 3)
    for found, expected in zip(*map(jax.tree.leaves, (results(), whole)), strict=True):
        assert abs(found - expected).max() <= 1e-4 * abs(expected).max()


class Sides(gym.Env):
    """A dot is on the left or on the right, and the action that names its side pays."""

    action_space = TWO

    def __init__(self, space, bright=255):
        self.observation_space, self.bright = space, bright

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        picture = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        axis = row_axis(picture.shape)
        rows = np.moveaxis(picture, (axis, axis + 1), (0, 1))
        rows[self.np_random.integers(len(rows) // 2), self.side * (rows.shape[1] // 2)] = (
            self.bright
        )
        self.picture = picture
        return picture, {}

    def step(self, action):
        return self.picture, float(action == self.side), True, False, {}


@pytest.mark.parametrize(
    ("algorithm", "space", "bright"),
    [
        (canter.DQN(train_every=4), image(3, 16, 18), 255),
        (canter.PPO(), image(18, 16, 3), 255),
        (canter.PQN(rollout=4), image(16, 16), 255),
        (canter.A2C(rollout=4), spaces.Box(0, 1, (16, 16, 1)), 1.0),
        (canter.DQN(encoder="nature"), image(4, 4), 255),
        (canter.DQN(), image(4, 4, 3), 255),
    ],
)
def test_pictures_of_each_kind_are_learned_from(algorithm, space, bright, monkeypatch):
    monkeypatch.undo()  # optimised programs, for so many updates
    agent = trained(algorithm, lambda: Sides(space, bright), 1280)
    assert canter.evaluate(agent, Sides(space, bright), episodes=50).mean == 1


def mixed_env(cls):
    members = spaces.Dict(camera=image(16, 16, 3), depth=image(4, 4), speed=UNIT)
    return Sampled(members, TWO if cls.actions == "discrete" else UNIT)


@pytest.mark.parametrize("cls", ALGORITHMS)
def test_every_algorithm_trains_all_its_weights_on_pictures_beside_vectors(cls):
    loaded = assert_trains_and_is_saved(tiny(cls), lambda: mixed_env(cls), 48)
    assert loaded.algorithm.encoder == ("small" if cls.actions == "discrete" else "keypoints")


@pytest.mark.parametrize(
    "algorithm",
    [
        tiny(canter.DDPG, memory="gru", frames=2, prioritized=True, n_step=2, sequence_length=2),
        tiny(canter.PPO, memory="lstm", frames=2, sequence_length=4),
    ],
)
def test_pictures_combine_with_the_other_features(algorithm):
    def arm(joints):
        arguments = {"observation": "pixels", "image_size": 16, "joints": joints}
        return canter.Task("canter/Arm-v0", env_args=arguments, max_episode_steps=5)

    with quiet_run(algorithm, [arm(2), arm(3)], 48, envs=1) as run:
        first = run.agent
        run.advance(48)
    assert not any(
        map(np.array_equal, first.snapshot.weights, run.agent.snapshot.weights, strict=True)
    )
    assert run.agent.act(noise(16, 16, 3), task=1).shape == (3,)


def test_a_goal_that_is_a_picture_is_substituted_and_encoded():
    class Goals(Sampled):
        def compute_reward(self, achieved, desired, info):
            return np.zeros(np.shape(achieved)[:-2])

    members = spaces.Dict(achieved_goal=image(16, 16), desired_goal=image(16, 16))
    agent = trained(tiny(canter.DQN, hindsight=True), Goals(members, TWO, lambda *_: 0.0), 24)
    one, other = noise(2, 16, 16)
    values = [agent.value({"achieved_goal": one, "desired_goal": goal}) for goal in (one, other)]
    assert values[0] != values[1]


def encoders(agent):
    state = jax.tree.unflatten(
        jax.tree.structure(agent.snapshot.policy.agent_state), agent.snapshot.weights
    )
    return {name: model.vision for name, model in zip(("actor", "critic"), state, strict=False)}


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def test_off_policy_the_critic_alone_trains_the_one_encoder():
    frozen = tiny(canter.DDPG, critic_optimizer=optax.set_to_zero())
    with quiet_run(frozen, lambda: Sampled(image(16, 16)), 16) as run:
        first = run.agent
        run.advance(16)
    assert encoders(first)["actor"] is None
    assert np.array_equal(flat(encoders(first)), flat(encoders(run.agent)))
    assert not np.array_equal(weights(first), weights(run.agent))


def test_on_policy_the_critics_loss_reaches_the_actors_encoder_by_its_weight():
    def moved(value_weight):
        """One plain gradient step."""
        settings = {"optimizer": "sgd", "max_grad_norm": None, "precision": "float32", "lr": 1.0}
        algorithm = tiny(canter.A2C, value_weight=value_weight, **settings)
        return flat(encoders(trained(algorithm, lambda: Sampled(image(16, 16)), 8, envs=1)))

    one, two, four = map(moved, (1, 2, 4))
    assert abs(two - one).max() > 1e-3
    assert four - two == pytest.approx(2 * (two - one), abs=1e-4)


def test_an_algorithm_without_the_usual_role_still_gets_an_encoder():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class ActorOnly(canter.DQN):
        def init(self, build):
            return canter.algorithms.ValueState(
                build.model("actor", nn.ActionValues, dueling=False)
            )

    policy = Policy(ActorOnly(encoder="small"), Spaces(image(16, 16), TWO), 0, 1)
    assert policy.first_state.critic.vision.features == 256


def test_pixels_stay_bytes_and_lose_their_mean():
    class Grey(Sides):
        def reset(self, **arguments):
            return super().reset(**arguments)[0] + 100, {}

    with quiet_run(tiny(canter.DQN), lambda: Grey(image(16, 16), 0), 32) as run:
        run.advance(32)
        learner = run._learner
    assert learner.store.observation[0].dtype == np.uint8
    assert learner._learning.inputs.transitions.now.columns[0].dtype == np.uint8
    scales = run.agent.snapshot.scales
    assert (scales.mean[0] == 100).all()
    assert scales.gain[0] == pytest.approx(16 / 255)  # its bound, as nothing varies


@pytest.mark.parametrize(
    ("space", "encoder"),
    [
        (image(16, 16), "small"),
        (spaces.Dict(a=UNIT, b=image(3, 64, 64)), "small"),
        (spaces.Box(0, 1, (64, 64, 3)), "small"),
        (spaces.Box(0, 1, (19, 19, 5), bool), "small"),
        (image(7, 7, 3), None),
        (image(128), None),
        (spaces.Box(-np.inf, np.inf, (32, 32)), None),
    ],
)
def test_defaults_follow_from_the_observation_being_a_picture(space, encoder):
    ours, paper = resolved(canter.DQN(), space), resolved(canter.DQN.paper(), space)
    assert (ours.encoder, paper.encoder) == (encoder, "nature" if encoder else "flat")
    assert (ours.batch_size, paper.hidden) == ((32, ()) if encoder else (128, (64, 64)))
    assert {type(value) for value in (ours.batch_size, ours.train_every)} == {int}


def test_a_given_value_is_obeyed_though_it_equals_the_usual_default():
    given = canter.DQN(batch_size=128)
    for algorithm in given, dataclasses.replace(given, n_step=2), pickle.loads(pickle.dumps(given)):
        found = resolved(algorithm, image(16, 16))
        assert (found.batch_size, found.hidden) == (128, ())


def test_a_flat_encoder_or_the_users_own_gets_the_pixels_as_one_vector():
    widths = []

    def own(inputs, key):
        widths.append(inputs)
        return nn.Linear(jnp.zeros((inputs, 2)), jnp.zeros(2))

    for encoder in "flat", own:
        algorithm = resolved(canter.DQN(encoder=encoder, hidden=(3,)), image(16, 16))
        critic = Policy(algorithm, Spaces(image(16, 16), TWO), 0, 1).first_state.critic
        assert critic.vision is None
        widths.append(len(critic.net.head.body.layers[0].weight))
    assert widths == [256, 256, 2]


def test_a_runs_config_repeats_it_with_the_flags_that_were_typed():
    command = "train ppo canter/Arm-v0 --env-arg observation=pixels --env-arg image_size=16"
    assert main(f"{command} --steps 16 --epochs 10 --eval-every 0 --out first".split()) == 0
    assert main(["train", "--config", "first/config.toml", "--out", "second"]) == 0
    first, second = canter.load("first"), canter.load("second")
    assert (first.algorithm.epochs, first.algorithm.hidden) == (10, ())
    assert np.array_equal(weights(first), weights(second))


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (canter.DQN(encoder="nature"), "'nature' is for images.*Box of uint8"),
        (canter.PPO(value_weight=1), "value_weight has no effect without an encoder of images"),
    ],
)
def test_settings_for_pictures_are_refused_on_vectors(algorithm, message):
    with pytest.raises(canter.CanterError, match=message):
        resolved(algorithm, UNIT)
