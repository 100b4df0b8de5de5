"""Filtering, smoothing and the most likely path, against enumeration and logarithms."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_tab as tab
from jaxrl_tab.pomdp._sequences import products
from tests.pomdp.belief_reference import every_path, in_logs, random_model, random_sequences
from tests.support import tuned_for

exhaustive = pytest.mark.exhaustive
sometimes_impossible = pytest.mark.filterwarnings("ignore:IMPOSSIBLE_OBSERVATION")
STAY = np.zeros(5, int)
RARE = 1e-30


def still(rare=RARE, initial=(0.5, 0.5)):
    """Nothing moves. Observation 0 has the likelihood (rare, 1), and 1 the reverse."""
    seen = [[[rare, 1.0], [1.0, rare]]]
    return tab.POMDP(np.eye(2)[:, None], seen, np.zeros((2, 1)), 0.9, initial=initial)


def assert_agrees(function, pomdp, actions, observations, lengths, tolerance=2e-5):
    found = jax.device_get(function(pomdp, actions, observations, lengths=lengths))
    for i, length in enumerate(lengths):
        log, filtered, smoothed, _ = in_logs(pomdp, actions[i, :length], observations[i, :length])
        expected = filtered if function is tab.pomdp.filter_beliefs else smoothed
        padded = np.pad(expected, ((0, actions.shape[1] - length), (0, 0)), "edge")
        assert_allclose(found.beliefs[i], padded, atol=tolerance)
        assert_allclose(found.log_likelihood[i], log, tolerance, tolerance)
        assert found.status[i] == (log == -np.inf) * tab.Status.IMPOSSIBLE_OBSERVATION


def test_a_rare_observation_does_not_underflow():
    found = tab.pomdp.filter_beliefs(still(initial=(1, 0)), STAY, STAY)
    assert found.beliefs.dtype == jnp.float32
    assert_allclose(found.beliefs, [[1, 0]] * 6, rtol=1e-6)
    assert_allclose(found.log_likelihood, 5 * np.log(RARE), rtol=1e-6)


def test_a_state_comes_back_from_below_the_smallest_float():
    found = tab.pomdp.filter_beliefs(still(), STAY, [0, 0, 1, 1, 1])
    assert_allclose(found.beliefs[-2:], [[0.5, 0.5], [1, RARE]], rtol=1e-5)
    assert_allclose(found.log_likelihood, np.log(0.5 * RARE**2), rtol=1e-6)


def test_an_impossible_observation_is_flagged():
    with pytest.warns(tab.ConvergenceWarning, match="IMPOSSIBLE_OBSERVATION"):
        found = tab.pomdp.filter_beliefs(still(0, (1, 0)), STAY, [1, 0, 1, 1, 1])
    assert found.log_likelihood == -np.inf
    assert found.status == tab.Status.IMPOSSIBLE_OBSERVATION
    assert_array_equal(found.beliefs, [[1, 0]] * 2 + [[0, 0]] * 4)


@sometimes_impossible
def test_chained_updates_forget_nothing():
    belief, total = tab.pomdp.Belief.of([0.5, 0.5]), 0
    for observation in [0] * 6 + [1] * 6:
        belief = tab.pomdp.update_belief(still(), belief, 0, observation)
        assert (belief.beliefs > 0).all()
        total += belief.log_likelihood
    assert_allclose(belief.beliefs, [0.5, 0.5], rtol=1e-5)
    assert_allclose(total, 6 * np.log(RARE), rtol=1e-6)
    belief = tab.pomdp.Belief.of([1, 0])
    for observation in (0, 1):
        belief = tab.pomdp.update_belief(still(0), belief, 0, observation)
        assert belief.status == tab.Status.IMPOSSIBLE_OBSERVATION
        assert belief.log_likelihood == -np.inf


@exhaustive
def test_updates_in_a_scan_hand_over_to_the_filter():
    def step(belief, observation):
        return tab.pomdp.update_belief(still(), belief, 0, observation), None

    belief, _ = jax.lax.scan(step, tab.pomdp.Belief.of([0.5, 0.5]), STAY)
    found = tab.pomdp.filter_beliefs(still(), STAY, STAY + 1, belief=belief)
    assert_allclose(found.beliefs[-1], [0.5, 0.5], rtol=1e-5)


@sometimes_impossible
@pytest.mark.parametrize("function", [tab.pomdp.filter_beliefs, tab.pomdp.smooth_beliefs])
def test_models_of_every_scale_agree_with_logarithms(function):
    """There are two chunks, which overlap, and they hold easy, doubted and impossible sequences."""
    for seed, (orders, zeros) in enumerate([(0, 0), (3, 0.5), (36, 0), (20, 0.3), (36, 0.4)]):
        pomdp = random_model(seed, orders=orders, zeros=zeros)
        assert_agrees(function, pomdp, *random_sequences(seed, pomdp, 350, 8))


@exhaustive
@sometimes_impossible
@pytest.mark.parametrize("function", [tab.pomdp.filter_beliefs, tab.pomdp.smooth_beliefs])
@pytest.mark.parametrize(
    ("states", "actions", "count", "steps", "wide"),
    [(2, 1, 1, 300, False), (4, 3, 40, 40, True), (9, 5, 40, 20, False), (70, 12, 200, 4, False)],
)
def test_other_sizes_and_float64(function, states, actions, count, steps, wide):
    with jax.enable_x64(wide):
        for seed, zeros in enumerate([0, 0.2, 0.6]):
            pomdp = random_model(seed, states, actions, orders=300 if wide else 36, zeros=zeros)
            data = random_sequences(seed, pomdp, count, steps)
            assert_agrees(function, pomdp, *data, 1e-10 if wide else 2e-5)


@exhaustive
@sometimes_impossible
def test_the_plan_for_an_accelerator():
    pomdp = random_model(4, orders=36, zeros=0.4)
    with tuned_for("accelerator"):
        assert_agrees(tab.pomdp.smooth_beliefs, pomdp, *random_sequences(0, pomdp, 50, 9))


def test_a_long_run_of_evidence_is_undone_exactly():
    observations = np.repeat([0, 1], 2000)
    found = tab.pomdp.filter_beliefs(still(1e-5), 0 * observations, observations)
    assert_allclose(found.beliefs[-1], [0.5, 0.5], atol=1e-4)


@exhaustive
@sometimes_impossible
@pytest.mark.parametrize("count", [3, 230])
@pytest.mark.parametrize("shared", [(), ("transitions",), ("observations",)])
def test_a_model_for_each_sequence(count, shared):
    models = random_model(0, batch=(count,), orders=30, zeros=0.2)
    models = dataclasses.replace(models, **{x: vars(models)[x][0] for x in shared})
    actions, observations, lengths = random_sequences(0, models, count, 8)
    found = jax.device_get(tab.pomdp.smooth_beliefs(models, actions, observations, lengths=lengths))
    for i, length in enumerate(lengths):
        own = {"transitions", "observations", "initial"} - set(shared)
        one = dataclasses.replace(models, **{x: np.asarray(vars(models)[x])[i] for x in own})
        log, _, smoothed, _ = in_logs(one, actions[i, :length], observations[i, :length])
        assert_allclose(found.log_likelihood[i], log, 2e-5, 2e-5)
        assert_allclose(found.beliefs[i, : length + 1], smoothed, atol=2e-5)


def test_models_beliefs_and_sequences_broadcast():
    models = random_model(0, batch=(2,), orders=30)
    beliefs = np.random.default_rng(0).dirichlet(np.ones(3), (3, 1, 1))
    actions, observations = np.random.default_rng(1).integers(0, 2, (2, 4, 1, 5))
    found = tab.pomdp.log_likelihood(models, actions, observations, belief=beliefs)
    assert found.shape == (3, 4, 2)
    for b, n, m in np.ndindex(found.shape):
        tables = models.transitions[m], models.observations[m]
        one = tab.POMDP(*tables, models.rewards, 0.9, initial=beliefs[b, 0, 0])
        assert_allclose(found[b, n, m], in_logs(one, actions[n, 0], observations[n, 0])[0], 1e-5)


@sometimes_impossible
def test_the_most_likely_path_is_the_best_of_all():
    for seed in range(6):
        pomdp = random_model(seed, orders=6 * seed, zeros=seed / 10)
        actions, observations, lengths = random_sequences(seed, pomdp, 8, 5)
        found = tab.pomdp.most_likely_states(pomdp, actions, observations, lengths=lengths)
        for i, length in enumerate(lengths):
            data = actions[i, :length], observations[i, :length]
            paths, logs = every_path(pomdp, *data)
            assert_allclose(np.logaddexp.reduce(logs), in_logs(pomdp, *data)[0], atol=1e-12)
            assert_allclose(found.log_probability[i], logs.max(), 1e-5, 1e-6)
            states = np.asarray(found.states[i])
            if logs.max() == -np.inf:
                assert (states == -1).all()
                assert found.status[i] == tab.Status.IMPOSSIBLE_OBSERVATION
            else:
                assert_allclose(logs[(paths == states[: length + 1]).all(1)], logs.max(), 1e-5)
                assert (states[length:] == states[length]).all()


@pytest.mark.parametrize("count", [1, 3, 60])
def test_each_product_uses_the_matrix_of_its_action(count):
    rng = np.random.default_rng(0)
    matrices, vectors = rng.random((7, 4, 4), np.float32), rng.random((count, 4), np.float32)

    @jax.jit
    def every_method(matrices, vectors, actions):
        blocks = functools.partial(products._in_blocks, size=4)
        methods = (products.in_rows, products._by_all, products._by_own, blocks)
        lanes = products.in_lanes(matrices[..., None], vectors.T, actions).T
        return [lanes, *(method(matrices, vectors, actions) for method in methods)]

    for actions in (rng.integers(0, 7, count), np.full(count, 6), np.arange(count) % 7):
        for found in every_method(matrices, vectors, actions):
            assert_allclose(found, np.einsum("ns,nst->nt", vectors, matrices[actions]), 1e-5)


def plain_filter(tables, actions, observations):
    """The textbook's recursion, whose derivative is right while nothing underflows."""
    moves, seen, belief = (x / x.sum(-1, keepdims=True) for x in tables)
    for action, observation in zip(actions, observations, strict=True):
        belief = belief @ moves[:, action] * seen[action, :, observation]
    return np.log(belief.sum()) + belief[0] / belief.sum()


