"""Building and converting sparse and operator models."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jaxrl_tab as tab
from tests.support import random_transitions

TABLE = random_transitions(np.random.default_rng(0), "garnet", 6, 2).astype(np.float32)
REWARDS = np.arange(12.0).reshape(6, 2)
DENSE = tab.MDP(TABLE, REWARDS, 0.9, transition_rewards=np.where(TABLE > 0, np.arange(6), 0))
LISTED = tab.SparseMDP.from_dense(DENSE)


def test_dense_round_trip():
    assert LISTED.successors.shape == (6, 2, 3)
    chex.assert_trees_all_close(LISTED.to_dense(), DENSE)


def test_the_sparse_garnet_is_the_garnet():
    sizes = {"states": 7, "actions": 2, "discount": 0.9, "batch": 3}
    listed = tab.problems.sparse_garnet(jax.random.key(0), **sizes)
    chex.assert_trees_all_close(listed.to_dense(), tab.problems.garnet(jax.random.key(0), **sizes))


def test_a_width_too_small_loses_nothing_in_silence():
    with pytest.raises(tab.InvalidModelError, match="width is 2, but a row has 3"):
        tab.SparseMDP.from_dense(DENSE, width=2)
    with pytest.raises(ValueError, match="pass width="):
        jax.jit(tab.SparseMDP.from_dense)(DENSE)
    cut = jax.jit(lambda mdp: tab.SparseMDP.from_dense(mdp, width=2))(DENSE)
    with pytest.raises(tab.InvalidModelError, match="sum to nan"):
        tab.mdp.bellman(cut, jnp.zeros(6))


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, sparse.lil_array])
def test_scipy_round_trip(form):
    stacked = TABLE.reshape(12, 6)
    for given in (form(stacked), [form(TABLE[:, action]) for action in range(2)]):
        mdp = tab.SparseMDP.from_scipy(given, REWARDS, 0.9)
        np.testing.assert_array_equal(mdp.to_dense().transitions, TABLE)
        np.testing.assert_array_equal(mdp.to_scipy().toarray(), stacked)


def test_events_that_share_a_successor_are_added():
    def step(state, action, event):
        return jnp.minimum(state + action * event, 2), event**2

    mdp = tab.SparseMDP.from_function(step, [[0.5, 0.25, 0.25]] * 4, 0.9, states=3, actions=2)
    dense = mdp.to_dense()
    assert mdp.batch_shape == (4,)
    np.testing.assert_allclose(dense.transitions[0, 1], [[0, 1, 0], [0, 0.5, 0.5]])
    np.testing.assert_allclose(dense.transition_rewards[0, 1], [[0, 1.25, 0], [0, 0, 2.5]])


def test_stacking_pads_states_and_widths():
    small = tab.SparseMDP([[[0]]], [[[1]]], [[1]], 0.5)
    both = tab.stack([small, LISTED])
    assert both.successors.shape == (2, 6, 2, 3)
    np.testing.assert_allclose(both.to_dense().transitions[1], TABLE)
    np.testing.assert_allclose(tab.solve(both).start_value[0], 2, rtol=1e-4)


@pytest.mark.parametrize("stray", [6, -1])
@pytest.mark.parametrize("options", [{}, {"horizon": 2}], ids=str)
def test_a_successor_that_is_no_state_is_refused_by_name(stray, options):
    mdp = dataclasses.replace(LISTED, successors=LISTED.successors.at[4, 1, 0].set(stray))
    with pytest.raises(tab.InvalidModelError, match=f"successor of state 4, action 1 is {stray},"):
        tab.solve(mdp, **options)
    assert np.isnan(mdp.to_dense().transitions[4, 1]).all()


def test_an_exogenous_chain_is_a_kronecker_product():
    chain = TABLE[:, 0]
    mdp = tab.OperatorMDP.from_exogenous(chain, np.zeros((2, 6, 2)), 0.9, terminal=np.eye(2, 6) > 0)
    expected = np.einsum("w,zy,av->wzavy", np.ones(2), chain, np.eye(2)).reshape(12, 2, 12)
    np.testing.assert_allclose(mdp.to_dense().transitions, expected)
    np.testing.assert_array_equal(np.flatnonzero(mdp.terminal), [0, 7])


def _leaky(scale, values):
    return scale * values[:, None]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tab.SparseMDP(TABLE, TABLE, REWARDS, 0.9), "successors must be integers"),
        (lambda: dataclasses.replace(LISTED, probabilities=TABLE), r"\[..., S=6, A=2, K=3\]"),
        (lambda: tab.SparseMDP.from_scipy(TABLE, REWARDS, 0.9), "scipy.sparse matrix"),
        (lambda: tab.SparseMDP.from_scipy(sparse.eye_array(7, 6), REWARDS, 0.9), r"\[S·A, S\]"),
        (
            lambda: tab.SparseMDP.from_function(lambda *x: x[0], [1], 0.9, states=2, actions=1),
            "two scalars",
        ),
        (
            lambda: tab.solve(tab.OperatorMDP(_leaky, 1.0, REWARDS, 0.9)),
            r"\[S=6, A=2\], not \[6, 1\]",
        ),
        (
            lambda: tab.solve(tab.OperatorMDP(_leaky, 0.5, REWARDS[:, :1], 0.9)),
            "state 0, action 0 sum to 0.5",
        ),
        (lambda: tab.OperatorMDP(_leaky, 1.0, REWARDS, 0.9, parameter_ranks=1), "parameter_ranks"),
        (
            lambda: tab.OperatorMDP.from_exogenous([[2, -1]] * 2, np.zeros((3, 2, 3)), 0.9),
            "probability -1",
        ),
        (
            lambda: tab.OperatorMDP.from_exogenous(np.eye(2), np.zeros((3, 2, 4)), 0.9),
            "rewards must have",
        ),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(tab.InvalidModelError, match=message):
        call()
