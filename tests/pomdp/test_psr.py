import dataclasses
import itertools
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl_tab as tab
from jaxrl_tab.pomdp import filter_psr, learn_psr, predict_psr, to_psr

SHARED = Path(__file__).parents[3] / "shared" / "data" / "pomdp"
WORDS = np.array(list(itertools.product(range(2), repeat=8))).reshape(-1, 2, 4).swapaxes(0, 1)
"""The actions and observations of every sequence of four steps."""
MOVES = np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.1, 0.9], [0.7, 0.3]]])
SIGHTS = np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.3, 0.7], [0.8, 0.2]]])
TWO = MOVES, SIGHTS, np.array([0.9, 0.1])


def pomdp(moves, sights, initial, **options):
    return tab.POMDP(moves, sights, np.zeros(moves.shape[:2]), 0.9, initial=initial, **options)


def forward(moves, sights, initial, actions, observations):
    """P(the observations, the last state | the actions), for each of N sequences."""
    joint = np.tile(initial, (len(actions), 1))
    for a, z in zip(actions.T, observations.T, strict=True):
        joint = np.einsum("ns,snt->nt", joint, moves[:, a]) * sights[a, :, z]
    return joint


def low_rank(seed):
    """Six states, whose rows are mixtures of three."""
    random = np.random.default_rng(seed)
    shapes = [(6, 3), (3, 12), (2, 6, 2), (6,)]
    mixture, rows, sights, initial = (random.dirichlet(np.ones(x[-1]), x[:-1]) for x in shapes)
    rows = rows.reshape(3, 2, 6) / rows.reshape(3, 2, 6).sum(-1, keepdims=True)
    return np.einsum("sk,kat->sat", mixture, rows), sights, initial


def test_conversion_is_exact_and_minimal(x64):
    for seed in range(5):
        psr = to_psr(pomdp(*(tables := low_rank(seed))))
        assert psr.rank == len(psr.core_tests) == 3
        result, joint = filter_psr(psr, *WORDS), forward(*tables, *WORDS)
        np.testing.assert_allclose(np.exp(result.log_likelihood), joint.sum(1), rtol=1e-10)
        beliefs, states = joint / joint.sum(1, keepdims=True), np.asarray(result.states)[:, -1]
        expected = np.einsum("ns,sat,atz->naz", beliefs, *tables[:2])
        np.testing.assert_allclose(predict_psr(psr, states), expected, rtol=1e-10)
        for test, outcome in zip(psr.core_tests, np.asarray(psr.outcomes), strict=True):
            steps = np.array(test, int).reshape(-1, 2).T[:, None]
            chance = forward(*tables[:2], beliefs[5], *steps).sum()
            np.testing.assert_allclose(outcome @ states[5], chance, rtol=1e-10)


@pytest.mark.skipif(not SHARED.is_dir(), reason="the public models are absent")
@pytest.mark.parametrize(("name", "rank"), [("4x3.95", 10), ("hallway", 57)])
def test_public_models_filter_as_beliefs_do(name, rank):
    psr = to_psr(model := tab.load(SHARED / f"{name}.POMDP"))
    tables = [np.asarray(x, float) for x in (model.transitions, model.observations, model.initial)]
    actions, observations, _ = draw(tables, 8, 100)
    expected = np.log(forward(*tables, actions, observations).sum(1))
    assert psr.rank == rank
    np.testing.assert_allclose(
        filter_psr(psr, actions, observations).log_likelihood, expected, 1e-5
    )


def test_rare_impossible_and_padded_steps():
    sights = np.array([[[1, 1e-30], [1, 0]], [[1, 0], [1, 0]]])
    psr = to_psr(pomdp(np.eye(2)[:, None].repeat(2, 1), sights, np.array([0.5, 0.5])))
    steps = [[0, 0, -1], [0, 1, 0]], [[1, 1, 9], [1, 1, 0]]
    with pytest.warns(tab.ConvergenceWarning, match=r"IMPOSSIBLE_OBSERVATION: problem \[1\]"):
        result = filter_psr(psr, *steps, lengths=[2, 3])
    np.testing.assert_allclose(result.log_likelihood, [np.log(0.5e-60), -np.inf], rtol=1e-6)
    assert np.asarray(result.states)[:, -1].tolist() == [[1, 0], [0, 0]]
    with pytest.raises(tab.InvalidModelError, match="the action at step 2 is -1"):
        filter_psr(psr, *steps, lengths=[3, 3])


def test_nothing_follows_a_terminal_state():
    psr = to_psr(pomdp(*TWO, terminal=[False, True]))
    expected = 0.9 * np.einsum("at,atz->az", MOVES[0], SIGHTS)
    np.testing.assert_allclose(predict_psr(psr), expected, rtol=1e-6)


def test_the_gradient_counts_the_operators_used():
    psr = to_psr(pomdp(*TWO))

    def likelihood(scales):
        scaled = dataclasses.replace(psr, operators=psr.operators * scales[..., None, None])
        return filter_psr(scaled, [0, 1, 0], [1, 1, 1]).log_likelihood

    np.testing.assert_allclose(
        jax.jit(jax.grad(likelihood))(np.ones((2, 2))), [[0, 2], [0, 1]], 1e-5
    )


