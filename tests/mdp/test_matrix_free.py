"""Sparse and operator models in the discounted solvers."""

import dataclasses
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_tab as tab
from jaxrl_tab._core import krylov
from jaxrl_tab._core.roundings import count_roundings
from tests.support import (
    FAMILIES,
    KINDS,
    assert_certified,
    batch_of,
    exact_values,
    random_model,
    random_policies,
    random_transitions,
)

pytestmark = pytest.mark.filterwarnings("ignore:STALLED")


def models(dtype, discounts, states=24, seed=0):
    rng = np.random.default_rng(seed)
    cases = [(family, discount) for discount in discounts for family in FAMILIES]
    return batch_of([random_model(rng, x, states, 3, discount) for x, discount in cases], dtype)


@pytest.mark.parametrize("kind", ["sparse", "operator"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_solve(kind, dtype, x64):
    mdps = models(dtype, (0, 0.9, 0.99, 0.9999))
    solution = tab.solve(KINDS[kind](mdps))
    assert_certified(mdps, solution)
    assert (solution.status <= tab.Status.STALLED).all()
    assert (solution.status != tab.Status.MAX_STEPS).all()
    assert solution.converged[(mdps.discount < 0.999) | (dtype == np.float64)].all()


@pytest.mark.parametrize(
    "method", ["value_iteration", "modified_policy_iteration", "policy_iteration"]
)
def test_named_methods(method):
    mdps = models(np.float32, (0.95,), states=9)
    solution = getattr(tab.mdp, method)(KINDS["sparse"](mdps))
    assert solution.converged.all()
    assert_certified(mdps, solution)


@pytest.mark.parametrize("kind", ["sparse", "operator"])
def test_evaluation_and_its_gradient(kind):
    mdps = models(np.float32, (0.99,), states=9)
    policies = random_policies(np.random.default_rng(1), mdps)

    def total(rewards):
        result = tab.evaluate(KINDS[kind](dataclasses.replace(mdps, rewards=rewards)), policies)
        return result.start_value.sum(), result

    visits, result = jax.grad(total, has_aux=True)(mdps.rewards)
    assert_certified(mdps, result, policies)
    np.testing.assert_allclose(visits, tab.mdp.occupancy(mdps, policies), rtol=1e-3, atol=1e-3)


def test_a_long_deterministic_ring(x64):
    states, discount = 5_000, 0.99999

    def step(state, action, _):
        return (state + action) % states, 1.0 * (state == 0) * action

    ring = tab.SparseMDP.from_function(step, [1.0], discount, states=states, actions=2)
    solution = tab.evaluate(ring, np.ones(states, int))
    exact = discount ** (-np.arange(states) % states) / (1 - discount**states)
    assert np.abs(solution.values - exact).max() <= solution.error_bound < 1e-8


@pytest.mark.parametrize("options", [{}, {"temperature": 1.0}, {"horizon": 3}], ids=str)
def test_nothing_is_as_large_as_states_squared(options):
    states = 1009
    mdp = tab.problems.sparse_garnet(jax.random.key(0), states=states, actions=2, discount=0.9)

    def start_value(mdp):
        return tab.solve(mdp, **options).start_value

    program = jax.jit(jax.value_and_grad(start_value, allow_int=True)).lower(mdp).as_text()
    shapes = set(re.findall(r"tensor<((?:\d+x)+)", program))
    assert max(math.prod(map(int, x.split("x")[:-1])) for x in shapes) <= 12 * states


@pytest.mark.exhaustive
def test_savings_against_its_table():
    def model(interest):
        sizes = {"wealth_levels": 9, "income_levels": 4}
        return tab.problems.savings(
            discount=0.95, interest=interest, persistence=[0.5, 0.9], **sizes
        )

    def total(interest):
        solution = tab.solve(model(interest))
        return solution.start_value[1], solution

    def exact(interest):
        dense = model(interest).to_dense()
        return exact_values(tab.MDP(dense.transitions[1], dense.rewards[1], 0.95))

    slope, solution = jax.grad(total, has_aux=True)(0.01)
    assert np.abs(solution.values[1] - exact(0.01)).max() <= solution.error_bound[1]
    assert slope == pytest.approx((exact(0.011) - exact(0.009)).mean() / 0.002, rel=1e-2)


@pytest.mark.parametrize("transposed", [False, True])
def test_krylov_steps_on_chains_that_circle_drift_and_diffuse(transposed, x64):
    rng, states = np.random.default_rng(0), 50
    chains = [random_transitions(rng, x, states, 1)[:, 0] for x in FAMILIES] + [np.eye(states, k=1)]
    chains = 0.999 * np.array([x.T if transposed else x for x in chains])
    vector = np.eye(states)[0 if transposed else -1]
    found = jax.vmap(lambda chain: krylov.solve(lambda x: chain @ x, vector, 1e-11))(chains)
    exact = np.linalg.solve(np.eye(states) - chains, vector[None, :, None])[..., 0]
    np.testing.assert_allclose(found, exact, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "least", "most"),
    [
        (lambda x: jnp.roll(x, 1), 0, 0),
        (lambda x: jnp.ones((10, 10)) @ x.reshape(10, 100), 10, 11),
        (lambda x: (0.5 * x.reshape(250, 4)).sum(1), 4, 6),
        (lambda x: jnp.convolve(x, jnp.ones(7), "same"), 7, 8),
        (lambda x: jnp.cumsum(x), 999, 1000),
        (lambda x: jnp.zeros(3).at[jnp.arange(1000) % 3].add(x), 333, 1000),
        (lambda x: jax.lax.fori_loop(0, 50, lambda _, y: 0.5 * y, x), 50, 100),
    ],
)
def test_roundings_in_an_operator_are_counted(function, least, most):
    assert least <= count_roundings(function, jnp.zeros(1000)) <= most
