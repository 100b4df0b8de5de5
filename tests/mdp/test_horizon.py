"""Planning over a finite horizon."""

import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_tab as tab
from benchmarks import reference
from tests.support import (
    FAMILIES,
    KINDS,
    batch_of,
    plain_arrays,
    random_model,
    random_policies,
    unbatch,
)


def induct(stages, policies=None, temperature=None):
    """`[H + 1, S]` values of a list of models, in extended precision."""
    values = [np.asarray(stages[-1].terminal_values, reference.WIDE)]
    for time, stage in reversed(list(enumerate(stages))):
        table, rewards, discount = plain_arrays(stage)
        factors = 1 if stage.continuation is None else np.asarray(stage.continuation)
        q_values = rewards + discount * (factors * (table @ values[-1]))
        best = q_values.max(1)
        if policies is not None:
            weights = reference.normalised(policies[time])
            best = (weights * np.where(weights > 0, q_values, 0)).sum(1)
        elif temperature is not None:
            bonus = np.log(np.exp((q_values - best[:, None]) / temperature).sum(1))
            best += np.where(stage.terminal, 0, temperature * bonus)
        values.append(best)
    return np.array(values[::-1])


def assert_within_bound(result, exact):
    result = jax.device_get(result)
    assert result.converged.all()
    assert (np.abs(result.values - exact).max((-2, -1)) <= result.error_bound).all()


@pytest.mark.parametrize(
    ("kind", "states", "families"),
    [(kind, 6, FAMILIES) for kind in KINDS] + [("dense", 70, ("cycle", "garnet", "walk"))],
)
def test_random_models(kind, states, families):
    rng = np.random.default_rng(0)
    models = [random_model(rng, x, states, 3, discount) for x in families for discount in (0.9, 1)]
    mdps = batch_of(models, np.float32)
    if states > 6:  # Rows that do not count must be sparse too, for the table to be compressed.
        mdps = dataclasses.replace(
            mdps, transitions=np.where(mdps.live()[..., None], mdps.transitions, 0)
        )
    solution = tab.solve(KINDS[kind](mdps), horizon=30)
    assert solution.policy.shape == (len(models), 30, states)
    assert_within_bound(solution, np.array([induct([mdp] * 30) for mdp in unbatch(mdps)]))
    earned = [
        induct([m] * 30, np.eye(3)[p]) for m, p in zip(unbatch(mdps), solution.policy, strict=True)
    ]
    np.testing.assert_allclose(solution.values, np.array(earned, float), atol=1e-4)


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_every_field_may_vary_in_time(kind):
    rng = np.random.default_rng(1)
    stages = batch_of([random_model(rng, "garnet", 5, 3, x) for x in (1, 0.5, 0.9, 1)], np.float32)
    stages = dataclasses.replace(stages, continuation=rng.uniform(0.5, 1.5, (4, 5, 3)))
    model, policies = tab.TimeVarying(KINDS[kind](stages)), random_policies(rng, stages)
    assert_within_bound(tab.solve(model), induct(unbatch(stages)))
    assert_within_bound(tab.evaluate(model, policies), induct(unbatch(stages), policies))
    soft = tab.solve(model, temperature=[0.5, 2])
    assert_within_bound(soft, np.array([induct(unbatch(stages), temperature=x) for x in (0.5, 2)]))
    acting = ~stages.terminal
    np.testing.assert_allclose(
        (0.5 * soft.log_policy[0])[acting],
        (soft.q_values - soft.values[:, :-1, :, None])[0][acting],
        atol=1e-5,
    )


def test_textbook_answers():
    inventory = tab.solve(tab.problems.inventory(discount=1), horizon=3)
    np.testing.assert_allclose(inventory.values[0], np.array([67, 129, 194, 227]) / 16, rtol=1e-6)
    np.testing.assert_array_equal(inventory.policy[:, 0], [3, 2, 0])

    lake = tab.from_gymnasium(gymnasium.make("FrozenLake-v1"), discount=1)
    solution = tab.solve(lake, horizon=100)
    assert solution.start_value == pytest.approx(0.744190, abs=2e-6)
    assert tab.evaluate(lake, solution.policy, horizon=100).start_value == pytest.approx(
        0.744190, abs=2e-6
    )

    def step(state, action, slipped):
        forward = action == slipped
        return jnp.where(forward, jnp.minimum(state + 1, 4), 0), jnp.where(
            forward, 10 * (state == 4), 2
        )

    chain = tab.SparseMDP.from_function(step, [0.8, 0.2], 1, states=5, actions=2)
    assert tab.solve(chain, horizon=1000).values[0, 0] == pytest.approx(3665.83, abs=0.05)


def test_no_steps_leave_the_terminal_values():
    forest = dataclasses.replace(tab.problems.forest(discount=0.9), terminal_values=[1, 2, 6])
    solution = tab.solve(forest, horizon=0)
    assert solution.policy.shape == (0, 3)
    assert solution.start_value == pytest.approx(3)


def test_the_gradient_in_varying_rewards_is_the_chance_of_each_choice():
    forest = tab.problems.forest(discount=1)

    def start_value(rewards):
        solution = tab.solve(tab.TimeVarying(dataclasses.replace(forest, rewards=rewards)))
        return solution.start_value, solution.policy

    gradient, policy = jax.grad(start_value, has_aux=True)(jnp.stack([forest.rewards] * 4))
    chances = np.full(3, 1 / 3)
    for time in range(4):
        flows = chances[:, None] * np.eye(2)[policy[time]]
        np.testing.assert_allclose(gradient[time], flows, atol=1e-6)
        chances = np.einsum("sa,sat->t", flows, forest.transitions)


FOREST = tab.problems.forest(discount=0.9)
SEASONS = tab.TimeVarying(dataclasses.replace(FOREST, discount=[0.9, 0.9, 2]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tab.solve(FOREST, horizon=-1), "horizon must be a Python integer"),
        (lambda: tab.solve(FOREST, horizon=2.5), "horizon must be a Python integer"),
        (lambda: tab.solve(FOREST, horizon=10**12), "more than 2³¹"),
        (lambda: tab.solve(FOREST, horizon=2, init=[0, 0, 0]), "see terminal_values"),
        (lambda: tab.solve(SEASONS, horizon=4), "varies over 3 steps"),
        (lambda: tab.solve(SEASONS), "at step 2, the discount is 2"),
        (lambda: tab.solve(tab.TimeVarying(FOREST)), "an axis for time"),
        (lambda: tab.evaluate(FOREST, np.zeros((4, 3), int), horizon=5), r"5 or 1, S\]"),
        (lambda: tab.evaluate(FOREST, np.array([0, 2**32, 0]), horizon=1), "fit in 32 bits"),
        (lambda: tab.mdp.simulate(jax.random.key(0), SEASONS, [0] * 3, steps=3), "own horizon"),
        (lambda: tab.mdp.policy_iteration(SEASONS), "only for planning over its horizon"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
