"""The average reward and the limiting distribution, against brute force and closed forms."""

import dataclasses
import itertools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

import jaxrl_tab as tab
from jaxrl_tab.mdp._search.average import improvement, plan
from tests.support import KINDS, batch_of, unbatch

STATES, ACTIONS, COUNT = 5, 2, 84


def cesaro(chains):
    """The limit of the lazy chain, which has no period, by repeated squaring."""
    power = (chains + np.eye(chains.shape[-1])) / 2
    for _ in range(45):
        power = power @ power
        power /= power.sum(-1, keepdims=True)
    return power


def tables(mdp):
    """Transitions in which terminal states absorb, and the rewards."""
    ended, live = mdp.terminal[:, None], mdp.legal & ~mdp.terminal[:, None]
    moves = np.where(live[..., None], mdp.transitions, np.eye(STATES)[:, None]).astype(float)
    return moves / moves.sum(-1, keepdims=True), np.where(ended, 0, mdp.rewards).astype(float)


def evaluated(mdp, weights):
    """The gain, bias and limit matrix of `[..., S, A]` probabilities."""
    moves, rewards = tables(mdp)
    chain, paid = (weights[..., None] * moves).sum(-2), (weights * rewards).sum(-1)[..., None]
    limit = cesaro(chain)
    bias = np.linalg.solve(np.eye(STATES) - chain + limit, paid - limit @ paid)[..., 0]
    return (limit @ paid)[..., 0], bias + limit @ (mdp.terminal * mdp.terminal_values), limit


def best_gain(mdp):
    policies = list(itertools.product(*map(np.flatnonzero, mdp.legal)))
    return evaluated(mdp, np.eye(ACTIONS)[np.array(policies)])[0].max(0)


def models(dtype, seed=0):
    """Few successors and round numbers make periods, classes and ties common."""
    rng = np.random.default_rng(seed)

    def one(i):
        transitions = np.zeros((STATES, ACTIONS, STATES))
        state, action = np.indices((STATES, ACTIONS))
        for _ in range(1 + i % 3):
            onward = rng.integers(state if i % 2 else 0, STATES, state.shape)
            np.add.at(transitions, (state, action, onward), rng.integers(1, 4, state.shape))
        transitions[rng.random(STATES) < 0.15 * (i % 4), :] = 0
        transitions += (transitions.sum(-1, keepdims=True) == 0) * np.eye(STATES)[:, None]
        transitions /= transitions.sum(-1, keepdims=True)
        legal = rng.random((STATES, ACTIONS)) > 0.15
        legal[np.arange(STATES), rng.integers(ACTIONS, size=STATES)] = True
        terminal = rng.random(STATES) < 0.2 * (i % 5 == 0)
        transitions[~legal | terminal[:, None]] = np.nan
        rewards = rng.normal(size=(STATES, ACTIONS))
        return {
            "transitions": transitions,
            "rewards": rewards.round() if i % 7 < 3 else rewards,
            "discount": np.float64(0.5),
            "legal": legal,
            "terminal": terminal,
            "terminal_values": rng.normal(size=STATES),
            "initial": rng.dirichlet(np.ones(STATES)),
        }

    return tab.MDP(**batch_of([one(i) for i in range(COUNT)], dtype))


def solved(mdps, limits=100):
    """With the path for large tables, and without the opening, which would leave nothing to do."""

    def first_legal(choices):
        return choices.open.argmax(1).astype(jnp.int32), None

    with (
        mock.patch.object(plan, "_LEAST_TO_COMPRESS", STATES),
        mock.patch.object(improvement, "opening", first_legal),
    ):
        result = tab.mdp.average_reward(mdps, max_steps=np.broadcast_to(limits, COUNT))
    return jax.tree.map(np.asarray, result)


def mixed_policies(mdps):
    weights = np.random.default_rng(1).integers(3, size=mdps.legal.shape) * np.asarray(mdps.legal)
    weights = np.where(weights.any(-1, keepdims=True), weights, mdps.legal)
    return (weights / weights.sum(-1, keepdims=True)).astype(mdps.rewards.dtype)


