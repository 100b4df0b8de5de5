"""The models of options, against a sum over their durations in NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_tab as tab
from jaxrl_tab.mdp import Options, semi_mdp, subgoal_options, with_primitives


def random_case(seed, discount):
    rng = np.random.default_rng(seed)
    mdp = tab.MDP(
        rng.dirichlet(np.full(6, 0.3), (6, 2)),
        rng.normal(size=(6, 2)),
        jnp.float32(discount),
        terminal=np.arange(6) == 4,
        terminal_values=rng.normal(size=6),
        continuation=rng.uniform(0.8, 1, (6, 2)) if seed % 2 else np.ones((6, 2)),
    )
    stopping = rng.choice([0, 0.4, 1], (3, 6))
    return mdp, Options(rng.random((3, 6)) < 0.8, rng.dirichlet([1, 1], (3, 6)), stopping)


def by_durations(mdp, policy, stopping):
    moves, paid, factor = (
        np.asarray(x, float) for x in (mdp.transitions, mdp.rewards, mdp.continuation)
    )
    step = float(mdp.discount) * np.einsum("sa,sat->st", policy * factor, moves)
    stopping, running, reward, model = np.maximum(stopping, mdp.terminal), np.eye(6), 0, 0
    for _ in range(3000):
        reward, running = reward + running @ (policy * paid).sum(1), running @ step
        model, running = model + running * stopping, running * (1 - stopping)
    return reward, model


def test_models_sum_over_every_duration():
    cases = [random_case(seed, x) for seed, x in enumerate([0.9, 0.9, 1, 1, 0, 0.5])]
    semi = semi_mdp(*jax.tree.map(lambda *x: jnp.stack(x), *cases))
    live = np.arange(6) != 4
    for i, (mdp, options) in enumerate(cases):
        for k in range(3):
            reward, model = by_durations(
                mdp, *map(np.asarray, (options.policy[k], options.stopping[k]))
            )
            ours = mdp.discount * semi.continuation[i, :, k, None] * semi.transitions[i, :, k]
            np.testing.assert_allclose(ours[live], model[live], atol=2e-5)
            np.testing.assert_allclose(semi.rewards[i, live, k], reward[live], rtol=2e-5, atol=2e-5)
    assert (semi.continuation[2, live] == 1).all()
    np.testing.assert_array_equal(semi.legal[0], cases[0][1].initiation.T)


@pytest.mark.exhaustive
def test_in_four_rooms_hallways_need_fewer_sweeps_and_change_no_value():
    rooms = tab.problems.four_rooms()
    hallways = tab.problems.hallway_options(rooms)
    assert hallways.initiation.sum(1).tolist() == [26, 26, 31, 30, 20, 21, 26, 26]
    exact, both = tab.solve(rooms), semi_mdp(rooms, with_primitives(rooms, hallways))
    found = tab.solve(both)
    assert abs(found.values - exact.values).max() <= found.error_bound + exact.error_bound + 1e-6

    def sweeps(model):
        values = np.asarray(tab.solve(model, horizon=40).values)[::-1]
        return (values >= 0.5 * np.asarray(exact.values) - 1e-4).all(1).argmax()

    assert sweeps(semi_mdp(rooms, hallways)) <= 3
    assert sweeps(both) <= 3
    assert sweeps(rooms) > 15


def test_a_subgoal_is_reached_by_the_shortest_way_inside_its_region():
    world = tab.problems.grid_world(["...", ".#.", "..G"], discount=0.1, step_reward=5.0)
    goal, cells = np.arange(9)[None] == 2, np.arange(9)[None]
    options = subgoal_options(world, goal.repeat(2, 0), np.vstack([cells >= 0, cells != 1]))
    assert np.flatnonzero(options.initiation[0]).tolist() == [0, 1, 3, 5, 6, 7]
    assert options.policy[0, [0, 1, 3, 5, 6, 7]].tolist() == [1, 1, 0, 0, 0, 3]
    assert np.flatnonzero(options.initiation[1]).tolist() == [5]
    np.testing.assert_array_equal(options.stopping, ~options.initiation)


def test_bad_options_are_named():
    mdp, options = random_case(0, 0.9)
    with pytest.raises(
        tab.InvalidModelError, match="stopping probability of option 0, state 0 is 2"
    ):
        semi_mdp(mdp, dataclasses.replace(options, stopping=options.stopping.at[0, 0].set(2)))
    always = np.ones((1, 6), bool)
    with pytest.raises(tab.InvalidModelError, match="action 7 in option 0, state 0"):
        semi_mdp(mdp, Options(always, 7 * always, always))
    circle = tab.MDP.from_successors([[1], [0]], [[1], [1]], 1.0)
    with pytest.raises(tab.InvalidModelError, match="from option 0, state 0 the option may never"):
        semi_mdp(circle, Options([[True] * 2], [[0, 0]], [[0, 0]]))


def test_a_sparse_model_has_the_same_options():
    mdp, options = random_case(0, 0.9)
    sparse = tab.SparseMDP.from_dense(mdp)
    found, expected = (semi_mdp(x, with_primitives(x, options)) for x in (sparse, mdp))
    np.testing.assert_allclose(found.transitions, expected.transitions, atol=1e-6)
