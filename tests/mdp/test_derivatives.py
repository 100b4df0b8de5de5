"""Derivatives against closed forms. The contract suite checks them against finite differences."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_tab as tab
from jaxrl_tab.mdp._search import linear, refinement
from jaxrl_tab.models.rows import Table
from tests import support

pytestmark = pytest.mark.usefixtures("discounted_only")


def linear_systems(states, dtype, discounts=(0.5, 0.99)):
    rng = np.random.default_rng(states)
    cases = itertools.product(support.FAMILIES, discounts, range(2))
    return support.batch_of(
        [support.random_model(rng, f, states, 3, g) for f, g, _ in cases], dtype
    )


def assert_both_modes(jit, mdps, tolerance, policies=None):
    """Compare a gradient and a tangent in the rewards with NumPy's inverse."""
    direction = np.random.default_rng(0).normal(size=mdps.rewards.shape).astype(mdps.rewards.dtype)

    def derivatives(mdps):
        def values(rewards):
            changed = dataclasses.replace(mdps, rewards=rewards)
            result = tab.solve(changed) if policies is None else tab.evaluate(changed, policies)
            return result.values, result

        out, tangent, result = jax.linearize(values, mdps.rewards, has_aux=True)
        return (
            result,
            tangent(direction),
            jax.linear_transpose(tangent, direction)(jnp.ones_like(out))[0],
        )

    result, tangents, gradients = jax.device_get(jit(derivatives)(mdps))
    for i, mdp in enumerate(support.unbatch(mdps)):
        transitions, _, discount = support.plain_arrays(mdp)
        weights = np.eye(mdp.num_actions)[result.policy[i]] if policies is None else policies[i]
        weights = np.where(mdp.terminal[:, None], 0, weights)
        chain = np.einsum("sa,sat->st", weights, transitions).astype(float)
        inverse = np.linalg.inv(np.eye(len(chain)) - discount * chain)
        tangent, visits = inverse @ (weights * direction[i]).sum(1), inverse.sum(0)
        assert np.abs(tangents[i] - tangent).max() <= tolerance * np.abs(tangent).max(), i
        assert np.abs(gradients[i] - visits[:, None] * weights).sum() <= tolerance * visits.sum(), i


@pytest.mark.parametrize(
    ("tuning", "states", "dtype", "mixed"),
    [
        ("cpu", 7, np.float32, False),
        ("cpu", 45, np.float32, False),
        ("cpu", 100, np.float64, True),
        ("accelerator", 45, np.float32, False),
    ],
)
def test_forward_and_reverse_on_every_path(tuning, states, dtype, mixed):
    mdps = linear_systems(states, dtype)
    policies = support.random_policies(np.random.default_rng(0), mdps) if mixed else None
    with jax.enable_x64(dtype == np.float64), support.tuned_for(tuning) as jit:
        assert_both_modes(jit, mdps, 2e-4 if dtype == np.float32 else 2e-9, policies)


@pytest.mark.parametrize("states", [5, 40])
def test_the_gradient_in_transitions_is_that_of_normalised_rows(states, x64):
    mdp = tab.problems.garnet(jax.random.key(0), states=states, actions=2, discount=0.9)
    policy = tab.mdp.policy_iteration(mdp).policy

    def unrolled(transitions, rewards, discount):
        chosen = (jnp.arange(states), policy)
        chain = transitions[chosen] / transitions[chosen].sum(1, keepdims=True)
        return jnp.linalg.solve(jnp.eye(states) - discount * chain, rewards[chosen]).mean()

    expected = jax.grad(unrolled, (0, 1, 2))(mdp.transitions, mdp.rewards, 0.9)
    gradient = jax.grad(lambda m: tab.solve(m).start_value)(mdp)
    assert np.abs(expected[0][mdp.transitions == 0]).max() > 1e-3
    for ours, theirs in zip(jax.tree.leaves(gradient), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-7)


def test_a_jacobian_is_the_resolvent():
    mdp = tab.problems.garnet(jax.random.key(0), states=40, actions=1, batch=2, discount=0.9)

    def values(reward):
        return tab.solve(dataclasses.replace(mdp, rewards=reward[:, None])).values

    expected = np.linalg.inv(np.eye(40) - 0.9 * np.asarray(mdp.transitions[:, :, 0]))
    np.testing.assert_allclose(jax.jit(jax.jacfwd(values))(jnp.ones(40)), expected, atol=1e-4)


def test_policy_gradient_is_occupancy_times_advantage_even_at_zero_probability(x64):
    mdp = tab.problems.forest(discount=0.9)
    policy = np.array([[1.0, 0.0], [0.5, 0.5], [0.0, 1.0]])
    gradient = jax.grad(lambda p: tab.evaluate(mdp, p).start_value)(policy)
    transitions, rewards = np.asarray(mdp.transitions), np.asarray(mdp.rewards)
    values = support.exact_values(mdp, policy)
    visits = np.linalg.solve(
        np.eye(3) - 0.9 * np.einsum("sa,sat->ts", policy, transitions), np.ones(3) / 3
    )
    advantage = rewards + 0.9 * transitions @ values - values[:, None]
    np.testing.assert_allclose(gradient, visits[:, None] * advantage, atol=1e-7)


def test_initial_gets_the_values_and_init_gets_nothing():
    mdp = tab.problems.forest(discount=0.9)

    def start_value(initial, init):
        return tab.solve(dataclasses.replace(mdp, initial=initial), init=init).start_value

    for_initial, for_init = jax.grad(start_value, (0, 1))(jnp.array([1.0, 0, 0]), jnp.ones(3))
    np.testing.assert_allclose(for_initial, [26.244, 29.484, 33.484], rtol=1e-4)
    np.testing.assert_array_equal(for_init, 0)


def test_bad_problems_leave_gradients_of_shared_arrays_finite():
    base = tab.problems.garnet(jax.random.key(0), states=5, actions=2, discount=0.9)
    rewards = jnp.stack([base.rewards, base.rewards.at[0, 0].set(jnp.nan), base.rewards])
    mdps = tab.MDP(
        base.transitions, rewards, jnp.array([0.9, 0.9, 1.5]), transition_rewards=base.transitions
    )

    def loss(mdps):
        solution = tab.solve(mdps)
        return jnp.where(
            solution.converged, solution.start_value + solution.q_values.sum((1, 2)), 0
        ).sum()

    gradient = jax.jit(jax.grad(loss))(mdps)
    assert all(np.isfinite(x).all() and np.abs(x).max() > 0 for x in jax.tree.leaves(gradient))
    np.testing.assert_array_equal(gradient.rewards[1:], 0)


@pytest.mark.parametrize("states", [3, 40])
def test_a_failed_linear_solve_gives_nan(states):
    singular = refinement.System(
        Table(jnp.eye(states)[:, None]),
        jnp.zeros(states, jnp.int32),
        jnp.float32(1),
        jnp.zeros(states, bool),
    )
    solve = jax.jit(lambda system: linear.solve(system, jnp.ones(states), transposed=False))
    assert np.isnan(solve(singular)).all()
