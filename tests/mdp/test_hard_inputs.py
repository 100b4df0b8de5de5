"""Inputs that break other solvers, given to each of ours."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxrl_tab as tab
from tests import support

ROWS = support.random_transitions(np.random.default_rng(0), "garnet", 4, 3).astype(np.float32)
REWARDS = np.random.default_rng(1).normal(size=(4, 3)).astype(np.float32)


@pytest.fixture(
    params=[
        tab.solve,
        tab.mdp.value_iteration,
        tab.mdp.policy_iteration,
        tab.mdp.modified_policy_iteration,
    ],
    ids=lambda f: f.__name__,
)
def solve(request):
    return request.param


def test_all_rewards_zero(solve):
    solution = solve(tab.MDP(ROWS, 0 * REWARDS, 0.9))
    assert (solution.values == 0).all()
    assert solution.error_bound == 0
    assert solution.converged


def test_constant_rewards_have_a_zero_span(solve):
    solution = solve(tab.MDP(ROWS, np.ones_like(REWARDS), 0.9))
    np.testing.assert_allclose(solution.values, 10, rtol=1e-6)


def test_discount_zero(solve):
    solution = solve(tab.MDP(ROWS, REWARDS, 0.0))
    np.testing.assert_allclose(solution.values, REWARDS.max(1), atol=1e-6)
    np.testing.assert_array_equal(solution.policy, REWARDS.argmax(1))


def test_one_state_at_the_discount_as_stored(solve):
    solution = solve(tab.MDP(np.ones((1, 1, 1)), np.ones((1, 1)), 0.9999))
    exact = 1 / (1 - float(np.float32(0.9999)))
    assert round(exact, 2) == 9998.34
    assert abs(float(solution.values[0]) - exact) <= solution.error_bound < 0.1


def test_ties_in_a_symmetric_grid(solve):
    layout = ["....."] * 4 + ["....G"]
    grid = tab.problems.grid_world(layout, slip=0.2, step_reward=-1, exits={"G": 0}, discount=0.9)
    solution = solve(grid)
    assert abs(solution.values[0] + 6.366288) <= solution.error_bound + 1e-6
    assert solution.steps < 60


@pytest.mark.parametrize("penalty", [-np.inf, -1e9, np.finfo(np.float32).min])
def test_masking_by_reward_equals_masking_by_legal(solve, penalty):
    legal = REWARDS.max(1, keepdims=True) > REWARDS
    masked = solve(tab.MDP(ROWS, REWARDS, 0.9, legal=legal))
    penalised = solve(tab.MDP(ROWS, np.where(legal, REWARDS, penalty), 0.9))
    np.testing.assert_allclose(penalised.values, masked.values, rtol=1e-6)
    np.testing.assert_allclose(penalised.error_bound, masked.error_bound, rtol=0.05)
    assert legal[np.arange(4), penalised.policy].all()


def test_rows_rounded_through_float32_are_accepted_and_normalised(x64):
    mdp = tab.MDP(ROWS.astype(np.float64), REWARDS.astype(np.float64), 0.9999)
    solution = tab.solve(mdp)
    assert np.abs(solution.values - support.exact_values(mdp)).max() <= solution.error_bound < 1e-5


def test_a_row_summing_to_1_8_is_refused(solve):
    rows = ROWS.copy()
    rows[2, 1] *= 1.8
    with pytest.raises(tab.InvalidModelError, match=r"state 2, action 1 sum to 1\.8"):
        solve(tab.MDP(rows, REWARDS, 0.9))


def test_a_state_with_no_legal_action_is_refused(solve):
    legal = np.arange(12).reshape(4, 3) < 9
    with pytest.raises(tab.InvalidModelError, match=r"state 3 \('d'\) has no legal action"):
        solve(tab.MDP(ROWS, REWARDS, 0.9, legal=legal, names=tab.Names(states="abcd")))


def test_a_successor_equal_to_the_number_of_states_is_refused():
    successors = np.array([[1, 0], [0, 2]])
    with pytest.raises(tab.InvalidModelError, match="successor of state 1, action 1 is 2"):
        tab.MDP.from_successors(successors, np.ones((2, 2)), 0.9)
    traced = jax.jit(lambda x: tab.solve(tab.MDP.from_successors(x, np.ones((2, 2)), 0.9)))
    assert traced(successors).status == tab.Status.INVALID


def test_overflow_is_reported():
    with pytest.warns(tab.ConvergenceWarning, match="DIVERGED.*scale the rewards"):
        solution = tab.solve(tab.MDP(ROWS, np.full_like(REWARDS, 1e38), 0.9))
    assert solution.error_bound == np.inf


def test_a_discount_beyond_float32_stalls_with_a_sound_bound():
    mdp = tab.MDP(ROWS, REWARDS, 0.999999, terminal=np.arange(4) > 1)
    with pytest.warns(tab.ConvergenceWarning, match="STALLED.*float64"):
        solution = tab.solve(mdp)
    exact = support.exact_values(dataclasses.replace(mdp, discount=np.float32(0.999999)))
    assert np.abs(solution.values - exact).max() <= solution.error_bound