@pytest.mark.parametrize(("kind", "dtype"), [("dense", np.float32), ("operator", np.float64)])
def test_optimum_matches_brute_force(kind, dtype):
    with jax.enable_x64(dtype == np.float64):
        mdps = models(dtype)
        result = solved(KINDS[kind](mdps))
    close = 2000 * np.finfo(dtype).eps
    assert result.gain.dtype == dtype
    assert result.converged.all()
    for i, mdp in enumerate(unbatch(mdps)):
        best = best_gain(mdp)
        gain, bias, _ = evaluated(mdp, np.eye(ACTIONS)[result.policy[i]])
        assert mdp.legal[np.arange(STATES), result.policy[i]].all()
        assert np.abs(result.gain[i] - best).max() <= min(close, result.error_bound[i] + 1e-15)
        np.testing.assert_allclose(gain, best, atol=close)
        np.testing.assert_allclose(result.bias[i], bias, atol=close, rtol=close)
    varies = np.ptp(result.gain, axis=1) > 0.01
    assert varies.sum() > COUNT / 4
    assert np.isfinite(result.error_bound[~varies]).all()
    if kind != "operator":
        assert (result.error_bound[varies] < close).mean() > 0.9


def test_bounds_hold_when_unfinished():
    """Against the multichain linear program (Puterman, 1994, §9.3)."""
    mdps = models(np.float32, seed=1)
    limits = np.arange(COUNT) % 2 * 100
    with pytest.warns(tab.ConvergenceWarning, match="MAX_STEPS"):
        result = solved(mdps, limits)
    assert result.converged[limits > 0].all()
    for i, mdp in enumerate(unbatch(mdps)):
        moves, rewards = tables(mdp)
        state = np.nonzero(mdp.legal)[0]
        stay, drift = np.eye(STATES)[state], moves[mdp.legal] - np.eye(STATES)[state]
        program = linprog(
            np.repeat([1, 0], STATES),
            np.block([[drift, 0 * drift], [-stay, drift]]),
            np.concatenate([0 * state, -rewards[mdp.legal]]),
            bounds=(None, None),
        )
        assert np.abs(result.gain[i] - program.x[:STATES]).max() <= result.error_bound[i] + 1e-7


def test_a_batch_that_mixes_fast_is_solved_on_compressed_rows():
    mdps, rng = models(np.float32), np.random.default_rng(4)
    moves = (1 + rng.random(mdps.transitions.shape)) * (np.arange(STATES) != 2)
    moves = np.float32(moves / moves.sum(-1, keepdims=True))
    mdps = dataclasses.replace(
        mdps, transitions=moves, rewards=moves[..., 0], terminal=np.zeros((COUNT, STATES), bool)
    )
    best = [best_gain(mdp) for mdp in unbatch(mdps)]
    np.testing.assert_allclose(solved(mdps).gain, best, atol=1e-5)


def test_a_continuation_is_refused():
    mdps = models(np.float32)
    with pytest.raises(tab.InvalidModelError, match="continuation"):
        tab.mdp.average_reward(dataclasses.replace(mdps, continuation=mdps.rewards))


def test_limiting_distribution():
    mdps = models(np.float32)
    policies = mixed_policies(mdps)
    shares = np.asarray(tab.mdp.stationary_distribution(mdps, policies))
    assert (shares >= 0).all()
    for i, mdp in enumerate(unbatch(mdps)):
        limit = evaluated(mdp, policies[i].astype(float))[2]
        np.testing.assert_allclose(shares[i], mdp.initial @ limit, atol=1e-5)


def test_a_policy_and_its_derivatives(x64):
    """Along a direction that also opens new ways out of the transient states."""
    mdps = models(np.float64)
    policies, rng = mixed_policies(mdps), np.random.default_rng(2)
    singles = unbatch(mdps)
    transient = [np.diag(evaluated(m, p)[2]) < 1e-9 for m, p in zip(singles, policies, strict=True)]
    movable = (np.asarray(mdps.transitions) > 0) | np.array(transient)[..., None, None]
    start = (np.asarray(mdps.transitions), np.asarray(mdps.rewards), policies)
    direction = tuple(
        m * rng.random(x.shape) for m, x in zip((movable, 1, policies), start, strict=True)
    )
    weights = rng.normal(size=(2, COUNT, STATES))

    def ours(t):
        moves, rewards, policy = (x + t * d for x, d in zip(start, direction, strict=True))
        mdp = dataclasses.replace(mdps, transitions=moves, rewards=rewards)
        result = tab.mdp.average_reward(mdp, policy=policy)
        return (weights * jnp.stack([result.gain, result.bias])).sum()

    def exact(t):
        moves, rewards, policy = (x + t * d for x, d in zip(start, direction, strict=True))
        policy /= policy.sum(-1, keepdims=True)
        moved = unbatch(dataclasses.replace(mdps, transitions=moves, rewards=rewards))
        answers = [evaluated(m, p)[:2] for m, p in zip(moved, policy, strict=True)]
        return (weights * np.swapaxes(answers, 0, 1)).sum()

    value, slope = jax.jit(jax.value_and_grad(ours))(0.0)
    here, near, far = exact(0), exact(1e-6), exact(2e-6)
    np.testing.assert_allclose(value, here, rtol=1e-10)
    np.testing.assert_allclose(slope, (4 * near - 3 * here - far) / 2e-6, rtol=1e-5)


