"""Inverse learning, against NumPy's soft value iteration and SciPy's optimisers."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp, xlogy

import jaxrl_tab as tab
from jaxrl_tab.learn import inverse

# The shapes are those of the docs, so that the programs are compiled once.
FIELD = tab.problems.grid_world(["....", "S..G", "...."], discount=0.95, slip=0.1)
FOREST = tab.problems.forest(discount=0.9)
LIVE = np.asarray(FIELD.live())
MOVES = 0.95 * np.asarray(FIELD.transitions, float) * LIVE[..., None]
FEATURES = np.random.default_rng(0).uniform(-1, 0, (12, 4, 2))
TASTES = np.array([[4.0, 1.0], [-1.0, 6.0]])


def log_policy(rewards):
    values = np.zeros(12)
    for _ in range(400):
        q_values = rewards + MOVES @ values
        values = LIVE[:, 0] * np.logaddexp.reduce(q_values, 1)
    return q_values - logsumexp(q_values, 1, keepdims=True)


def occupancy(policy, steps=600):
    here, total = np.asarray(FIELD.initial, float), 0
    for _ in range(steps):
        flow = here[:, None] * policy * LIVE
        here, total = np.einsum("sa,sat->t", flow, MOVES), total + flow
    return total


POLICIES = np.exp([log_policy(FEATURES @ x) for x in TASTES])


@pytest.fixture(scope="module")
def episodes():
    keys = jax.random.split(jax.random.key(0), (2, 500))
    return tab.mdp.simulate(keys, FIELD, POLICIES[:, None], steps=6)


def counted(episodes, discount):
    total, (states, actions) = (
        np.zeros((2, 12, 4)),
        map(np.asarray, (episodes.states, episodes.actions)),
    )
    for who, episode, time in np.argwhere(actions >= 0):
        total[who, states[who, episode, time], actions[who, episode, time]] += discount**time
    return total


@pytest.mark.parametrize(
    ("estimator", "discount"),
    [(inverse.maximum_likelihood, 1), (inverse.maximum_causal_entropy, 0.95)],
)
def test_the_fit_of_ended_and_truncated_episodes_is_scipys(episodes, estimator, discount):
    assert 0.1 < (episodes.lengths < 6).mean() < 0.9
    fit = estimator(FIELD, episodes, FEATURES)
    for who, counts in enumerate(counted(episodes, discount)):
        share = counts / counts.sum()
        best = minimize(lambda x, w=share: -(w * log_policy(FEATURES @ x)).sum(), TASTES[who])
        np.testing.assert_allclose(fit.parameters[who], best.x, atol=0.02)
        np.testing.assert_allclose(fit.loss[who], best.fun, atol=1e-4)
    truth = inverse.with_rewards(FIELD, np.einsum("sad,nd->nsa", FEATURES, TASTES))
    recovered = tab.solve(inverse.with_rewards(FIELD, fit.rewards)).policy
    assert (inverse.regret(truth, recovered) < 0.02).all()
    assert (inverse.regret(truth, recovered[::-1]) > 1).all()


def test_causal_entropy_matches_feature_counts_and_no_policy_that_does_is_more_random():
    policies = np.random.default_rng(1).dirichlet(np.ones(4), (2, 12))
    flows = np.array([occupancy(x) for x in policies])
    fit = inverse.maximum_causal_entropy(FIELD, flows, FEATURES)
    for flow, policy, found in zip(flows, policies, np.asarray(fit.policy), strict=True):
        own = occupancy(found)
        np.testing.assert_allclose(np.tensordot(own, FEATURES), np.tensordot(flow, FEATURES), 1e-3)
        assert -xlogy(own, found).sum() > -xlogy(flow, policy).sum()


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_truncation_and_the_scale_of_a_feature_bias_nothing(scale):
    flows, units = np.array([occupancy(x, steps=3) for x in POLICIES]), np.array([scale, 1])
    fit = inverse.maximum_causal_entropy(FIELD, flows, FEATURES * units)
    np.testing.assert_allclose(np.asarray(fit.parameters) * units, TASTES, atol=0.02)


def test_what_the_model_pays_is_ignored_and_temperature_sets_the_units():
    flows = np.array([occupancy(x) for x in POLICIES])
    rich = dataclasses.replace(FIELD, rewards=FIELD.rewards + 7, terminal_values=jnp.arange(12.0))
    fit = inverse.maximum_likelihood(rich, flows, FEATURES, temperature=3.0)
    np.testing.assert_allclose(fit.parameters, 3 * TASTES, atol=0.05)


def test_a_demonstrator_who_never_errs_is_recovered_and_a_penalty_bounds_the_rewards():
    truth = inverse.with_rewards(FIELD, np.einsum("sad,nd->nsa", FEATURES, TASTES))
    counts = np.eye(4)[np.asarray(tab.solve(truth).policy)]
    fit = inverse.maximum_likelihood(FIELD, counts, FEATURES)
    recovered = tab.solve(inverse.with_rewards(FIELD, fit.rewards)).policy
    assert (inverse.regret(truth, recovered) < 1e-3).all()

    def loss(weights):
        rewards = FEATURES @ weights * LIVE
        return -(counts[0] * LIVE * log_policy(rewards)).sum() + 0.1 * (rewards**2).sum() / 2

    fit = inverse.maximum_likelihood(FIELD, counts, FEATURES, penalty=0.1)
    np.testing.assert_allclose(fit.parameters[0], minimize(loss, TASTES[0]).x, atol=0.01)


def test_regret_is_the_gap_in_the_start_value():
    waiting = np.mean([26.244, 29.484, 33.484])
    np.testing.assert_allclose(inverse.regret(FOREST, [1, 1, 1]), waiting - 1, rtol=1e-4)


def test_running_out_of_steps_warns():
    with pytest.warns(tab.ConvergenceWarning, match="raise max_steps"):
        fit = inverse.maximum_likelihood(FIELD, POLICIES, FEATURES, max_steps=1)
    assert fit.steps.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: inverse.counts(FOREST, [0, 1, 3, 0], [0, 1, 0, -1], discounted=True),
            "step 2 is 3",
        ),
        (lambda: inverse.counts(FOREST, [0, 1, 0, 0], [0, 2, 0, -1], discounted=True), "action 2"),
        (lambda: inverse.counts(FOREST, [0.0], [0]), "must be integers"),
        (lambda: inverse.maximum_likelihood(FIELD, 0 * POLICIES, FEATURES), "have no step"),
        (lambda: inverse.maximum_likelihood(FIELD, -POLICIES, FEATURES), "at least 0"),
        (lambda: inverse.maximum_likelihood(FIELD, POLICIES, FEATURES[:5]), "features must have"),
        (lambda: inverse.maximum_likelihood(FIELD, POLICIES, jnp.sin), "init="),
        (lambda: inverse.maximum_likelihood(FIELD, POLICIES, jnp.sin, init=1), r"shape \[12, 4\]"),
        (lambda: inverse.maximum_likelihood(FIELD, POLICIES, optimizer=optax.adam), "by optax"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.exhaustive
@pytest.mark.parametrize("optimizer", [None, optax.adam(0.1), optax.lbfgs()])
def test_a_function_of_a_pytree_that_reads_traced_arrays(optimizer):
    @jax.jit
    def fitted(features):
        def rewards(x):
            return jnp.exp(x["log"]) * features[..., 0] + x["plain"] * features[..., 1]

        first = {"log": 0, "plain": 0.0}
        return inverse.maximum_likelihood(
            FIELD, POLICIES[0], rewards, init=first, optimizer=optimizer
        )

    fit = fitted(FEATURES)
    assert fit.converged
    np.testing.assert_allclose(fit.rewards, FEATURES @ TASTES[0] * LIVE, atol=0.1)


@pytest.mark.exhaustive
def test_the_loss_has_the_slope_of_the_minimum_and_a_bad_demonstrator_spoils_nothing(x64):
    sparse = tab.SparseMDP.from_dense(
        jax.tree.map(lambda x: x if jnp.result_type(x) == np.bool_ else np.asarray(x, float), FIELD)
    )
    counts = np.stack([POLICIES[0] ** 2, np.full((12, 4), np.nan)])

    @jax.jit
    @jax.value_and_grad
    def loss(bend):
        features = FEATURES + bend * FEATURES**2
        return inverse.maximum_likelihood(sparse, counts, features).loss[0]

    slope = (loss(1e-3)[0] - loss(-1e-3)[0]) / 2e-3
    np.testing.assert_allclose(loss(0.0)[1], slope, rtol=1e-3)


@pytest.mark.exhaustive
def test_discount_one():
    field = dataclasses.replace(FIELD, discount=1.0)
    truth = inverse.with_rewards(field, (FEATURES - 1) @ TASTES[0])
    policy = tab.solve(truth, temperature=1.0).policy
    with pytest.warns(tab.ConvergenceWarning, match="infinite values"):
        inverse.maximum_likelihood(field, policy, FEATURES - 1, init=[0.0, 0.0])
    fit = inverse.maximum_likelihood(field, policy, FEATURES - 1, init=[1.0, 1.0])
    np.testing.assert_allclose(fit.parameters, TASTES[0], atol=0.02)
