import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_tab as tab
from tests import support

RNG = np.random.default_rng(0)
ROWS = support.random_transitions(RNG, "garnet", 4, 3)
REWARDS = RNG.normal(size=(4, 3))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"transitions": ROWS.swapaxes(0, 1)},
            r"transitions must have shape \[\.\.\., S, A, S\], not \[3, 4, 4\]",
        ),
        ({"rewards": REWARDS.T}, r"rewards must have shape \[\.\.\., S=4, A=3\], not \[3, 4\]"),
        ({"rewards": REWARDS[:, 0]}, "rewards must have shape"),
        ({"rewards": ROWS}, "rewards must have shape"),
        ({"transitions": ROWS[:, :0], "rewards": REWARDS[:, :0]}, "empty axis"),
        (
            {"rewards": np.stack([REWARDS] * 2), "discount": [0.1] * 3},
            r"rewards \[2\], discount \[3\]",
        ),
        ({"rewards": [[1, 2], [3]]}, "rewards is not a rectangular array"),
        ({"rewards": [[1, None]]}, "rewards must hold only numbers"),
        ({"rewards": np.ma.masked_less(REWARDS, 0)}, "masked array.*legal="),
        ({"transitions": {0: {}}}, "transitions must be an array, not dict"),
        ({"names": ["a", "b"]}, "names must be a Names"),
        ({"terminal": [0, 1, 2, 3]}, "terminal must be a boolean mask"),
        ({"rewards": REWARDS * 1j}, "rewards must hold real numbers"),
        ({"discount": "0.9"}, "discount must be an array, not str"),
        ({"names": tab.Names(states="ab")}, "2 names for 4 states"),
    ],
)
def test_bad_shapes_and_types_are_refused(changes, message):
    with pytest.raises(tab.InvalidModelError, match=message):
        tab.solve(dataclasses.replace(tab.MDP(ROWS, REWARDS, 0.9), **changes))


def test_models_are_frozen_pytrees():
    mdp = tab.MDP(ROWS, REWARDS, 0.9, names=tab.Names(actions="abc"))
    with pytest.raises(dataclasses.FrozenInstanceError):
        mdp.discount = 0.5
    assert jax.tree.map(np.shape, mdp).transitions == (4, 3, 4)
    assert pickle.loads(pickle.dumps(mdp)).names == mdp.names
    assert [jax.tree_util.keystr(p) for p, _ in jax.tree.leaves_with_path(mdp)] == [
        ".transitions",
        ".rewards",
        ".discount",
    ]


def test_state_rewards_pay_in_terminal_states_too():
    step = np.eye(3)[[1, 2, 2]][:, None]
    mdp = tab.MDP.from_state_rewards(step, [1, 2, 8], 0.5, terminal=[False, False, True])
    np.testing.assert_allclose(tab.solve(mdp).values, [4, 6, 8], rtol=1e-4)


def test_transition_rewards_follow_replaced_transitions():
    paid = RNG.normal(size=ROWS.shape)
    other = support.random_transitions(RNG, "garnet", 4, 3)
    mdp = tab.MDP.from_transition_rewards(ROWS, np.where(other > 0, paid, np.nan), 0.9)
    expected = support.exact_values(tab.MDP(other, (other * paid).sum(-1), 0.9))
    np.testing.assert_allclose(
        tab.solve(dataclasses.replace(mdp, transitions=other)).values,
        expected.astype(float),
        atol=1e-3,
    )


def test_action_first_arrays():
    legal = REWARDS.min() < REWARDS
    mdp = tab.MDP.from_action_first(ROWS.swapaxes(0, 1), REWARDS.T, 0.9, legal=legal.T)
    for ours, expected in zip(jax.tree.leaves(mdp), (ROWS, REWARDS, 0.9, legal), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-6)
    with pytest.raises(
        tab.InvalidModelError, match=r"rewards must have shape \[\.\.\., A=3, S=4\]"
    ):
        tab.MDP.from_action_first(ROWS.swapaxes(0, 1), REWARDS, 0.9)


def test_successors_of_illegal_actions_may_be_placeholders():
    mdp = tab.MDP.from_successors(
        [[1, -1], [1, 0]], [[1, 9], [2, 0]], 0.5, legal=[[True, False], [True, True]]
    )
    np.testing.assert_allclose(tab.solve(mdp).values, [3, 4], rtol=1e-4)


@pytest.mark.parametrize(
    ("given", "used"),
    [(np.int32, np.float32), (jnp.bfloat16, np.float32), (np.float64, np.float32)],
)
def test_other_types_are_solved_in_float32(given, used):
    solution = tab.solve(tab.MDP(np.ones((1, 1, 1), given), np.ones((1, 1), given), 0.5))
    assert solution.values.dtype == used
    np.testing.assert_allclose(solution.values, 2, rtol=1e-6)


def test_a_model_keeps_its_own_copy_of_numpy_arrays():
    rewards = REWARDS.astype(np.float32)
    mdp = tab.MDP(ROWS, rewards, 0.9)
    rewards[:] = 0
    np.testing.assert_allclose(mdp.rewards, REWARDS, rtol=1e-6)


def test_large_integers_do_not_wrap():
    solution = tab.solve(
        tab.MDP([[[1]]], np.array([[3_000_000_000]]), 0.5), max_steps=np.int64(2**32)
    )
    np.testing.assert_allclose(solution.values, 6e9, rtol=1e-6)
