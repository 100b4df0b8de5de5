import types

import gymnasium
import numpy as np
import pytest

import jaxrl_tab as tab
from tests import support


@pytest.mark.parametrize(
    ("name", "value", "states"),
    [
        ("FrozenLake-v1", 0.542026, 16),
        ("FrozenLake8x8-v1", 0.414640, 64),
        ("CliffWalking-v1", -12.247898, 48),
        ("Taxi-v4", 6.327464, 501),
    ],
)
def test_start_values(name, value, states, x64):
    mdp = tab.from_gymnasium(gymnasium.make(name), discount=0.99)
    assert mdp.num_states == states
    assert tab.solve(mdp).start_value == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [("CliffWalking-v1", {"is_slippery": True}), ("Taxi-v4", {"is_rainy": True})],
)
def test_values_satisfy_the_tables_own_equation(name, options, x64):
    env = gymnasium.make(name, **options)
    mdp = tab.from_gymnasium(env, discount=0.9)
    values = np.asarray(tab.mdp.policy_iteration(mdp).values)
    for state in np.flatnonzero(~np.asarray(mdp.terminal)):
        rows = env.unwrapped.P[state].values()
        best = max(
            sum(p * (r + 0.9 * values[t] * (not ends)) for p, t, r, ends in row) for row in rows
        )
        assert values[state] == pytest.approx(best, abs=1e-6)


def custom(table, **attributes):
    space = gymnasium.spaces.Discrete
    core = types.SimpleNamespace(
        P=table, observation_space=space(len(table)), action_space=space(1), **attributes
    )
    return types.SimpleNamespace(unwrapped=core)


def test_a_state_entered_both_ways_is_not_terminal():
    env = custom({0: {0: [(0.5, 0, 1.0, False), (0.5, 0, 3.0, True)]}})
    mdp = tab.from_gymnasium(env, discount=0.5, initial=[1])
    np.testing.assert_allclose(support.exact_values(mdp), [2 / 0.75, 0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gymnasium.make("CartPole-v1"), "CartPoleEnv has no transition table"),
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle"),
        (lambda: custom({0: {0: [(1, 0, 0, False)]}}), "pass initial="),
        (
            lambda: custom({0: {0: [(1, 1, 0, False)]}}, initial_state_distrib=[1]),
            "successor of state 0, action 0 is 1",
        ),
        (lambda: custom({0: {}}, initial_state_distrib=[1]), "no entry for state 0, action 0"),
    ],
)
def test_tables_that_cannot_be_read(make, message):
    with pytest.raises(tab.InvalidModelError, match=message):
        tab.from_gymnasium(make(), discount=0.9)
