"""Changes of reward, judged by value iteration in NumPy."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxrl_tab as tab
from tests.support import KINDS, random_transitions

STATES, ACTIONS = 6, 3


def model():
    rng = np.random.default_rng(0)
    rewards = rng.normal(size=(STATES, ACTIONS))
    rewards[0, 1] = -np.inf
    return tab.MDP(
        random_transitions(rng, "garnet", STATES, ACTIONS),
        rewards,
        0.8,
        terminal=np.arange(STATES) == 4,
        terminal_values=rng.normal(size=STATES),
        continuation=rng.uniform(0.5, 1.1, rewards.shape),
        transition_rewards=rng.normal(size=(STATES, ACTIONS, STATES)),
    )


def q_values(mdp, transitions, horizon):
    """`[..., S, A]` over the horizon, in the states that are not terminal."""
    mdp = jax.tree.map(np.asarray, mdp)
    paid = getattr(mdp, "transition_rewards", None)
    rewards = mdp.rewards + (0 if paid is None else (transitions * paid).sum(-1))
    discounts = mdp.discount * (1 if mdp.continuation is None else mdp.continuation)
    values = mdp.terminal_values
    for _ in range(horizon):
        table = rewards + discounts * np.einsum("sat,...t->...sa", transitions, values)
        values = np.where(mdp.terminal, mdp.terminal_values, table.max(-1))
    return table[..., ~mdp.terminal, :]


@pytest.mark.parametrize("kind", KINDS)
def test_values_move_as_promised(kind):
    mdp, transitions = KINDS[kind](model()), np.asarray(model().transitions)
    potentials = np.random.default_rng(1).normal(size=(2, STATES))
    potentials[:, 4] = np.nan
    scale, shift = np.array([0.5, 3]), np.array([2, -1])
    shaped = tab.mdp.shape_rewards(mdp, potentials)
    moved = tab.mdp.affine_rewards(mdp, scale=scale, shift=shift)
    field = {"dense": "transitions", "sparse": "probabilities", "operator": "parameters"}[kind]
    assert getattr(shaped, field) is getattr(moved, field) is getattr(mdp, field)
    for horizon in (1, 3, 200):
        before = q_values(mdp, transitions, horizon)
        lowered = before - np.delete(potentials, 4, 1)[..., None]
        np.testing.assert_allclose(q_values(shaped, transitions, horizon), lowered, atol=1e-5)
        stretched = scale[:, None, None] * before + shift[:, None, None] / 0.2
        np.testing.assert_allclose(q_values(moved, transitions, horizon), stretched, atol=1e-5)


def test_a_naive_shift_changes_the_policy_and_is_not_the_default():
    wait_or_quit = np.array([[[1.0, 0], [0, 1]], [[0, 1], [0, 1]]])
    mdp = tab.MDP(
        wait_or_quit, [[-1, 0], [0, 0]], 0.9, terminal=[False, True], terminal_values=[0.0, 0.0]
    )
    for keep_policy, action in ((True, 1), (False, 0)):
        shifted = tab.mdp.affine_rewards(mdp, shift=2.0, keep_policy=keep_policy)
        assert q_values(shifted, wait_or_quit, 200).argmax() == action

    undiscounted = dataclasses.replace(mdp, discount=1.0)
    with pytest.raises(tab.InvalidModelError, match="at discount 1"):
        tab.mdp.affine_rewards(undiscounted, shift=2.0)
    with pytest.raises(tab.InvalidModelError, match="above 0"):
        tab.mdp.affine_rewards(mdp, scale=0.0)
    with pytest.raises(tab.InvalidModelError, match="potential must be finite"):
        tab.mdp.shape_rewards(mdp, [np.inf, 0])
    assert np.isnan(jax.jit(tab.mdp.affine_rewards)(undiscounted, shift=2.0).rewards).all()


def test_gradients_pass_illegal_actions():
    mdp = model()

    def reward(potential, scale):
        return tab.mdp.affine_rewards(tab.mdp.shape_rewards(mdp, potential), scale=scale).rewards[
            0, 0
        ]

    by_potential, by_scale = jax.jit(jax.grad(reward, (0, 1)))(np.zeros(STATES), 2.0)
    known = jax.tree.map(np.asarray, mdp)
    slope = 0.8 * known.continuation[0, 0] * known.transitions[0, 0] - np.eye(STATES)[0]
    np.testing.assert_allclose(by_potential, 2 * slope * ~known.terminal, atol=1e-6)
    np.testing.assert_allclose(by_scale, known.rewards[0, 0], rtol=1e-6)
