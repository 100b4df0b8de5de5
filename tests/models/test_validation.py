import dataclasses

import jax
import numpy as np
import pytest

import jaxrl_tab as tab

MDP = tab.MDP(
    np.full((3, 2, 3), 1 / 3),
    np.ones((3, 2)),
    np.array(0.9),
    legal=np.array([[True, False], [True, True], [True, True]]),
    terminal=np.array([False, False, True]),
    terminal_values=np.zeros(3),
    initial=np.array([1.0, 0, 0]),
    transition_rewards=np.zeros((3, 2, 3)),
)
jitted_solve = jax.jit(tab.solve)


def changed(field, index, value):
    array = np.array(getattr(MDP, field))
    array[index] = value
    return dataclasses.replace(MDP, **{field: array})


@pytest.mark.parametrize(
    ("field", "index", "value", "message"),
    [
        ("transitions", (1, 0), [1.5, -0.5, 0], r"state 1, action 0 include the probability -0\.5"),
        ("transitions", (1, 0), [1, -1e-20, 0], "state 1, action 0 include the probability -1e-20"),
        ("transitions", (1, 1), 0, "state 1, action 1 sum to 0"),
        ("transitions", (1, 1), 0.333, r"state 1, action 1 sum to 0\.999,"),
        ("transitions", (0, 0, 1), np.nan, "state 0, action 0 sum to nan"),
        ("transitions", (0, 0, 1), np.inf, "state 0, action 0 sum to inf"),
        ("rewards", (1, 1), np.nan, "reward of state 1, action 1 is nan"),
        ("rewards", (1, 1), np.inf, "reward of state 1, action 1 is inf"),
        ("rewards", 1, -np.inf, "state 1 has no legal action"),
        ("transition_rewards", (1, 0, 2), np.nan, "reward of state 1, action 0 is nan"),
        ("discount", (), -0.1, r"discount is -0\.1"),
        ("discount", (), np.nan, "discount is nan"),
        ("discount", (), 1 + 2**-23, r"discount is 1\.0000001"),
        ("terminal_values", 2, np.inf, "terminal value of state 2 is inf"),
        ("initial", 1, 0.5, r"initial distribution sums to 1\.5"),
        ("initial", slice(2), [2, -1], "initial probability of state 1 is -1"),
    ],
)
def test_a_bad_value_raises_eagerly_and_is_a_status_under_jit(field, index, value, message):
    mdp = changed(field, index, value)
    with pytest.raises(tab.InvalidModelError, match=message):
        tab.solve(mdp)
    with pytest.raises(tab.InvalidModelError, match=message):
        tab.mdp.bellman(mdp, np.zeros(3))
    solution = jitted_solve(mdp)
    assert solution.status == tab.Status.INVALID
    assert np.isnan(solution.values).all()
    assert np.isnan(solution.start_value)
    assert (solution.policy == -1).all()


@pytest.mark.parametrize(
    ("field", "index"),
    [
        ("transitions", (0, 1)),
        ("transitions", 2),
        ("rewards", (0, 1)),
        ("rewards", 2),
        ("transition_rewards", 2),
        ("terminal_values", 0),
    ],
)
def test_entries_that_cannot_matter_may_hold_anything(field, index):
    np.testing.assert_array_equal(
        tab.solve(changed(field, index, np.nan)).values, tab.solve(MDP).values
    )


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0, 2, 0], "takes action 2 in state 1, outside 0 to 1"),
        ([0, -1, 0], "takes action -1 in state 1"),
        ([1, 0, 0], "illegal action at state 0, action 1"),
        ([[0.5, 0.5], [1, 0], [1, 0]], "illegal action at state 0, action 1"),
        ([[1, 0], [0.5, 0.4], [1, 0]], r"in state 1 sum to 0\.9"),
        ([[1, 0], [1.5, -0.5], [1, 0]], r"state 1, action 1 the probability -0\.5"),
        ([0.0, 1.0, 0.0], r"policy must have shape \[\.\.\., S=3, A=2\]"),
        ([True, False, True], "integer actions or probabilities, not bool"),
    ],
)
def test_bad_policies(policy, message):
    with pytest.raises(tab.InvalidModelError, match=message):
        tab.evaluate(MDP, policy)


def test_a_policy_is_ignored_in_terminal_states():
    expected = tab.evaluate(MDP, [0, 1, 0]).values
    np.testing.assert_array_equal(tab.evaluate(MDP, [0, 1, -1]).values, expected)
    np.testing.assert_allclose(
        tab.evaluate(MDP, [[1, 0], [0, 1], [np.nan, 0]]).values, expected, rtol=1e-6
    )


def test_the_error_names_the_problem_in_a_batch_and_under_grad():
    rewards = np.ones((2, 4, 3, 2))
    rewards[1, 2:, 1, 0] = np.nan
    with pytest.raises(
        tab.InvalidModelError, match=r"problem \[1, 2\] \(the first of 2\): the reward of state 1"
    ):
        jax.grad(lambda r: tab.solve(dataclasses.replace(MDP, rewards=r)).values.sum())(rewards)


def test_bad_arguments():
    with pytest.raises(tab.InvalidModelError, match="tol is -1"):
        tab.solve(MDP, tol=-1.0)
    with pytest.raises(tab.InvalidModelError, match=r"init must have shape \[\.\.\., S=3\]"):
        tab.solve(MDP, init=np.zeros(4))
    with pytest.raises(TypeError, match="a POMDP or a stochastic game, not list"):
        tab.solve([MDP])
