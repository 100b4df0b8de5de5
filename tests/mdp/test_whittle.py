"""Whittle indices against policy iteration at fixed penalties, in NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_tab as tab

STATES, BATCH = 5, 60


def arms(transitions, rewards, discount, dtype, **masks):
    masks = {"legal": np.ones(rewards.shape, bool), "terminal": rewards[..., 0] > np.inf, **masks}
    transitions = transitions / transitions.sum(-1, keepdims=True)
    discount = np.full(BATCH, discount)
    return tab.MDP(*(x.astype(dtype) for x in (transitions, rewards, discount)), **masks)


def draw(family, seed=0):
    rng = np.random.default_rng(seed)
    shape = (BATCH, STATES, 2)
    if family == "tied":
        return np.eye(STATES)[rng.integers(STATES, size=(2, *shape))].sum(0), rng.integers(
            2, size=shape
        )
    return rng.random((*shape, STATES)) ** {"mixing": 1, "sticky": 20}[family], rng.random(shape)


def advantages(mdps, penalties):
    """Q(s,1) - Q(s,0) as `[B, K, S]`, at `[B, K]` penalties. Terminal states absorb."""
    ended = np.asarray(mdps.terminal)[..., None]
    table = np.where(ended[..., None], np.eye(STATES)[:, None], np.asarray(mdps.transitions, float))
    table = (table / table.sum(-1, keepdims=True) * float(mdps.discount[0]))[:, None]
    rewards = np.where(ended, 0, np.where(mdps.legal, mdps.rewards, -np.inf))
    rewards = rewards[:, None] - penalties[..., None, None] * [0, 1]
    acts = rewards[..., 1] > rewards[..., 0]
    for _ in range(50):
        chain = np.where(acts[..., None], table[..., 1, :], table[..., 0, :])
        earned = np.where(acts, rewards[..., 1], rewards[..., 0])
        values = np.linalg.solve(np.eye(STATES) - chain, earned[..., None])
        gap = np.diff(rewards + (table @ values[:, :, None])[..., 0])[..., 0]
        previous, acts = acts, np.where(np.abs(gap) > 1e-10, gap > 0, acts)
        if (acts == previous).all():
            return gap
    raise AssertionError("policy iteration did not settle")


def bisect(mdps):
    low, high = np.full((2, BATCH, STATES), [[[-200.0]], [[200.1]]])  # Off the ties at 0.
    for _ in range(40):
        middle = (low + high) / 2
        acts = np.diagonal(advantages(mdps, middle), axis1=1, axis2=2) > 0
        low, high = np.where(acts, middle, low), np.where(acts, high, middle)
    return low


def relapses(mdps):
    """How clearly acting becomes best again after resting was, over a grid of penalties."""
    grid = np.sinh(np.linspace(-5, 5, 500) * 1.1) / 2
    gaps = advantages(mdps, np.tile(grid, (BATCH, 1)))
    return np.minimum(gaps, -np.minimum.accumulate(gaps, 1)).max((1, 2))


@pytest.mark.parametrize(
    ("family", "tolerance", "some_fail"),
    [("mixing", 1e-4, False), ("sticky", 1e-3, True), ("tied", 1e-3, True)],
)
def test_float32_matches_bisection_at_discount_099(family, tolerance, some_fail):
    mdps = arms(*draw(family), 0.99, np.float32)
    result = tab.mdp.whittle_indices(mdps)
    indexable = relapses(mdps) < 1e-8
    assert (~indexable).any() == some_fail
    np.testing.assert_array_equal(result.indexable, indexable)
    exact = np.where(indexable[:, None], bisect(mdps), np.nan)
    np.testing.assert_allclose(result.indices, exact, rtol=tolerance, atol=tolerance)


def test_a_rested_arm_has_its_gittins_indices():
    transitions, rewards = draw("sticky")
    transitions[:, :, 0], rewards[..., 0] = np.eye(STATES), 0
    mdps = arms(transitions, rewards, 0.99, np.float32)
    # The best ratio of reward to time, over every set of states in which to go on.
    going_on = np.array(list(np.ndindex((2,) * STATES)))[:, None, None]
    chain = 0.99 * np.asarray(mdps.transitions[:, :, 1], float) * going_on
    totals = np.linalg.inv(np.eye(STATES) - chain) @ np.stack(
        [rewards[..., 1], np.ones((BATCH, STATES))], -1
    )
    gittins = (totals[..., 0] / totals[..., 1]).max(0)
    np.testing.assert_allclose(tab.mdp.whittle_indices(mdps).indices, gittins, atol=1e-4)


def test_terminal_states_and_forced_actions():
    transitions, rewards = draw("mixing")
    legal, terminal = np.ones(rewards.shape, bool), np.zeros((BATCH, STATES), bool)
    legal[:, 0, 0], legal[:, 1, 1], terminal[:, 2] = False, False, True
    mdps = arms(transitions, rewards, 0.9, np.float32, legal=legal, terminal=terminal)
    indices = tab.mdp.whittle_indices(mdps).indices
    np.testing.assert_array_equal(indices[:, :3], np.tile([np.inf, -np.inf, 0], (BATCH, 1)))
    np.testing.assert_allclose(indices[:, 3:], bisect(mdps)[:, 3:], atol=1e-4)


def test_bad_arms_are_refused_and_hopeless_rounding_is_reported():
    with pytest.raises(tab.InvalidModelError, match="2 actions, to rest and to act, not 3"):
        tab.mdp.whittle_indices(tab.MDP(np.ones((1, 3, 1)), np.ones((1, 3)), 0.9))
    with pytest.raises(tab.InvalidModelError, match="discount is 1, but an index needs it below 1"):
        tab.mdp.whittle_indices(arms(*draw("mixing"), 1, np.float32))
    with pytest.warns(tab.ConvergenceWarning, match="STALLED"):
        tab.mdp.whittle_indices(arms(*draw("sticky"), 0.9999, np.float32))


def test_derivatives_ignore_arms_without_indices(x64):
    transitions, rewards = draw("sticky")
    rewards[0] = np.nan
    mdps = arms(transitions, rewards, 0.95, np.float64)
    rng = np.random.default_rng(1)
    names = ("transitions", "rewards", "discount")
    direction = {
        x: np.nan_to_num(vars(mdps)[x]) * rng.uniform(-1, 1, vars(mdps)[x].shape) for x in names
    }

    def loss(t):
        moved = {name: vars(mdps)[name] + t * x for name, x in direction.items()}
        result = tab.mdp.whittle_indices(dataclasses.replace(mdps, **moved))
        return jnp.where(result.indexable[:, None], result.indices, 0).sum(), result.indexable

    at, step = jax.jit(jax.value_and_grad(loss, has_aux=True)), 1e-7
    (_, indexable), slope = at(0.0)
    above, below = at(step)[0][0], at(-step)[0][0]
    assert 1 < (~indexable).sum() < BATCH / 2
    np.testing.assert_allclose(slope, (above - below) / (2 * step), rtol=1e-5)
