"""Stochastic games in which each player has their own rewards."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_tab as tab
from tests.games.zero_sum import best_value, matrix_value


def played_forever(stage, discount):
    counts = stage.num_actions
    return tab.StochasticGame(
        np.ones((1, *counts, 1)), tuple(x[None] for x in stage.payoffs), discount
    )


def random_game(actions=(2, 3)):
    key = jax.random.key(0)
    return tab.problems.random_stochastic_game(key, states=4, actions=actions, discount=0.6)


def in_float64(game):
    return np.asarray(game.transitions, float), np.asarray(game.rewards, float)


def minimax_values(transitions, rewards):
    values = np.zeros(len(rewards))
    for _ in range(22):
        values = np.array([matrix_value(x) for x in rewards + 0.6 * transitions @ values])
    return values


def team_values(transitions, rewards):
    return best_value(transitions.reshape(4, -1, 4), rewards.reshape(4, -1), 0.6)


@pytest.mark.parametrize("stage", ["friend", "foe", "coco"])
@pytest.mark.exhaustive
def test_solvers_that_contract_reach_their_known_values(stage):
    game = random_game()
    transitions, (first, second) = in_float64(game)
    if stage == "friend":
        expected = [team_values(transitions, x) for x in (first, second)]
    elif stage == "foe":
        swapped = minimax_values(transitions.swapaxes(1, 2), second.swapaxes(1, 2))
        expected = [minimax_values(transitions, first), swapped]
    else:
        shared = team_values(transitions, (first + second) / 2)
        rivalry = minimax_values(transitions, (first - second) / 2)
        expected = [shared + rivalry, shared - rivalry]
    solution = tab.solve(game, stage=stage)
    np.testing.assert_allclose(solution.values, expected, atol=solution.error_bound + 3e-5)


@pytest.mark.exhaustive
def test_correlated_play_on_the_chicken_grid_is_obeyed_and_earns_its_values():
    game = tab.problems.chicken_grid()
    solution = tab.solve(game, stage="correlated", horizon=5)
    earned = tab.evaluate(game, solution.distribution, horizon=5)
    np.testing.assert_allclose(earned.values, solution.values, atol=1e-3)
    advice, q_values = np.asarray(solution.distribution), np.asarray(earned.q_values[:, 0])
    instead = np.einsum("tsab,tscb->tsac", advice, q_values)
    gains = instead - (advice * q_values).sum(3)[..., None]
    assert np.where(np.asarray(game.legal[0])[None, :, None], gains, 0).max() < 1e-2
    assert solution.start_value.sum() > 100  # More than one player's reward.


def test_the_finitely_repeated_dilemma_unravels():
    solution = tab.solve(played_forever(tab.problems.prisoners_dilemma(), 1), horizon=10)
    np.testing.assert_allclose(solution.values[:, :, 0].T, [np.arange(10, -1, -1)] * 2, atol=1e-5)
    assert (solution.distribution[:, 0, 1, 1] == 1).all()


def test_nash_values_are_an_equilibrium_and_a_cycle_is_reported():
    """In the second game the mover in each state prefers to stay only if the other one leaves.

    Its stationary equilibrium is mixed, and value iteration finds only pure ones (Zinkevich,
    Greenwald and Littman, 2005).
    """
    transitions = np.zeros((2, 2, 2, 2))
    transitions[0, 0, :, 0] = transitions[0, 1, :, 1] = 1
    transitions[1, :, 0, 1] = transitions[1, :, 1, 0] = 1
    rewards = np.zeros((2, 2, 2, 2, 2))  # Player, game, state, actions.
    rewards[:, 0] = np.random.default_rng(0).random((2, 1, 1, 1)) + np.eye(2)
    rewards[0, 1, 0, 0], rewards[0, 1, 1, :, 0] = 1, 3
    rewards[1, 1, 0, 1], rewards[1, 1, 1, :, 0] = 3, 1
    games = tab.StochasticGame(transitions, tuple(rewards), 0.75)
    with pytest.warns(tab.ConvergenceWarning, match=r"\[1\] did not settle"):
        solution = tab.solve(games)
    assert solution.status.tolist() == [tab.Status.CONVERGED, tab.Status.MAX_STEPS]
    x, y = (np.asarray(policy[0], float) for policy in solution.policies)
    against_y = np.einsum("sb,sabt->sat", y, transitions), np.einsum("sb,sab->sa", y, rewards[0, 0])
    against_x = np.einsum("sa,sabt->sbt", x, transitions), np.einsum("sa,sab->sb", x, rewards[1, 0])
    best = [best_value(*mdp, 0.75) for mdp in (against_y, against_x)]
    np.testing.assert_allclose(solution.values[0], best, atol=2 * solution.error_bound[0])


def test_evaluating_three_players_with_mixed_and_pure_policies():
    game, rng = random_game((2, 3, 2)), np.random.default_rng(1)
    policies = (rng.dirichlet(np.ones(2), 4), np.array([2, 0, 1, 1]), rng.dirichlet(np.ones(2), 4))
    transitions, rewards = in_float64(game)
    played = np.einsum("sa,sb,sc->sabc", policies[0], np.eye(3)[policies[1]], policies[2])
    system = np.eye(4) - 0.6 * np.einsum("sabc,sabct->st", played, transitions)
    expected = np.linalg.solve(system, np.einsum("sabc,nsabc->sn", played, rewards)).T
    found = tab.evaluate(game, policies)
    np.testing.assert_allclose(found.values, expected, atol=found.error_bound + 1e-6)
    faced = tab.games.best_response_mdp(game, policies, player=1)
    own = np.einsum("sa,sc,sabc->sb", policies[0], policies[2], rewards[1])
    np.testing.assert_allclose(faced.rewards, own, atol=1e-6)

    with pytest.raises(
        tab.InvalidModelError, match="player 1, the policy takes action 3 in state 0"
    ):
        tab.evaluate(game, (policies[0], policies[1] + 1, policies[2]))
    with pytest.raises(ValueError, match="one for each player"):
        tab.evaluate(game, policies[:2])
    with pytest.raises(tab.InvalidModelError, match="player 2, the reward of state 0"):
        tab.evaluate(
            dataclasses.replace(game, rewards=(*game.rewards[:2], game.rewards[2] * jnp.nan)),
            policies,
        )


def test_no_games_and_no_steps():
    game = played_forever(tab.problems.chicken(), np.zeros(0))
    assert tab.solve(game, stage="friend").values.shape == (0, 2, 1)
    forest = tab.problems.forest(discount=0.9)
    assert (tab.evaluate(forest, tab.solve(forest, horizon=0).policy, horizon=0).values == 0).all()
