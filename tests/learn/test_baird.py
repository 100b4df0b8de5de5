"""Baird's counterexample: what diverges, how fast, and what does not."""

import jax
import numpy as np
import pytest

import jaxrl_tab as tab
from jaxrl_tab import learn
from jaxrl_tab.learn import approx, features

KEYS = jax.random.split(jax.random.key(0), 8)
WEIGHTS = np.array([1, 1, 1, 1, 1, 1, 10, 1.0])
BEHAVIOUR = np.tile([6 / 7, 1 / 7], (7, 1))
DISCOUNTS = np.array([0.99, 15 / 17 + 0.01, 15 / 17 - 0.01])
PHI = np.zeros((7, 8))
PHI[range(6), range(6)], PHI[:6, 7], PHI[6, 6:] = 2, 1, (1, 2)
exhaustive = pytest.mark.exhaustive


def predictor(kind, **options):
    setup = {"policy": BEHAVIOUR, "target": [1] * 7, "initial_weights": WEIGHTS}
    return kind(features.baird_states(), **setup, **options)


def controller(kind, **options):
    weights = np.concatenate([WEIGHTS, np.ones(7)])
    return kind(
        features.baird_state_actions(), policy=BEHAVIOUR, initial_weights=weights, **options
    )


def mean_step(discount, step_size):
    return np.eye(8) + step_size / 7 * PHI.T @ (discount * PHI[[6] * 7] - PHI)


def test_a_thousand_expected_sweeps(x64):
    agent = predictor(approx.TD, step_size=0.01)
    with pytest.warns(tab.ConvergenceWarning, match="DIVERGED"):
        fit = approx.expected_updates(agent, tab.problems.baird_star(), steps=1000)
    np.testing.assert_allclose(fit.weights, [114.433716] * 6 + [6.85003, 335.001209], atol=1e-6)


@pytest.mark.parametrize(
    "agent",
    [predictor(approx.TD, step_size=0.01), controller(approx.QLearning, step_size=0.07)],
)
def test_expected_updates_grow_at_the_eigenvalue(agent):
    """Q-learning takes the solid action a seventh of the time, so its step is seven times TD's."""
    with pytest.warns(tab.ConvergenceWarning, match="DIVERGED"):
        fit = approx.expected_updates(agent, tab.problems.baird_star(), steps=6000)
    rate = np.abs(np.linalg.eigvals(mean_step(0.99, 0.01))).max()
    growth = np.log(fit.history[-1] / fit.history[-1001]) / 1000
    np.testing.assert_allclose(growth, np.log(rate), rtol=1e-3)


def test_expected_td_diverges_only_above_fifteen_seventeenths():
    agent, star = predictor(approx.TD, step_size=0.01), tab.problems.baird_star(discount=DISCOUNTS)
    with pytest.warns(tab.ConvergenceWarning):
        fit = approx.expected_updates(agent, star, steps=60_000)
    assert fit.converged.tolist() == [False, False, True]
    assert fit.history[1, -1] > 1000
    assert fit.history[2, -1] < 0.1


@pytest.mark.parametrize(
    "agent", [predictor(approx.TD, step_size=0.01), controller(approx.QLearning, step_size=0.07)]
)
def test_sampled_divergence_is_reported_for_each_run(agent):
    star = tab.problems.baird_star(discount=np.array([[0.99], [0.5]]))
    with pytest.warns(tab.ConvergenceWarning, match="DIVERGED"):
        result = learn.train(KEYS, agent, star, steps=5000, record_every=5000, exact=False)
    assert result.diverged[0].all()
    assert not result.diverged[1].any()


@exhaustive
def test_the_mean_of_sampled_runs_follows_the_expected_updates():
    keys, agent = jax.random.split(KEYS[0], 500), predictor(approx.TD, step_size=0.001)
    with pytest.warns(tab.ConvergenceWarning, match="DIVERGED"):
        result = learn.train(keys, agent, tab.problems.baird_star(), steps=10_000)
    weights = result.state.agent.weights
    wanted = np.linalg.matrix_power(mean_step(0.99, 0.001), 10_000) @ WEIGHTS
    np.testing.assert_allclose(weights.mean(0), wanted, rtol=0.05, atol=0.5)


STABLE = [
    *(predictor(x) for x in (approx.TDC, approx.GTD, approx.GTD2, approx.ResidualGradient)),
    *(controller(x) for x in (approx.GreedyGQ, approx.ResidualQLearning)),
]


def with_cheap(*cheap):
    cases = [pytest.param(x, marks=() if type(x) in cheap else exhaustive) for x in STABLE]
    return pytest.mark.parametrize("agent", cases, ids=lambda x: type(x).__name__)


@with_cheap(approx.GTD2, approx.GreedyGQ)
def test_expected_gradient_methods_shrink(agent):
    fit = approx.expected_updates(agent, tab.problems.baird_star(), steps=6000)
    assert fit.history[-1] < 5  # It starts at 12.


@with_cheap(approx.TDC)
def test_sampled_gradient_methods_shrink(agent):
    star = tab.problems.baird_star()
    result = learn.train(KEYS, agent, star, steps=20_000, record_every=20_000, exact=False)
    assert np.abs(result.values).max() < 6
