"""Each formula against values worked by hand."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import canter
from canter import nn
from canter.algorithms import Job
from canter.nn.adapters import Scales, view
from canter.nn.layers import BatchNorm
from canter.nn.model import Layout, is_model, ready_to_train
from canter.nn.optimizers import Optimizer
from canter.nn.products import product, rounding
from canter.perception import Perception
from canter.spaces import Spaces
from canter.training.statistics import Moments, Statistics
from toys import UNIT, Counting, collect

KEY = jax.random.key(0)
START = nn.Clock(jnp.array(0), 100)


def test_advantages():
    errors, decay = jnp.array([1.0, 2, 4, 8]), jnp.array([0.5, 0, 0.5, 0.5])
    assert nn.advantages(errors, decay).tolist() == [2, 2, 8, 8]


def test_huber():
    assert nn.huber(jnp.array([-3.0, 1, 2, 0]), 2).tolist() == [4, 0.5, 2, 0]


def test_gaussian():
    gaussian = nn.Gaussian(jnp.array([1.0, 0]), jnp.log(jnp.array([2.0, 1])))
    assert gaussian.log_prob(jnp.array([3.0, 0])) == pytest.approx(-0.5 - math.log(4 * math.pi))
    assert gaussian.entropy() == pytest.approx(1 + math.log(4 * math.pi))


def test_a_squashed_density_has_the_slope_of_tanh_and_matches_its_samples():
    squashed = nn.SquashedGaussian(nn.Gaussian(jnp.zeros((99, 1)), jnp.zeros(1)))
    expected = -0.5 * math.log(2) ** 2 - 0.5 * math.log(2 * math.pi) - math.log(0.64)
    assert squashed.log_prob(jnp.array([0.6]))[0] == pytest.approx(expected, abs=1e-5)
    action, log_prob = squashed.sample(KEY)
    assert np.allclose(log_prob, squashed.log_prob(action), atol=1e-3)
    assert jnp.isfinite(squashed.log_prob(jnp.ones(1))).all()


def test_a_categorical_honours_its_mask():
    logits = jnp.log(jnp.broadcast_to(jnp.array([1.0, 9, 3]), (4000, 1, 3)))
    masked = nn.Categorical(logits, jnp.array([True, False, True]))
    assert masked.log_prob(jnp.array([2]))[0] == pytest.approx(math.log(0.75))
    assert masked.entropy()[0] == pytest.approx(math.log(4) - 0.75 * math.log(3))
    assert masked.mode()[0] == 2
    assert np.bincount(masked.sample(KEY)[0][:, 0]) / 4000 == pytest.approx(
        [0.25, 0, 0.75], abs=0.03
    )


def test_epsilon_greedy_explores_uniformly_among_allowed_actions():
    layout = Spaces(UNIT, spaces.Discrete(3))
    head = nn.ActionValues(
        nn.Builder(canter.DQN(hidden=()), Perception(layout), 0), 1, dueling=False
    )
    values = head(nn.View(jnp.ones((8000, 1)), action_mask=jnp.array([True, False, True])))
    shares = np.bincount(nn.epsilon_greedy(values, 0.4, KEY)[:, 0]) / 8000
    assert (shares[1], shares[values[0].argmax()]) == pytest.approx((0, 0.8), abs=0.02)


def test_a_view_picks_its_tasks_value():
    values = jnp.array([3.0, 5])
    assert nn.View(None).of_task(values) == 3
    assert nn.View(None, task=jnp.array([1, 0])).of_task(values).tolist() == [5, 3]


def test_padding_changes_no_mean():
    batch = nn.Batch(*[None] * 5, weight=jnp.array([1.0, 1, 0]))
    assert batch.mean(jnp.array([1.0, 3, 99])) == 2
    assert batch.standardize(jnp.array([1.0, 3, 99]))[:2].tolist() == [-1, 1]


def test_schedules():
    clock = nn.Clock(jnp.array(400), 1000, previous_step=390)
    assert (clock.linear(1, 0), clock.linear(1, 0.1, 0.2)) == pytest.approx((0.6, 0.1))
    assert (clock.passed(100), clock.passed(130)) == (True, False)


def test_the_learners_input():
    space = spaces.Tuple(
        [
            spaces.Discrete(3, start=5),
            spaces.Box(-9, 9, (2,)),
            spaces.MultiDiscrete([2, 2], start=[0, 7]),
            spaces.Box(0, 255, (1, 1), np.uint8),
            spaces.MultiBinary(1),
        ]
    )
    raw = map(jnp.array, [6, [3.0, 900], [1, 7], [[51]], [1]])
    scales = Scales([jnp.array([1.0, 0])], [jnp.array([0.25, 1])], 1, 1)
    values = view(Perception(Spaces(space, UNIT)), scales, list(raw)).values
    assert values == pytest.approx([0, 1, 0, 0.5, 10, 0, 1, 1, 0, 0.2, 1])


@given(st.lists(st.lists(st.floats(-1e3, 1e3), max_size=9), min_size=1, max_size=6))
def test_moments_agree_with_numpy(blocks):
    moments, everything = Moments(1), [7.0]
    for block in [[7.0], *blocks]:
        moments.add(1e6 + np.array(block))
    everything += [value for block in blocks for value in block]
    assert moments.mean - 1e6 == pytest.approx(np.mean(everything), abs=1e-6)
    assert moments.variance == pytest.approx(np.var(everything), rel=1e-6, abs=1e-6)


def test_reward_statistics_see_returns_that_restart_with_each_episode():
    tape, episodes, lanes = collect(Counting(length=3), 9)
    statistics = Statistics(canter.PPO(gamma=0.5), lanes.spaces, 1)
    for part in slice(2), slice(2, 3), slice(3, 9):
        statistics.observe(tape.at(part))
    seen = np.array([1, 1.5, 1.75])
    assert statistics.returns.mean == pytest.approx(seen.mean())
    assert statistics.returns.variance == pytest.approx(seen.var())
    assert statistics.scales().reward == pytest.approx(np.mean(seen**2) ** -0.5)
    assert [episode.reward for episode in episodes] == [3, 3, 3]


@pytest.mark.parametrize(("prize", "scale"), [(0, 1), (2, 5)])
def test_a_rare_reward_is_not_magnified_without_bound(prize, scale):
    tape, _, lanes = collect(Counting(length=1, rewards=[0] * 999 + [prize]), 1000)
    statistics = Statistics(canter.PPO(), lanes.spaces, 1)
    statistics.observe(tape)
    assert statistics.scales().reward == scale


@pytest.mark.parametrize(
    ("rule", "settings", "expected"),
    [
        ("sgd", {}, [0.7, 2.4]),
        ("sgd", {"max_grad_norm": 1}, [0.94, 2.08]),
        ("sgd", {"max_grad_norm": 9}, [0.7, 2.4]),
        ("sgd", {"weight_decay": 0.5}, [0.65, 2.3]),
        ("sgd", {"lr_decay": 1}, [0.85, 2.2]),
        ("adam", {}, [0.9, 2.1]),
        ("adamw", {}, [0.899, 2.098]),
        ("adamw", {"weight_decay": 0.5}, [0.85, 2.0]),
        ("rmsprop", {}, [0, 3]),
        ("adagrad", {}, [0.9, 2.1]),
        (optax.sgd(1.0), {}, [-2, 6]),
        (optax.sgd, {}, [0.7, 2.4]),
    ],
)
def test_an_optimisers_first_step(rule, settings, expected):
    optimizer, weights = Optimizer(rule, 0.1, **settings), [jnp.array([1.0, 2])]
    layout, gradients = Layout(weights[0]), [jnp.array([3.0, -4])]
    [new], _ = optimizer.step(gradients, optimizer.init(weights, layout), weights, layout, 0.5)
    assert new == pytest.approx(expected, abs=1e-4)


def test_a_layout_splits_what_it_joined():
    rng = np.random.default_rng(0)
    arrays = [rng.random(shape) for shape in [(2, 3), (200, 100), (), (100, 100), (4,)]]
    layout = Layout(arrays)
    blocks = layout.join(arrays, np.concatenate)
    assert len(blocks) == 3
    assert all(map(np.array_equal, layout.split(blocks), arrays, strict=True))


@pytest.mark.parametrize(("rounds", "error"), [(False, 1e-5), (True, 0.01)])
@pytest.mark.parametrize("outputs", [1, 9])
def test_a_products_gradients_are_the_plain_ones(rounds, error, outputs):
    x, weight = jax.random.normal(KEY, (3, 2, 5)), jax.random.normal(KEY, (5, outputs))
    expected = jax.grad(lambda a, b: ((a @ b) ** 2).sum(), (0, 1))(x, weight)
    with rounding(rounds):
        found = jax.grad(lambda a, b: (product(a, b, True) ** 2).sum(), (0, 1))(x, weight)
    for one, other in zip(found, expected, strict=True):
        assert abs(one - other).max() < error * abs(other).max()


def linear(algorithm, actions, **models):
    """An algorithm without hidden layers, and a state whose weights are all given or zero."""
    layout = Spaces(UNIT, actions)
    algorithm = dataclasses.replace(algorithm, hidden=()).resolve(Job(layout, 100, 1))
    state = algorithm.init(nn.Builder(algorithm, Perception(layout), 0))

    def filled(name, model):
        online, target = models.get(name, (0 * model.weights[0],) * 2)
        target = model.target_weights and [jnp.array(target, jnp.float32)]
        return dataclasses.replace(
            model, weights=[jnp.array(online, jnp.float32)], target_weights=target
        )

    parts = {k: filled(k, x) for k, x in state._asdict().items() if is_model(x)}
    return algorithm, ready_to_train(state._replace(**parts))


def one_step(action, **extras):
    """From observation 1 to observation 2, with reward 1 and discount 0.5."""
    now, following = nn.View(jnp.ones((1, 1))), nn.View(jnp.full((1, 1), 2.0))
    extras = {name: jnp.array([value]) for name, value in extras.items()}
    one = jnp.ones(1)
    return nn.Batch(now, jnp.array([[action]]), one, one / 2, following, one, extras=extras)


@pytest.mark.parametrize(("double", "error"), [(False, 4), (True, 3)])
def test_dqn(double, error):
    # Weights, then biases. Q(1) = (1, 2); the target's Q(2) = (8, 6).
    algorithm, state = linear(
        canter.DQN.paper(double=double), spaces.Discrete(2), critic=([1, 2, 0, 0], [4, 3, 0, 0])
    )
    result = algorithm.update(state, one_step(0), KEY, START)
    assert (result.errors[0], result.metrics["loss"]) == (error, error - 0.5)


def test_pqn_mixes_later_returns_with_the_best_next_value_up_to_each_ending():
    # Q(s) = (s, 2s). The second step is truncated, the third terminated, the fifth is the last.
    algorithm, state = linear(
        canter.PQN.paper(q_lambda=0.25), spaces.Discrete(2), critic=([1, 2, 0, 0], None)
    )
    columns = [1, 2, 3, 4, 5], [0.5, 0.5, 0, 0.5, 0.5], [1, 0, 0, 1, 1], [2, 4, 6, 8, 10]
    reward, discount, continues, seen = jnp.array(columns)[..., None]
    view = nn.View(seen[..., None])
    rollout = nn.Batch(view, None, reward, discount, view, None, continues)
    returns = algorithm.targets(state, rollout)["return"].ravel().tolist()
    assert returns == [1 + 0.5 * (3 + 0.25 * 6), 6, 3, 4 + 0.5 * (12 + 0.25 * 15), 15]
    result = algorithm.update(state, one_step(1, **{"return": 5.0}), KEY, START)
    assert (result.errors[0], result.metrics["loss"]) == (3, 4.5)


def test_the_dueling_head():
    algorithm, state = linear(canter.DQN(), spaces.Discrete(2), critic=([1, 3, 0, 0, 10, 0],) * 2)
    assert algorithm.q(state, one_step(0).now, None).tolist() == [[9, 11]]


def test_ddpg():
    # Q(s, a) = s + 2a; the target's Q = 3s + 10a, and its actor gives tanh(log 2) = 0.6.
    algorithm, state = linear(
        canter.DDPG.paper(optimizer="sgd", lr=0.1, actor_lr=0.5, tau=0.25),
        UNIT,
        critic=([1, 2, 0], [3, 10, 0]),
        actor=([0, 0], [0, math.log(2)]),
    )
    result = algorithm.update(state, one_step(0.5), KEY, START)
    assert result.errors[0] == pytest.approx(1 + 0.5 * 12 - 2)
    assert result.state.critic.weights[0] == pytest.approx([2, 2.5, 1])
    assert result.state.critic.target_weights[0] == pytest.approx([2.75, 8.125, 0.25])
    assert result.state.actor.weights[0] == pytest.approx([1.25, 1.25])


@pytest.mark.parametrize(("updates", "moves"), [(0, True), (1, False), (2, True)])
def test_td3_takes_the_lower_target_clips_its_noise_and_delays_its_actor(updates, moves):
    algorithm, state = linear(
        canter.TD3.paper(smoothing_std=1e6, smoothing_clip=0.25),
        UNIT,
        critic=([0, 1, 0, 0, 1, 0], [3, 4, 0, 9, 0, 0]),
    )
    result = algorithm.update(state, one_step(0.0), KEY, nn.Clock(jnp.array(0), 100, updates))
    assert abs(result.errors[0] - (1 + 0.5 * 6)) == pytest.approx(0.5 * 4 * 0.25)
    assert bool(result.state.actor.weights[0].any()) == moves
    assert (
        bool((result.state.critic.target_weights[0] != state.critic.target_weights[0]).any())
        == moves
    )


@pytest.mark.parametrize(("target_entropy", "direction"), [(5, 1), (-50, -1)])
def test_sac_adds_entropy_to_the_lower_target_and_steers_its_temperature(target_entropy, direction):
    algorithm, state = linear(
        canter.SAC.paper(target_entropy=target_entropy, lr=0.01),
        UNIT,
        critic=([0] * 6, [3, 0, 0, 9, 0, 0]),
        log_temperature=([math.log(2)], None),
    )
    result = algorithm.update(state, one_step(0.0), KEY, START)
    expected = 1 + 0.5 * (6 + 2 * result.metrics["entropy"])
    assert result.errors[0] == pytest.approx(expected)
    assert result.state.log_temperature.net[0] == pytest.approx(math.log(2) + 0.01 * direction)


@pytest.mark.parametrize("cls", [canter.SAC, canter.TD3, canter.SVG])
def test_an_updates_noise_comes_from_its_key(cls):
    algorithm, state = linear(cls(layer_norm=True), UNIT, critic=([1] * 6,) * 2)
    errors = [
        algorithm.update(state, one_step(0.0), jax.random.key(x), START).errors for x in (0, 1, 0)
    ]
    assert errors[0] == errors[2] != errors[1]


def test_svg_averages_its_target_policys_actions_and_climbs_through_its_own():
    # Q = 2a, and the target's Q = 3s + 10a. The target policy is sure of tanh(log 2) = 0.6.
    algorithm, state = linear(
        canter.SVG.paper(samples=4000, optimizer="sgd", lr=0.1, critic_lr=1e-9, tau=0.5),
        UNIT,
        critic=([0, 2, 0], [3, 10, 0]),
        actor=([0, 0, 0, 0], [0, math.log(2), 0, -5]),
    )
    result = algorithm.update(state, one_step(0.5), KEY, START)
    assert result.errors[0] == pytest.approx(1 + 0.5 * 12 - 1, abs=0.002)
    # The mean slope of tanh under a standard normal is 0.6057.
    assert result.state.actor.weights[0][1] == pytest.approx(0.1 * 2 * 0.6057, rel=0.03)
    assert result.state.actor.target_weights[0][1] == pytest.approx(
        math.log(2) / 2 + 0.06, abs=0.003
    )


def test_the_search_finds_each_rows_own_maximum_within_the_bounds():
    peaks = jnp.array([[0.3, -0.8], [-0.5, 0], [3, 0.2]])
    noise = jax.random.normal(KEY, (4, 64, 2))
    found = nn.cross_entropy_search(lambda x: -abs(x - peaks).sum(-1), noise, 3, 6)
    assert np.allclose(found, peaks.clip(-1, 1), atol=0.02)


def test_qtopt_searches_the_first_target_critic_and_takes_the_lower():
    # The targets are 3s + 4a and 3s - a; the first is best at a = 1.
    algorithm, state = linear(canter.QTOpt(), UNIT, critic=([0, -1, 0] * 2, [3, 4, 0, 3, -1, 0]))
    assert algorithm.update(state, one_step(0.0), KEY, START).errors[0] == pytest.approx(
        1 + 0.5 * 5
    )
    assert algorithm.greedy(state, one_step(0.0).now).tolist() == [[-1]]


@pytest.mark.usefixtures("exact_products")
def test_candidates_get_the_values_that_they_would_get_one_by_one():
    build = nn.Builder(canter.SAC(hidden=(5, 4)), Perception(Spaces(UNIT, UNIT)), 0)
    critics, seen = nn.Critics(build, 3, 2), nn.View(jax.random.normal(KEY, (6, 3)))
    actions = jax.random.uniform(KEY, (4, 6, 1))
    singly = np.stack([critics(seen, action) for action in actions], 1)
    assert np.allclose(critics(seen, actions), singly, atol=1e-5)


@given(st.lists(st.integers(0, 5), min_size=13, max_size=13), st.integers(1, 13))
def test_the_lowest_atoms_agree_with_sorting(atoms, count):
    shares = jax.jit(nn.lowest_share)(np.array(atoms, np.float32)[:, None], count)[:, 0]
    assert sorted(np.array(atoms)[shares > 0]) == sorted(atoms)[:count]
    assert shares.sum() == pytest.approx(1)


def test_the_quantile_loss_and_its_slope():
    # Levels 0.25 and 0.75. The first is 0.5 and 3 too low; the second 0.5 too high and 2 too low.
    atoms, shares = jnp.array([[0.5], [3], [99]]), jnp.array([[0.5], [0.5], [0]])
    loss, slope = jax.value_and_grad(lambda x: nn.quantile_huber(x, atoms, shares)[0])(
        jnp.array([[0.0], [1]])
    )
    assert loss == (0.25 * (0.125 + 2.5) + 0.25 * 0.125 + 0.75 * 1.5) / 4
    assert slope[:, 0].tolist() == [-0.25 * 1.5 / 4, (0.25 * 0.5 - 0.75) / 4]


def test_tqc_drops_the_highest_of_the_pooled_quantiles():
    # The target critics' quantiles are (1, 3) and (10, 20), so 1 and 3 stay.
    algorithm, state = linear(
        canter.TQC(quantiles=2, dropped=1, temperature=0, learn_temperature=False),
        UNIT,
        critic=([0] * 12, [0, 0, 0, 0, 1, 3, 0, 0, 0, 0, 10, 20]),
    )
    assert algorithm.update(state, one_step(0.0), KEY, START).errors[0] == 1 + 0.5 * 2


def test_renormalisation_and_its_running_statistics_leave_out_padding():
    x, weight = jnp.array([[1.0], [5], [99]]), jnp.array([1, 0.3, 0])
    running = [jnp.array([[1.0], [16]])]  # the batch has mean 3 and variance 4
    for renorm, expected in [
        (nn.Renorm(running), [0, 1]),
        (nn.Renorm(running, weight, corrects=True), [0, 1]),
        (nn.Renorm(running, weight), [-1, 1]),
    ]:
        assert renorm(x, 2, 7)[:2, 0] == pytest.approx(2 * np.array(expected) + 7, abs=1e-3)
    assert renorm.updated(0.75)[0][:, 0].tolist() == [1.5, 13]
    far = nn.Renorm([jnp.array([[-99.0], [0.01]])], weight, corrects=True)
    assert far(x, 1, 0)[:2, 0] == pytest.approx([5 - 3, 5 + 3], abs=1e-3)


@pytest.mark.parametrize("corrects", [False, True])
def test_renormalisations_gradient_is_that_of_its_definition(corrects):
    x, mix, (scale, bias, mean, root, _) = jax.random.normal(KEY, (3, 5, 4))
    running, weight = jnp.stack([mean, root**2]), jnp.array([1, 1, 1, 1, 0])

    def defined(x, scale, bias):
        own, theirs = jnp.sqrt(x[:4].var(0) + 1e-3), jnp.sqrt(root**2 + 1e-3)
        factors = (own / theirs).clip(1 / 3, 3), ((x[:4].mean(0) - mean) / theirs).clip(-5, 5)
        ratio, shift = jax.lax.stop_gradient(factors) if corrects else (1, 0)
        return ((((x - x[:4].mean(0)) / own * ratio + shift) * scale + bias) * mix).sum()

    def ours(*arguments):
        return (nn.Renorm([running], weight, corrects)(*arguments) * mix).sum()

    found = (jax.jit(jax.grad(each, (0, 1, 2)))(x, scale, bias) for each in (ours, defined))
    assert all(np.allclose(*pair, atol=1e-4) for pair in zip(*found, strict=True))


def test_crossq_normalises_now_and_next_together_and_bootstraps_from_itself():
    # Observations 1 and 2 become -1 and 1. Each critic is its output, scale and bias: Q = 2s + 4.
    critic = [1, 1, 0, 0] * 2 + [2, 0, 4] * 2
    algorithm, state = linear(
        canter.CrossQ(temperature=0, learn_temperature=False, momentum=0.5),
        UNIT,
        critic=(critic, None),
    )
    result = algorithm.update(state, one_step(0.0), KEY, START)
    assert result.errors[0] == pytest.approx(1 + 0.5 * 6 - 2, abs=0.01)
    assert result.state.critic_moments[0][:, 0].tolist() == [1.5 / 2, (1 + 0.25) / 2]
    assert result.state.critic.target_weights is None


@pytest.mark.parametrize(
    ("renorm_after", "error"), [(1, 1 + 0.5 * 8 - 2), (0, 1 + 0.5 * 11 - 6)], ids=["plain", "late"]
)
def test_sacs_target_normalises_now_and_next_together_too(renorm_after, error):
    # Observations 1 and 2 become -1 and 1 or, corrected by the running statistics, stay.
    # Q = 2s + 4, and the targets' are 3s + 7 and 3s + 5.
    scales = [1, 1, 0, 0] * 2
    algorithm, state = linear(
        canter.SAC(
            temperature=0, learn_temperature=False, batch_norm=True, renorm_after=renorm_after
        ),
        UNIT,
        critic=(scales + [2, 0, 4] * 2, [*scales, 3, 0, 7, 3, 0, 5]),
    )
    result = algorithm.update(state, one_step(0.0), KEY, START)
    assert result.errors[0] == pytest.approx(error, abs=0.01)
    assert result.state.critic_moments[0][:, 0] == pytest.approx([0.015, 0.99 + 0.0025])


def test_the_inputs_scale_and_shift_apply_before_the_first_layer():
    first = nn.Linear(jnp.array([[2.0], [3]]), jnp.array([1.0]))
    norms = [BatchNorm(jnp.array([2.0, 1]), jnp.array([1.0, -1])), BatchNorm(1.0, 0.0)]
    running = [jnp.array([[1.0, 0], [4, 1]]), jnp.array([[0.0], [1]])]
    body = nn.MLP([first], [None], lambda x: x, 1, norms)
    # The input 5, 3 is normalised to 2, 3, and then scaled and shifted to 5, 2.
    assert body(jnp.array([[5.0, 3]]), renorm=nn.Renorm(running)) == pytest.approx(17, abs=0.03)


def test_sacs_deviation_keeps_its_bounds():
    _, state = linear(canter.SAC(log_std_bounds=(-3, 1)), UNIT, actor=([0, 0, 9, 0], None))
    policy = state.actor.net(nn.View(jnp.array([[-1.0], [1]])))
    assert policy.inner.log_std.tolist() == [[-3], [1]]


@pytest.mark.parametrize(
    ("before", "advantage", "loss", "moves"),
    [
        (0.25, 3.0, -3.6, False),
        (0.25, -3.0, 6, True),
        (1.0, 3.0, -1.5, True),
        (1.0, -3.0, 2.4, False),
    ],
)
def test_ppo_clips_only_what_would_reward_moving_further(before, advantage, loss, moves):
    algorithm, state = linear(canter.PPO(normalize_advantage=False), spaces.Discrete(2))
    extras = {"unclipped": [0], "log_prob": math.log(before), "advantage": advantage, "return": 4.0}
    result = algorithm.update(state, one_step(0, **extras), KEY, START)
    assert result.metrics["policy_gradient_loss"] == pytest.approx(loss)
    assert result.metrics["value_loss"] == 16
    assert bool(result.state.actor.weights[0].any()) == moves


@pytest.mark.parametrize("cls", [canter.A2C, canter.REINFORCE])
def test_the_policy_gradient_with_its_entropy_bonus(cls):
    algorithm = cls.paper(entropy_bonus=0.5, optimizer="sgd", lr=0.1, max_grad_norm=None)
    algorithm, state = linear(algorithm, spaces.Discrete(2))
    extras = {"unclipped": [0], "log_prob": 0.0, "advantage": 3.0, "return": 4.0}
    result = algorithm.update(state, one_step(0, **extras), KEY, START)
    assert result.metrics["policy_gradient_loss"] == pytest.approx(2.5 * math.log(2))
    assert result.state.actor.weights[0] == pytest.approx([0.15, -0.15, 0.15, -0.15])