def test_gradients_are_right_and_finite_at_zeros():
    @jax.jit
    @jax.grad
    def gradient(tables, observations):
        pomdp = tab.POMDP(*tables[:2], np.zeros((2, 1)), 0.9, initial=tables[2])
        found = tab.pomdp.filter_beliefs(pomdp, STAY, observations)
        return found.log_likelihood + found.beliefs[-1, 0]

    def compare(tables, observations, with_zeros):
        tables = [np.array(x, float) for x in tables]
        found = gradient(tables, np.array(observations))
        for i, table in enumerate(tables):
            assert np.isfinite(found[i]).all()
            for index in np.argwhere((table > 0) | with_zeros):
                moved, step = [x.astype(complex) for x in tables], 1e-10 * (table[*index] or 1)
                moved[i][*index] += step * 1j
                expected = plain_filter(moved, STAY, observations).imag / step
                assert_allclose(found[i][*index], expected, 1e-4, 1e-6 / (table[*index] or 0.1))

    same, rare = np.eye(2)[:, None], still().observations
    compare([same, [[[0.3, 0.7], [1, 0]]], [1, 0]], [0, 0, 1, 0, 0], True)
    compare([same, rare, [1, 0]], STAY, False)  # The derivative in a zero is 1e150.
    compare([same, still(1e-10).observations, [0.4, 0.6]], [0, 0, 1, 1, 1], False)
    impossible = gradient([same, same.swapaxes(0, 1), np.array([1.0, 0])], STAY + 1)
    assert all((x == 0).all() for x in impossible)