def test_hard_chains_in_float32():
    """The five-state chain, a rare exit to a better class, and classes whose gains tie."""
    base = unbatch(models(np.float32))[0]
    eye = np.eye(STATES)
    effects = np.stack([eye[[1, 2, 3, 4, 4]], eye[[0] * 5]], 1)
    paid = np.stack([10 * eye[4], np.full(5, 2)], 1)
    strens = (0.8 * effects + 0.2 * effects[:, ::-1], 0.8 * paid + 0.2 * paid[:, ::-1])
    stay_or_leak = np.stack([eye, (1 - 1e-4) * eye + 1e-4 * eye[4]], 1)
    rare = (stay_or_leak, np.stack([[1, 1, 1, 1, 1.01], 1.01 * eye[4]], 1))
    cycles = np.stack([eye[[1, 2, 0, 3, 0]], eye[[3, 3, 3, 3, 3]]], 1)
    tied = (cycles, np.repeat([[0.1], [0.2], [0.3], [0.2], [5]], 2, 1))
    moves, rewards = (
        np.resize(x, (COUNT, *x[0].shape)) for x in zip(strens, rare, tied, strict=True)
    )
    plain = dataclasses.replace(
        base,
        transitions=moves,
        rewards=rewards,
        legal=base.legal | True,
        terminal=base.terminal & False,
    )
    full = jax.tree.map(
        lambda x, y: jnp.array(np.broadcast_to(x, y.shape)), plain, models(np.float32)
    )
    result = solved(full)
    expected = np.repeat([[3.6768], [1.01], [0.2]], STATES, 1)
    np.testing.assert_allclose(result.gain[:3], expected, rtol=1e-5)


@pytest.mark.exhaustive
def test_a_long_queue_and_a_chain_that_rounding_cuts_in_two():
    """The far end of a stable queue has probability 1e-35, whichever end comes first."""
    state = np.arange(200)
    up = np.stack([np.full(200, 0.4), np.full(200, 0.6), np.where(state < 100, 0.4, 0.6)])
    successors = np.stack([np.maximum(state - 1, 0), np.minimum(state + 1, 199)], 1)[:, None]
    chances = np.stack([1 - up, up], -1)[:, :, None]
    queues = tab.SparseMDP(successors, chances, np.zeros((200, 1)), 1, initial=1.0 * (state == 0))
    with pytest.warns(tab.ConvergenceWarning, match=r"STALLED: problem \[2\]"):
        shares = np.asarray(tab.mdp.stationary_distribution(queues, 0 * state))
    geometric = (2 / 3) ** state / 3
    np.testing.assert_allclose(shares[:2], [geometric, geometric[::-1]], atol=2e-6)
    assert np.isnan(shares[2]).all()


@pytest.mark.exhaustive
def test_many_classes_and_long_periods():
    states = 20_000
    state = np.arange(states)
    rewards = np.random.default_rng(3).random(states)
    successors = np.stack([state, (state + 1) % states, state // 100 * 100 + (state + 1) % 100])
    mdps = tab.SparseMDP(successors[..., None, None], np.ones((states, 1, 1)), rewards[:, None], 1)
    result = tab.mdp.average_reward(mdps, policy=0 * state)
    gains = [rewards, np.full(states, rewards.mean()), rewards.reshape(-1, 100).mean(1).repeat(100)]
    np.testing.assert_allclose(result.gain, gains, atol=1e-5)
    bias = -np.cumsum(np.roll(rewards - rewards.mean(), 1))
    np.testing.assert_allclose(np.asarray(result.bias)[1], bias - bias.mean(), atol=2e-2)
    from_first = dataclasses.replace(mdps, initial=1.0 * (state == 0))
    shares = [(state < length) / length for length in (1, states, 100)]
    np.testing.assert_allclose(
        tab.mdp.stationary_distribution(from_first, 0 * state), shares, rtol=1e-3, atol=1e-7
    )
