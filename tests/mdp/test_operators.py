import numpy as np
import pytest

import jaxrl_tab as tab
from tests import support

CLOSE = {"rtol": 1e-8, "atol": 1e-8}


@pytest.fixture
def mdps(x64):
    rng = np.random.default_rng(3)
    return support.batch_of(
        [support.random_model(rng, f, 7, 3, 0.8) for f in support.FAMILIES * 2], np.float64
    )


def look_ahead(mdp, values):
    transitions, rewards, discount = support.plain_arrays(mdp)
    values = np.where(mdp.terminal, mdp.terminal_values, values)
    return np.where(mdp.legal, rewards + discount * transitions @ values, -np.inf).astype(float)


def test_one_backup_matches_numpy(mdps):
    values = np.random.default_rng(0).normal(size=mdps.terminal.shape)
    expected = np.array(list(map(look_ahead, support.unbatch(mdps), values)))
    np.testing.assert_allclose(tab.mdp.q_values(mdps, values), expected, **CLOSE)
    np.testing.assert_allclose(tab.mdp.bellman(mdps, values), expected.max(-1), **CLOSE)
    np.testing.assert_array_equal(tab.mdp.greedy_policy(mdps, values), expected.argmax(-1))


@pytest.mark.parametrize("kind", ["optimal", "mixed", "deterministic"])
def test_the_three_forms_fix_the_exact_answer_and_contract(mdps, kind):
    mixed = support.random_policies(np.random.default_rng(0), mdps)
    policy = {"optimal": None, "mixed": mixed, "deterministic": mixed.argmax(-1)}[kind]
    models = support.unbatch(mdps)
    values = np.array(
        [
            support.exact_values(m, None if policy is None else policy[i])
            for i, m in enumerate(models)
        ],
        float,
    )
    q_values = np.array(list(map(look_ahead, models, values)))
    continuations = np.where(mdps.legal & ~mdps.terminal[..., None], q_values - mdps.rewards, 0)
    forms = {
        tab.mdp.bellman: values,
        tab.mdp.bellman_q: q_values,
        tab.mdp.bellman_continuation: continuations,
    }
    for operator, fixed in forms.items():
        np.testing.assert_allclose(operator(mdps, fixed, policy=policy), fixed, **CLOSE)
        moved = np.asarray(operator(mdps, fixed + 1, policy=policy))[np.isfinite(fixed)]
        assert np.abs(moved - fixed[np.isfinite(fixed)]).max() == pytest.approx(0.8)


def test_chains_match_numpy(mdps):
    rng = np.random.default_rng(0)
    policies = support.random_policies(rng, mdps)
    features = rng.normal(size=(7, 3, 4))
    matrices = tab.mdp.transition_matrix(mdps, policies)
    occupancies = tab.mdp.occupancy(mdps, policies)
    successors = tab.mdp.successor_features(mdps, policies, features)
    for i, mdp in enumerate(support.unbatch(mdps)):
        transitions = support.plain_arrays(mdp)[0].astype(float)
        live = mdp.legal & ~mdp.terminal[:, None]
        chain = np.einsum("sa,sat->st", policies[i], transitions)
        np.testing.assert_allclose(matrices[i], chain + np.diag(mdp.terminal), **CLOSE)
        between_pairs = np.einsum("sat,tb->satb", transitions, policies[i] * live).reshape(21, 21)
        inverse = np.linalg.inv(np.eye(21) - 0.8 * between_pairs)
        np.testing.assert_allclose(
            occupancies[i].ravel(), (policies[i] * live / 7).ravel() @ inverse, **CLOSE
        )
        expected = inverse @ (features * live[..., None]).reshape(21, 4)
        np.testing.assert_allclose(successors[i].reshape(21, 4), expected, **CLOSE)
