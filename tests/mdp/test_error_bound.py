"""The bound against exact values, across families, scales and discounts, on every path."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest

import jaxrl_tab as tab
from tests import support

pytestmark = pytest.mark.usefixtures("discounted_only")

DISCOUNTS = (0, 0.5, 0.9, 0.99, 0.999, 0.9999)
SCALES = (1e-6, 1, 1e6)


def campaign(states, actions, dtype, discounts=DISCOUNTS):
    rng = np.random.default_rng(states)
    cases = itertools.product(support.FAMILIES, discounts, SCALES)
    return support.batch_of(
        [support.random_model(rng, f, states, actions, g, s) for f, g, s in cases], dtype
    )


def assert_good(mdps, result, policies=None):
    result = jax.device_get(result)
    largest = support.assert_certified(mdps, result, policies)
    single = mdps.rewards.dtype == np.float32
    assert np.isin(result.status, [tab.Status.CONVERGED, tab.Status.STALLED]).all()
    easy = mdps.discount <= (0.99 if single else 1)
    assert result.converged[easy].all()
    rewards = np.abs(mdps.rewards).max((1, 2))
    assert (result.error_bound <= 1e-3 * np.maximum(largest, rewards))[result.converged].all()
    if policies is None:
        tight = result.error_bound <= (1e-4 if single else 1e-9) * largest
        assert tight[mdps.discount <= 0.9 if single else easy].all()


@pytest.mark.parametrize(
    ("tuning", "states", "actions", "dtype"),
    [
        ("cpu", 1, 3, np.float32),
        ("cpu", 7, 40, np.float32),
        ("cpu", 12, 3, np.float64),
        ("cpu", 45, 3, np.float32),
        ("cpu", 45, 1, np.float64),
        ("accelerator", 45, 3, np.float32),
        ("accelerator", 20, 2, np.float64),
    ],
)
def test_solve(tuning, states, actions, dtype):
    mdps = campaign(states, actions, dtype)
    with jax.enable_x64(dtype == np.float64), support.tuned_for(tuning) as jit:
        assert_good(mdps, jit(tab.solve)(mdps))


@pytest.mark.parametrize(
    ("states", "deterministic"), [(6, False), (6, True), (45, False), (45, True)]
)
def test_evaluate(states, deterministic):
    mdps = campaign(states, 3, np.float32)
    policies = support.random_policies(np.random.default_rng(0), mdps)
    if deterministic:
        policies = policies.argmax(-1)
    assert_good(mdps, jax.jit(tab.evaluate)(mdps, policies), policies)


@pytest.mark.parametrize(
    "method", [tab.mdp.value_iteration, tab.mdp.modified_policy_iteration, tab.mdp.policy_iteration]
)
@pytest.mark.parametrize("states", [9, 36])
@pytest.mark.exhaustive
def test_named_methods(method, states):
    mdps = campaign(states, 3, np.float32, DISCOUNTS[:4])
    assert_good(mdps, jax.jit(method)(mdps))


@pytest.mark.parametrize("states", [8, 45])
def test_the_bound_holds_before_convergence(states):
    mdps = campaign(states, 3, np.float32)
    start = np.random.default_rng(0).normal(size=(len(mdps.rewards), states)) * 100
    solve = jax.jit(lambda mdps, steps: tab.solve(mdps, max_steps=steps, init=start))
    for steps in (0, 1):
        result = solve(mdps, steps)
        support.assert_certified(mdps, result)
        assert (result.status == tab.Status.MAX_STEPS).mean() > 0.5
        assert result.steps.max() == steps


def test_the_bound_counts_rewards_that_cancel_over_successors():
    mdps = campaign(6, 2, np.float32, DISCOUNTS[:4])
    rng = np.random.default_rng(0)
    paid = (
        rng.normal(size=mdps.transitions.shape)
        * 1e3
        * np.abs(mdps.rewards).max((1, 2))[:, None, None, None]
    )
    paid -= np.nan_to_num(mdps.transitions * paid).sum(-1, keepdims=True)
    mdps = dataclasses.replace(mdps, transition_rewards=paid.astype(np.float32))
    result = jax.jit(tab.solve)(mdps)
    support.assert_certified(mdps, result)
    assert result.converged.all()


@pytest.mark.parametrize("states", [9, 45])
def test_policy_iteration_is_stable_when_nearly_closed_classes_compete(states):
    rng = np.random.default_rng(0)
    count = len(support.FAMILIES) * len(DISCOUNTS) * len(SCALES)  # Reuses a compiled shape.
    mdps = support.batch_of(
        [support.random_model(rng, "leaky", states, 3, 0.9999) for _ in range(count)], np.float32
    )
    result = jax.jit(tab.solve)(mdps)
    assert_good(mdps, result)
    assert result.steps.max() < 50
