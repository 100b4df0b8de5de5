import types

import numpy as np
import pytest
from scipy import sparse

import jaxrl_tab as tab


def tables(mdp):
    """`[S, A, S]` transitions and `[S, A]` mean rewards, in NumPy."""
    chances = np.asarray(getattr(mdp, "transitions", getattr(mdp, "probabilities", None)))
    paid = 0 if mdp.transition_rewards is None else np.asarray(mdp.transition_rewards)
    rewards = np.asarray(mdp.rewards) + (chances * paid).sum(-1)
    if isinstance(mdp, tab.SparseMDP):
        chances = mdp.to_scipy().toarray().reshape(*rewards.shape, -1)
    return chances, np.where(True if mdp.legal is None else mdp.legal, rewards, -np.inf)


@pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix, sparse.coo_array])
def test_quantecon_pairs_in_any_order(kind):
    R, Q = [-1, 10, 5], kind(np.array([[0, 1], [0, 1], [0.5, 0.5]]))
    mdp = tab.from_quantecon(R, Q, 0.95, [1, 0, 0], [0, 1, 0])
    assert isinstance(mdp, tab.MDP if kind is np.array else tab.SparseMDP)
    chances, rewards = tables(mdp)
    assert chances.tolist() == [[[0.5, 0.5], [0, 1]], [[0, 1], [0, 0]]]
    assert rewards.tolist() == [[5, 10], [-1, -np.inf]]


def test_a_discrete_dp_keeps_its_labels():
    arrays = {"R": np.ones((2, 1)), "Q": np.eye(2)[:, None], "s_indices": None, "a_indices": None}
    ddp = types.SimpleNamespace(**arrays, beta=0.5, state_values=np.array([0.5, 2]))
    assert tab.from_quantecon(ddp).names == tab.Names(["0.5", "2.0"])
    vars(ddp).update(R=np.ones(2), Q=np.eye(2), s_indices=[0, 1], a_indices=[0, 0])
    ddp.action_values = np.array(["used", "unused"])
    assert tab.from_quantecon(ddp).legal.tolist() == [[True, False]] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 1], np.eye(2), 0.9), "s_indices must be 2 integers"),
        (([1, 1], np.eye(2), 0.9, [0, 1], [0, -1]), "a_indices must be 2 integers from 0"),
        (([1, 1], np.eye(2), 0.9, [0, 2], [0, 0]), "s_indices holds 2"),
        (([1, 1], np.eye(2), 0.9, [1, 1], [0, 0]), "state 1, action 0 is listed twice"),
        (([1], np.eye(2), 0.9), r"not \[1\] and \[2, 2\]"),
        (([[-1e100]], [[[1]]], 0.9), "too large for float32"),
    ],
)
def test_quantecon_faults(arguments, message):
    with pytest.raises(tab.InvalidModelError, match=message):
        tab.from_quantecon(*arguments)


def objects(table):
    array = np.empty(len(table), object)
    array[:] = [sparse.csr_matrix(x) for x in table]
    return array


LAYOUTS = [
    np.array,
    np.ndarray.tolist,
    tuple,
    objects,
    lambda table: [table[0], *map(sparse.coo_array, table[1:])],
]


@pytest.mark.parametrize("actions", [2, 3])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_mdptoolbox(layout, actions):
    rng = np.random.default_rng(0)
    P = rng.random((actions, 3, 3)) * (1 - np.eye(3))
    P /= P.sum(-1, keepdims=True)
    R, pairs = rng.normal(size=P.shape), rng.normal(size=(3, actions))
    cases = [(other(R), (P * R).sum(-1).T) for other in LAYOUTS]
    cases += [(pairs, pairs), (sparse.csr_array(pairs), pairs)]
    cases += [(x, np.tile(pairs[:, :1], actions)) for x in (pairs[:, 0], pairs[:, 0].tolist())]
    for given, expected in cases:
        chances, rewards = tables(tab.from_mdptoolbox(layout(P), given, 0.9))
        np.testing.assert_allclose(chances, P.swapaxes(0, 1), atol=1e-6)
        np.testing.assert_allclose(rewards, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("transitions", "reward", "message"),
    [
        (np.eye(3), np.ones(3), r"must be \[A, S, S\]"),
        (np.ones((3, 2, 3)), np.ones(3), "the action comes first"),
        (np.ones((2, 3, 3)), np.ones((2, 3)), r"not \[2, 3\]"),
        (np.ones((2, 3, 3)), np.ones((3, 3, 3)), "reward must have a matrix"),
        (np.ones((2, 2, 2)), [[1, 2], [3, 4]], "as many states as actions"),
    ],
)
def test_mdptoolbox_faults(transitions, reward, message):
    with pytest.raises(tab.InvalidModelError, match=message):
        tab.from_mdptoolbox(transitions, reward, 0.9)