@exhaustive
def test_gradients_commute_with_vmap():
    pomdp = random_model(1, orders=12, zeros=0.1)
    actions, observations = np.random.default_rng(1).integers(0, 2, (2, 230, 6))

    def loss(transitions, actions, observations):
        model = dataclasses.replace(pomdp, transitions=transitions)
        return tab.pomdp.smooth_beliefs(model, actions, observations).beliefs[..., 0].sum()

    each = jax.jit(jax.vmap(jax.grad(loss), (None, 0, 0)))(pomdp.transitions, actions, observations)
    whole = jax.jit(jax.grad(loss))(pomdp.transitions, actions, observations)
    assert_allclose(each.sum(0) * pomdp.transitions, whole * pomdp.transitions, 1e-3, 1e-4)


@exhaustive
def test_gradients_under_shard_map():
    pomdp, spec = random_model(0), jax.sharding.PartitionSpec
    data = np.random.default_rng(0).integers(0, 2, (2, 4 * jax.device_count(), 3))
    mesh, split = jax.sharding.Mesh(np.array(jax.devices()), ("batch",)), spec("batch")
    sharded = jax.shard_map(
        tab.pomdp.log_likelihood, mesh=mesh, in_specs=(spec(), split, split), out_specs=split
    )

    def gradient(function):
        return jax.jit(jax.grad(lambda x: function(x, *data).sum()))(pomdp).transitions

    assert_allclose(gradient(sharded), gradient(tab.pomdp.log_likelihood), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("actions", "observations", "message"),
    [
        ([0, 0, 1, 0, 0], STAY, "the action at step 2 is 1, but the actions are 0 to 0"),
        (STAY, [0, -1, 0, 0, 0], "the observation at step 1 is -1"),
        (STAY, STAY * 1.0, "observations must be integers"),
        (STAY, [0, 0], r"observations must have shape \[..., step=5\]"),
    ],
)
def test_bad_sequences_are_refused(actions, observations, message):
    with pytest.raises(tab.InvalidModelError, match=message):
        tab.pomdp.filter_beliefs(still(), actions, observations)


