"""The traced bounds and planner, against brute force and plain iteration in NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_tab as tab
from jaxrl_tab import pomdp as P
from tests.pomdp.expectimax import beliefs_of, optimal_values, random_model


def models_and_batch(discount):
    models = [random_model(seed, discount, ending=seed % 2 == 1) for seed in range(8)]
    return models, jax.tree.map(lambda *x: jnp.stack(x), *models)


def iterated(model, later, horizon):
    moves, shows, paid, extra, final = (
        np.asarray(vars(model)[x], float)
        for x in ("transitions", "observations", "rewards", "transition_rewards", "terminal_values")
    )
    paid, q_values = paid + (moves * extra).sum(2), final[:, None].repeat(2, 1)
    for _ in range(horizon or 300):
        backed = paid + float(model.discount) * later(moves, shows, q_values)
        q_values = np.where(np.asarray(model.terminal)[:, None], final[:, None], backed)
    return q_values.T


RULES = {
    P.blind_bound: (-1, lambda t, o, q: np.einsum("sat,ta->sa", t, q)),
    P.qmdp_bound: (1, lambda t, o, q: t @ q.max(1)),
    P.informed_bound: (1, lambda t, o, q: np.einsum("sat,atz,tb->sazb", t, o, q).max(3).sum(2)),
}


@pytest.mark.parametrize("bound", RULES)
@pytest.mark.parametrize(("horizon", "discount"), [(None, 0.9), (4, 1.0)])
def test_each_bound_solves_its_equation_from_the_safe_side(bound, horizon, discount):
    models, batch = models_and_batch(discount)
    found, (sign, later) = bound(batch, horizon=horizon), RULES[bound]
    exact = np.stack([iterated(model, later, horizon) for model in models])
    margin = sign * (found.at(0).alpha_vectors - exact)
    assert 0 <= margin.min() <= margin.max() < 0.01
    start = np.einsum("bas,bs->ba", exact, batch.initial).max(1)
    np.testing.assert_allclose(found.start_value, start, atol=0.01)


@pytest.mark.parametrize(("horizon", "discount"), [(None, 0.2), (4, 1.0)])
def test_point_based_is_sound_everywhere_and_tight_at_the_start(horizon, discount):
    models, batch = models_and_batch(discount)
    solution = P.point_based(batch, horizon=horizon)
    beliefs = np.stack([beliefs_of(model) for model in models], 1)
    exact = np.stack(
        [optimal_values(x, beliefs[:, i], horizon or 8) for i, x in enumerate(models)], 1
    )
    assert (P.value(solution, beliefs, time=0) <= exact + 2e-5).all()
    np.testing.assert_allclose(solution.lower_bound, exact[0], atol=0.01)
    assert (solution.upper_bound >= exact[0] - 2e-5).all()


def test_two_states_that_swap_have_the_right_vector():
    swap = tab.POMDP(jnp.eye(2)[::-1, None], jnp.ones((1, 2, 1)), [[1], [0]], 0.5)
    for solution in P.point_based(swap, jnp.eye(2), horizon=2), tab.solve(swap, horizon=2):
        np.testing.assert_allclose(solution.alpha_vectors[0, 0], [1, 0.5], atol=1e-5)


def test_the_tiger_is_heard_twice_before_a_door_opens():
    solution = P.point_based(tab.problems.tiger())
    assert 19.371368 - 0.005 < solution.lower_bound <= 19.371368
    left = np.array([0.5, 0.85, 0.97, 0.03])
    assert P.act(solution, np.stack([left, 1 - left], 1)).tolist() == [0, 0, 2, 1]


def test_bad_calls_name_their_cause():
    tiger = tab.problems.tiger()
    with pytest.raises(tab.InvalidModelError, match="discount 1 needs horizon="):
        P.point_based(dataclasses.replace(tiger, discount=jnp.ones_like(tiger.discount)))
    with pytest.raises(ValueError, match="use fewer"):
        P.point_based(tiger, points=10**6)
    with pytest.raises(TypeError, match="expected a POMDP"):
        P.qmdp_bound(tiger.underlying())
    vectors = P.AlphaVectors([[1, 0], [0, 1]], [0, 1])
    with pytest.raises(tab.InvalidModelError, match="the belief sums to 2"):
        P.act(vectors, [1, 1])
    with pytest.raises(TypeError, match="give time="):
        P.act(tab.solve(tiger, horizon=2), [1, 0])


def test_a_ruinous_state_that_can_be_avoided_costs_no_accuracy():
    tiger, dead = tab.problems.tiger(), np.arange(3) == 2
    moves = np.pad(tiger.transitions, ((0, 1), (0, 1), (0, 1)))
    moves[2], moves[:, 3] = dead, dead
    shows = np.pad(tiger.observations, ((0, 1), (0, 1), (0, 0)), constant_values=0.5)
    rewards = np.pad(tiger.rewards, ((0, 1), (0, 1))) - 1e6 * dead[:, None]
    trap = tab.POMDP(moves, shows, rewards, 0.95, initial=[0.5, 0.5, 0])
    for solver in tab.solve, P.point_based, P.value_iteration:
        assert 19.35 < solver(trap).lower_bound < 19.3714


def test_the_informed_bound_does_not_move_as_a_sensor_becomes_perfect():
    def bound(accuracy):
        return P.informed_bound(tab.problems.tiger(accuracy=accuracy), horizon=3).start_value

    assert abs(jax.grad(bound)(1.0)) < 1e-3
