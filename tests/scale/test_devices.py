"""Batches and single models that are split over four devices."""

import dataclasses

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding

import jaxrl_tab as tab
from tests import support
from tests.games.zero_sum import relative_exploitability
from tests.scale.models import (
    DISCOUNT,
    Collective,
    arrays,
    assert_exact,
    collectives,
    exact_gradients,
    exact_values,
)

pytestmark = pytest.mark.skipif(jax.device_count() != 4, reason="needs four devices")
CLOSE = {"rtol": 1e-3, "atol": 1e-3}
both_axis_types = pytest.mark.parametrize("axis_type", [AxisType.Explicit, AxisType.Auto], ids=str)


def mesh_of(axis_type, **sizes):
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), (axis_type,) * len(sizes))


def put(tree, mesh, *spec):
    return jax.device_put(tree, NamedSharding(mesh, jax.P(*spec)))


def part(array):
    return array.addressable_shards[0].data.shape


def solve(transitions, rewards):
    return tab.solve(tab.MDP(transitions, rewards, DISCOUNT))


@both_axis_types
def test_a_split_batch_stays_split_and_sends_nothing(axis_type):
    problems = arrays(8)
    placed = put(problems, mesh_of(axis_type, x=4), "x")
    compiled = jax.jit(solve).lower(*placed).compile()
    assert collectives(compiled) == []
    for solution in (solve(*placed), compiled(*placed)):
        assert_exact(solution, *problems)
        assert part(solution.q_values) == (2, 5, 2)


@both_axis_types
def test_the_gradient_in_a_shared_table_is_summed_once(axis_type):
    tables, rewards = arrays(8)
    mesh = mesh_of(axis_type, x=4)
    placed = put(tables[0], mesh), put(rewards, mesh, "x")
    gradient = jax.grad(lambda *x: solve(*x).start_value.sum(), (0, 1))
    compiled = jax.jit(gradient).lower(*placed).compile()
    assert collectives(compiled) == [Collective(tables[0].size, nested=False)]
    results = [compiled(*placed)]
    if axis_type == AxisType.Explicit:  # Only then does JAX treat a gradient outside `jit` apart.
        with jax.set_mesh(mesh):
            results.append(gradient(*placed))
    in_table, in_rewards = zip(*(exact_gradients(tables[0], x) for x in rewards), strict=True)
    for found in results:
        np.testing.assert_allclose(found[0], sum(in_table), **CLOSE)
        np.testing.assert_allclose(found[1], in_rewards, **CLOSE)
        assert part(found[1]) == (2, 5, 2)


def test_a_grid_on_two_mesh_axes_with_an_argument_from_the_host():
    tables, rewards = arrays(4)
    mesh = mesh_of(AxisType.Explicit, x=2, y=2)
    grid = tab.MDP(put(tables[:, None], mesh, "x"), put(rewards, mesh, "y"), DISCOUNT)
    values = np.float32(np.arange(20).reshape(4, 5))
    found = tab.mdp.q_values(grid, values)
    expected = rewards + DISCOUNT * np.einsum("isat,jt->ijsa", tables, values)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert part(found) == (2, 2, 5, 2)


def test_a_split_along_time_needs_no_number_of_states():
    tables, rewards = arrays(4)
    plan = tab.solve(tab.TimeVarying(tab.shard(tab.MDP(tables, rewards, DISCOUNT))))
    values = np.zeros(5)
    for table, paid in zip(tables[::-1], rewards[::-1], strict=True):
        values = (paid + DISCOUNT * table @ values).max(1)
    np.testing.assert_allclose(plan.values[0], values, rtol=1e-5)


def test_vmap_over_an_explicit_axis():
    problems = arrays(8)
    solution = jax.vmap(solve)(*put(problems, mesh_of(AxisType.Explicit, x=4), "x"))
    assert_exact(solution, *problems)
    assert part(solution.values) == (2, 5)