def test_bad_lengths_and_beliefs_are_refused():
    pomdp = random_model(0)
    actions, observations, lengths = random_sequences(0, pomdp, 8, 5)
    with pytest.raises(tab.InvalidModelError, match="the length is 6, but must be from 0 to 5"):
        tab.pomdp.most_likely_states(pomdp, actions, observations, lengths=0 * lengths + 6)
    with pytest.raises(tab.InvalidModelError, match=r"the belief sums to 0\.9"):
        tab.pomdp.update_belief(still(), tab.pomdp.Belief.of([0.5, 0.4]), 0, 0)


@exhaustive
def test_an_action_shows_that_the_episode_ran_on():
    pomdp = dataclasses.replace(
        still(0.0), observations=np.full((1, 2, 2), 0.5), terminal=[True, False]
    )
    found = tab.pomdp.update_belief(pomdp, [0.75, 0.25], 0, 1)
    assert_allclose(found.beliefs, [0, 1], 1e-6)
    assert_allclose(found.log_likelihood, np.log(0.25 * 0.5), 1e-6)


@exhaustive
def test_an_empty_batch():
    nothing = np.zeros((0, 5), int)
    assert tab.pomdp.smooth_beliefs(still(), nothing, nothing).beliefs.shape == (0, 6, 2)
    assert tab.pomdp.most_likely_states(still(), nothing, nothing).states.shape == (0, 6)