@pytest.mark.parametrize("floor", [None, 0.01])
def test_an_invalid_problem_leaves_the_rest_and_their_gradient_alone(floor, x64):
    psr = jax.tree.map(lambda x: np.asarray(x, np.float32), to_psr(pomdp(*TWO)))
    psr = dataclasses.replace(psr, floor=floor)

    def total(initial, scales):
        batch = dataclasses.replace(psr, operators=psr.operators[None] * scales, initial=initial)
        logs = filter_psr(batch, [0, 1], [1, 1]).log_likelihood
        return logs[0] + predict_psr(batch)[0, 0, 0], logs

    scales = np.array([1, np.nan], np.float32).reshape(2, 1, 1, 1, 1)
    gradient, logs = jax.jit(jax.grad(total, has_aux=True))(psr.initial, scales)
    assert (logs.dtype, np.isfinite(gradient).all()) == (np.float32, True)
    expected = np.log(forward(*TWO, np.array([[0, 1]]), np.array([[1, 1]])).sum())
    np.testing.assert_allclose(logs, [expected, np.nan], rtol=1e-5)


def draw(tables, count, steps, policy=None):
    """`policy` gives the chance of action 1 from the observations so far."""
    (moves, sights, initial), random = tables, np.random.default_rng(0)

    def pick(rows):
        return (rows.cumsum(1) > random.random((count, 1)) * rows.sum(1, keepdims=True)).argmax(1)

    actions, observations = np.zeros((2, count, steps), int)
    state, chances = pick(np.tile(initial, (count, 1))), np.zeros((count, steps))
    for t in range(steps):
        rows = np.full((count, len(sights)), 1 / len(sights))
        if policy and t > 0:
            rows = np.stack([1 - (p := policy(observations[:, :t])), p], 1)
        actions[:, t] = action = pick(rows)
        state, chances[:, t] = pick(moves[state, action]), rows[np.arange(count), action]
        observations[:, t] = pick(sights[action, state])
    return actions, observations, chances


def error(psr, tables=TWO):
    """The total variation from the truth over four steps, averaged over the actions."""
    chances = np.exp(filter_psr(psr, *WORDS).log_likelihood)
    np.testing.assert_allclose(chances.reshape(16, 16).sum(1), 1, atol=1e-5)
    return abs(chances - forward(*tables, *WORDS).sum(1)).sum() / 32


def test_learning_is_consistent_under_a_reactive_policy():
    actions, observations, _ = draw(TWO, 40_000, 16, lambda seen: 0.2 + 0.6 * seen[:, -1])
    few, many = (learn_psr(actions[:n], observations[:n]) for n in (600, None))
    assert few.rank == many.rank == 2
    assert error(many) < min(0.008, error(few) / 3)


def test_propensities_correct_a_policy_with_a_longer_memory():
    moves = np.array([[[0.95, 0.05]] * 2, [[0.05, 0.95]] * 2])
    sticky = moves, np.array([[[0.8, 0.2], [0.2, 0.8]]] * 2), TWO[2]
    *data, chances = draw(sticky, 40_000, 16, lambda seen: 0.15 + 0.7 * seen[:, -2:][:, 0])
    options = {"rank": 2, "history_length": 1, "test_length": 1}
    assert error(learn_psr(*data, **options), sticky) > 0.02
    assert error(learn_psr(*data, propensities=chances, **options), sticky) < 0.01
    assert error(learn_psr(*data, rank=2, history_length=2), sticky) < 0.01


def test_tests_grow_until_they_reach_the_rank():
    cycle = (np.arange(4000) % 4 == 3).astype(int)
    psr = learn_psr(0 * cycle, cycle)
    assert psr.rank == 4
    assert filter_psr(psr, 0 * cycle, cycle).log_likelihood > -0.02 * len(cycle)


def test_padding_is_ignored_and_scant_data_give_probabilities():
    actions, observations, _ = draw(TWO, 6, 8)
    padded = (np.pad(x, [(0, 0), (0, 3)], constant_values=-1) for x in (actions, observations))
    psr = learn_psr(actions, observations, rank=2)
    np.testing.assert_array_equal(learn_psr(*padded, lengths=8, rank=2).operators, psr.operators)
    assert error(psr) < 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_actions": 3}, "action 2 is never taken"),
        ({"num_observations": 1}, r"observations\[1\] is 1, but must be 0 to 0"),
        ({"lengths": 5}, "lengths is 5"),
        ({"test_length": 4}, "at least 5 steps"),
        ({"history_length": 10**9}, "the limit"),
        ({"propensities": [1, 0, 1, 1]}, r"propensities\[1\] is 0"),
        ({"rank": 0}, "rank must be"),
        ({"rank": 9}, "give at most"),
    ],
)
def test_bad_data_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        learn_psr([0, 1, 0, 1], [0, 1, 1, 0], **options)


def test_host_functions_say_so():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(to_psr)(pomdp(*TWO))
    with pytest.raises(TypeError, match="on the host"):
        jax.jit(learn_psr)(*WORDS)
