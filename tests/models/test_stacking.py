import dataclasses

import numpy as np
import pytest

import jaxrl_tab as tab
from tests import support


def test_padding_keeps_values_policies_and_start_values():
    rng = np.random.default_rng(0)
    paid = support.random_transitions(rng, "dense", 2, 2)
    mdps = [
        tab.problems.forest(discount=0.9),
        tab.problems.inventory(discount=0.8),
        support.random_model(rng, "garnet", 6, 3, 0.95),
        tab.MDP.from_transition_rewards(paid, paid, 0.5),
    ]
    solution = tab.solve(tab.stack(mdps))
    for i, mdp in enumerate(mdps):
        exact = support.exact_values(mdp)
        np.testing.assert_allclose(
            solution.values[i], np.pad(exact, (0, 6 - len(exact))), atol=5e-3
        )
        assert solution.start_value[i] == pytest.approx(
            np.average(exact, weights=mdp.initial), abs=5e-3
        )
        assert solution.policy[i].max() < mdp.num_actions
    assert solution.names is None


def test_stacking_shares_identical_arrays_and_keeps_agreeing_names():
    forest = tab.problems.forest(discount=0.9)
    other = dataclasses.replace(
        forest, discount=[0.5, 0.6], names=tab.Names("xyz", ("wait", "cut"))
    )
    stacked = tab.stack([forest, other, forest])
    assert stacked.transitions is forest.transitions
    assert stacked.batch_shape == (3, 2)
    np.testing.assert_allclose(stacked.discount, [[0.9, 0.9], [0.5, 0.6], [0.9, 0.9]])
    assert stacked.names == tab.Names(actions=("wait", "cut"))


def test_impossible_requests():
    with pytest.raises(ValueError, match="cannot pad 3 states"):
        tab.pad(tab.problems.forest(discount=0.9), states=2)
    with pytest.raises(ValueError, match="no models"):
        tab.stack([])
