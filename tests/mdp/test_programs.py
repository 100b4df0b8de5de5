"""`linear_program` and `constrained`, against exact values and HiGHS."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

import jaxrl_tab as tab
from tests.support import FAMILIES, assert_certified, batch_of, plain_arrays, random_model, unbatch

STATES, ACTIONS, BATCH = 7, 3, 36


def models(rng, discounts, dtype):
    """With masks, terminal values and NaN in ignored rows, each starting from state 0 alone."""
    start = np.eye(STATES)[0]
    drawn = [
        random_model(rng, FAMILIES[i % len(FAMILIES)], STATES, ACTIONS, rng.choice(discounts))
        for i in range(BATCH)
    ]
    with jax.enable_x64():
        return batch_of([dataclasses.replace(mdp, initial=start) for mdp in drawn], dtype)


def visits(mdp, weights, factor=1):
    """The occupancy of a stochastic policy, terminal states included."""
    transitions, _, discount = plain_arrays(mdp)
    chain = np.einsum("sa,sat->st", discount * factor * weights, transitions.astype(float))
    return np.linalg.solve(np.eye(STATES) - chain.T, mdp.initial)[:, None] * weights


def test_linear_program_is_certified_in_every_state_and_its_flows_balance():
    mdps = models(np.random.default_rng(0), [0, 0.5, 0.9, 0.99], np.float32)
    solution = tab.mdp.linear_program(mdps, max_steps=1000)
    largest = assert_certified(mdps, solution)
    assert (solution.error_bound <= 1e-4 * largest + 1e-30).all()
    np.testing.assert_array_equal(solution.path, tab.Path.SIMPLEX)
    for mdp, policy, flows in zip(unbatch(mdps), solution.policy, solution.occupancy, strict=True):
        exact = visits(mdp, np.eye(ACTIONS)[policy]) * ~mdp.terminal[:, None]
        np.testing.assert_allclose(flows, exact, atol=2e-4 * exact.max())

    with pytest.warns(tab.ConvergenceWarning, match="MAX_STEPS"):
        cut = tab.mdp.linear_program(mdps, max_steps=1)
    assert_certified(mdps, cut)
    assert cut.steps.max() == 1 < solution.steps.max()


def highs(mdp, costs, limits):
    transitions, rewards, discount = plain_arrays(mdp)
    onward = discount * mdp.continuation[..., None] * transitions.astype(float)
    balances = (np.eye(STATES)[:, None] - onward).reshape(-1, STATES).T
    charged = np.where(mdp.terminal[:, None, None], 0, costs).reshape(-1, len(limits)).T
    legal, kept = np.isfinite(rewards).ravel(), np.isfinite(limits)
    gains = rewards.astype(float).ravel()[legal]
    return linprog(-gains, charged[kept][:, legal], limits[kept], balances[:, legal], mdp.initial)


def constrained_problems(seed):
    """Some are undiscounted, and end only through their continuations."""
    rng = np.random.default_rng(seed)
    mdps = models(rng, [0.8, 0.95, 1], np.float64)
    mdps = dataclasses.replace(mdps, continuation=rng.uniform(0.8, 0.99, mdps.rewards.shape))
    costs = np.where(mdps.legal[..., None], rng.random((BATCH, STATES, ACTIONS, 2)), np.nan)
    return mdps, costs, rng.choice([1, 2, 3, 4, np.inf], (BATCH, 2))


@jax.jit
def solve_with_slopes(mdps, costs, limits, t):
    """The solution, and a loss with its slope along a line on which every floating array moves."""

    def moved(x, t):
        pattern = np.sin(np.arange(x.size)).reshape(x.shape)
        return x + t * pattern * jnp.where(jnp.isfinite(x), x, 0)

    def loss(t):
        model = dataclasses.replace(
            mdps,
            transitions=moved(mdps.transitions, t),
            rewards=moved(mdps.rewards, t),
            discount=mdps.discount * (1 - t),
        )
        best = tab.mdp.constrained(model, moved(costs, t), moved(limits, t))
        total = best.start_value + best.multipliers.sum(1) + best.occupancy[..., 0].sum(1)
        return jnp.where(best.converged, total + best.policy[:, 0, 0], 0).sum(), best

    (value, best), slope = jax.value_and_grad(loss, has_aux=True)(t)
    return best, value, slope


def test_constrained_matches_highs_and_its_policy_earns_the_answer(x64):
    mdps, costs, limits = constrained_problems(1)
    results = jax.tree.map(np.asarray, solve_with_slopes(mdps, costs, limits, 0.0)[0])
    for i, mdp in enumerate(unbatch(mdps)):
        best, exact = jax.tree.map(lambda x, i=i: x[i], results), highs(mdp, costs[i], limits[i])
        assert best.status == {0: tab.Status.CONVERGED, 2: tab.Status.INFEASIBLE}[exact.status]
        if exact.status == 2:
            assert np.isnan(best.policy).all()
            continue
        assert best.start_value == pytest.approx(-exact.fun, abs=1e-6)
        kept = np.isfinite(limits[i])
        np.testing.assert_allclose(best.multipliers[kept], -exact.ineqlin.marginals, atol=1e-6)
        np.testing.assert_allclose(best.policy.sum(1), 1)
        assert (best.policy[~mdp.legal] == 0).all()
        flows = visits(mdp, best.policy, mdp.continuation) * ~mdp.terminal[:, None]
        np.testing.assert_allclose(best.occupancy, flows, atol=1e-9)
        spent = np.einsum("sa,sac->c", flows, np.nan_to_num(costs[i]))
        np.testing.assert_allclose(best.costs, spent, atol=1e-9)
        assert (spent <= limits[i] + 1e-9).all()
    assert (results.status == tab.Status.INFEASIBLE).sum() >= 3
    assert (results.multipliers > 0).sum() >= 5


def test_constrained_derivatives_survive_bad_neighbours(x64):
    mdps, costs, limits = constrained_problems(2)
    mdps = dataclasses.replace(
        mdps, rewards=mdps.rewards + np.random.default_rng(3).random(mdps.rewards.shape)
    )
    costs[0], limits[1] = np.nan, np.nan
    step = 1e-7
    before, here, after = (
        solve_with_slopes(mdps, costs, limits, t * step) for t in (0.0, 1.0, 2.0)
    )
    np.testing.assert_array_equal(here[0].status[:2], tab.Status.INVALID)
    np.testing.assert_allclose(here[2], (after[1] - before[1]) / (2 * step), rtol=1e-5)


def test_constrained_at_discount_one_counts_only_flows_that_a_policy_makes(x64):
    # From 0, action 0 ends in 2. Action 1 goes to 1, where action 0 loops for a reward and a cost.
    successors = np.full((BATCH, STATES, ACTIONS), 2)
    successors[:, :2, :2] = [[2, 1], [1, 2]]
    rewards, costs = np.zeros(successors.shape), np.zeros((*successors.shape, 2))
    rewards[:, 0, :2], rewards[:, 1, 0], costs[:, 1, 0, 0] = [1, 2], 1, 1
    legal, limits = np.ones(successors.shape, bool), np.full((BATCH, 2), 3.0)
    legal[1, 0, 1] = False  # The loop is out of reach.
    rewards[2, 0, 1] = -5  # The best flow loops without entering.
    limits[3] = np.inf
    mdps = dataclasses.replace(
        constrained_problems(0)[0],
        transitions=np.eye(STATES)[successors],
        rewards=rewards,
        discount=np.ones(BATCH),
        continuation=np.ones(rewards.shape),
        legal=legal,
        terminal=np.tile(np.arange(STATES) == 2, (BATCH, 1)),
        terminal_values=np.full((BATCH, STATES), 10.0),
    )
    best = solve_with_slopes(mdps, costs, limits, 0.0)[0]
    np.testing.assert_allclose(best.start_value[:2], [15, 11])
    np.testing.assert_allclose(best.policy[0, 1, 0], 3 / 4)
    np.testing.assert_array_equal(best.status[2:4], tab.Status.UNBOUNDED)


@pytest.mark.parametrize(
    "function",
    [tab.mdp.linear_program, tab.mdp.whittle_indices, lambda mdp: tab.mdp.constrained(mdp, [], [])],
)
def test_a_huge_model_is_refused_by_its_shape(function):
    shape = (6000, 2, 1)
    huge = tab.SparseMDP(np.zeros(shape, int), np.ones(shape), np.zeros(shape[:2]), 0.9)
    with pytest.raises(ValueError, match="6000 states and 2 actions are too many"):
        function(huge)