@pytest.mark.parametrize(
    ("kind", "discount", "options"),
    [
        ("sparse", 0.9, {"temperature": 0.1}),
        ("operator", 1, {}),
        ("dense", 0.9, {"horizon": 3}),
    ],
)
def test_inside_a_users_shard_map(kind, discount, options):
    tables, rewards = arrays(4)
    mesh = mesh_of(AxisType.Explicit, x=4)

    def total(rewards, tables):
        mdps = support.KINDS[kind](tab.MDP(tables, rewards, discount))
        return tab.solve(mdps, **options).start_value.sum()

    mapped = jax.shard_map(jax.grad(total), mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
    program = jax.jit(mapped).lower(*put((rewards, tables), mesh, "x")).as_text()
    assert "all_reduce" not in program


def one_large_model(kind):
    """With its dense arrays, and the field that holds its probabilities."""
    (table,), (rewards,) = arrays(1, states=96, actions=6)
    if kind == "dense":
        return tab.on_host(tab.MDP, table, rewards, DISCOUNT), table, rewards, "transitions"
    successors = np.argsort(-table)[..., :16]
    chances = np.take_along_axis(table, successors, 2)
    mdp = tab.on_host(tab.SparseMDP, successors, chances, rewards, DISCOUNT)
    return mdp, table, rewards, "probabilities"


def compiled_in_parts(function, mdp, field):
    """The results, after checking that only a vector or two travel and no table is put together."""

    def of_arrays(mdp):
        return function(dataclasses.replace(mdp, discount=DISCOUNT))

    compiled = jax.jit(of_arrays).lower(mdp).compile()
    states, *rest = getattr(mdp, field).shape
    assert states <= max(x.numbers for x in collectives(compiled)) <= 2 * states
    program = compiled.as_text()
    assert f"[{states // 4},{rest[0]},{rest[1]}]" in program
    assert f"{states},{rest[0]},{rest[1]}]" not in program
    assert f"{states},{states}]" not in program
    return compiled(mdp)


@pytest.mark.parametrize("kind", ["sparse", "dense"])
def test_one_model_split_by_states_is_solved_and_differentiated(kind):
    host, table, rewards, field = one_large_model(kind)

    def solved(mdp):
        def start_value(chances, rewards):
            solution = tab.solve(dataclasses.replace(mdp, rewards=rewards, **{field: chances}))
            return solution.start_value, solution

        return jax.grad(start_value, (0, 1), has_aux=True)(getattr(mdp, field), mdp.rewards)

    gradients, solution = compiled_in_parts(solved, tab.shard(host, by="states"), field)
    assert_exact(solution, table, rewards[None])
    in_table, in_rewards = exact_gradients(table, rewards)
    if kind == "sparse":
        in_table = np.take_along_axis(in_table, host.successors, 2)
    np.testing.assert_allclose(gradients[0], in_table, **CLOSE)
    np.testing.assert_allclose(gradients[1], in_rewards, **CLOSE)
    assert (part(solution.q_values), part(gradients[0])[0]) == ((24, 6), 24)


@pytest.mark.parametrize(
    ("kind", "axis_type"), [("sparse", AxisType.Explicit), ("dense", AxisType.Auto)]
)
def test_one_model_split_by_states_is_evaluated_and_planned_over_a_horizon(kind, axis_type):
    host, table, rewards, field = one_large_model(kind)
    policy = np.full(rewards.shape, 1 / 6)
    evaluation, plan = compiled_in_parts(
        lambda mdp: (tab.evaluate(mdp, policy), tab.solve(mdp, horizon=8)),
        tab.shard(host, by="states", mesh=mesh_of(axis_type, states=4)),
        field,
    )
    assert_exact(evaluation, table, rewards[None], [policy])
    values = np.zeros(96)
    for _ in range(8):
        values = (rewards + DISCOUNT * table @ values).max(1)
    np.testing.assert_allclose(plan.values[0], values, rtol=1e-5)
    assert part(plan.values) == (9, 24)


@pytest.mark.parametrize("by", ["batch", "states"])
def test_an_error_names_the_problem_on_its_device(by):
    tables, rewards = arrays(4, states=8)
    tables[3, 6, 1] *= 2
    mdps = tab.shard(tab.MDP(tables, rewards, DISCOUNT), by=by)
    with pytest.raises(tab.InvalidModelError, match=r"problem \[3\].*state 6, action 1 sum to 2"):
        tab.mdp.greedy_policy(mdps, np.zeros(8))


def test_shard_replicates_what_lacks_the_axis():
    tables, rewards = arrays(4, states=8)
    initial = np.full((1, 1, 8), 1 / 8)
    large = np.full((4, 1, 8, 2), 2**40)
    mdps = tab.on_host(tab.MDP, tables, large, [[0.5]] * 4, initial=initial)

    def parts(mdps):
        return [part(x) for x in (mdps.transitions, mdps.rewards, mdps.discount, mdps.initial)]

    assert parts(tab.shard(mdps)) == [(4, 8, 2, 8), (1, 1, 8, 2), (1, 1), (1, 1, 8)]
    assert parts(tab.shard(mdps, by="states")) == [(4, 2, 2, 8), (4, 1, 2, 2), (4, 1), (1, 1, 2)]
    np.testing.assert_array_equal(tab.shard(mdps).rewards, large)
    varying = tab.TimeVarying(tab.MDP(tables, rewards, DISCOUNT))
    assert part(tab.shard(varying, by="states").stages.rewards) == (4, 2, 2)
    with pytest.raises(ValueError, match="no batch axis"):
        tab.shard(varying)


@pytest.mark.parametrize(
    ("by", "message"),
    [("batch", "batch of 6 equally"), ("states", r"tab.pad\(mdp, states=8\)"), ("rows", "by must")],
)
def test_shard_says_why_it_cannot_split(by, message):
    with pytest.raises(ValueError, match=message):
        tab.shard(tab.MDP(*arrays(6), DISCOUNT), by=by)


def test_a_split_batch_is_not_cut_into_chunks():
    with pytest.raises(ValueError, match="shard on each chunk"):
        tab.map_chunks(tab.shard(tab.MDP(*arrays(8), DISCOUNT)), progress=False)


def test_chunks_are_split_over_devices_and_resume():
    problems = arrays(11)
    solution = tab.map_chunks(
        tab.on_host(tab.MDP, *problems, DISCOUNT),
        lambda mdps, **options: tab.solve(tab.shard(mdps), **options),
        init=exact_values(*problems),
        max_steps=0,
        chunk_size=8,
        progress=False,
    )
    assert_exact(solution, *problems)


def test_a_split_batch_of_games_stays_split():
    payoffs = np.random.default_rng(0).normal(size=(4 * 32, 2, 2)).astype(np.float32)
    best = tab.games.minimax(put(payoffs, mesh_of(AxisType.Explicit, games=4), "games"))
    assert part(best.value) == (32,)
    assert relative_exploitability(payoffs, best).max() < 1e-5
