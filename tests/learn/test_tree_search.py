"""Tree search against backward induction in NumPy, and against answers known in closed form."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_tab as tab
from jaxrl_tab.learn import Environment, search

KEY = jax.random.key(0)
STATES, ACTIONS = 6, 3
LONG = {"simulations": 20_000, "horizon": 4}
DEAR = pytest.mark.exhaustive


def random_mdp(seed, **changes):
    """With every optional part. The last state is terminal."""
    rng, table = np.random.default_rng(seed), (STATES, ACTIONS)
    parts = {
        "transitions": rng.dirichlet(np.full(STATES, 0.3), table),
        "rewards": rng.normal(size=table),
        "discount": 0.9,
        "transition_rewards": rng.uniform(-0.5, 0.5, (*table, STATES)),
        "continuation": rng.uniform(0.5, 1.1, table),
        "legal": np.arange(ACTIONS) != rng.integers(0, ACTIONS + 1, (STATES, 1)),
        "terminal": np.arange(STATES) == STATES - 1,
        "terminal_values": rng.normal(size=STATES),
    }
    return tab.MDP(**parts | changes)


def plain_mdp(transitions, rewards, **changes):
    """In the layout of `random_mdp`, so that nothing compiles again."""
    parts = {
        "discount": 1.0,
        "transition_rewards": 0 * transitions,
        "continuation": np.ones_like(rewards),
        "legal": np.ones(rewards.shape, bool),
        "terminal_values": np.zeros(STATES),
    }
    return random_mdp(0, transitions=transitions, rewards=rewards, **parts | changes)


def to_the_end():
    return np.tile(np.eye(STATES)[-1], (STATES, ACTIONS, 1)), np.zeros((STATES, ACTIONS))


def exact_q(mdp, horizon):
    m = jax.tree.map(np.asarray, mdp)
    values = m.terminal_values.astype(float)
    for _ in range(horizon):
        paid = m.rewards + (m.transitions * m.transition_rewards).sum(2)
        q = paid + m.discount * m.continuation * (m.transitions @ values)
        q = np.where(m.legal, np.where(m.terminal[:, None], m.terminal_values[:, None], q), -np.inf)
        values = q.max(1)
    return q


def from_every_state(mdp, seed=0, states=range(STATES)):
    keys = jax.random.split(jax.random.key(seed), STATES)
    return search.uct(keys, mdp, np.array(states), **LONG)


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(x, marks=DEAR) for x in range(3, 12))])
def test_root_values_approach_the_exact_ones(seed):
    mdp = random_mdp(seed)
    found, exact = from_every_state(mdp, seed), exact_q(mdp, LONG["horizon"])
    np.testing.assert_allclose(found.value, exact.max(1), atol=0.06)
    np.testing.assert_allclose(exact[np.arange(STATES), found.action], exact.max(1), atol=0.06)
    np.testing.assert_array_equal(np.isfinite(found.q_values), mdp.legal)
    assert np.sum(found.visits, 1).tolist() == [LONG["simulations"]] * (STATES - 1) + [0]
    assert not np.asarray(found.visits)[~np.asarray(mdp.legal)].any()


def test_the_reference_is_what_solve_gives():
    mdp = random_mdp(0)
    np.testing.assert_allclose(tab.solve(mdp, horizon=4).values[0], exact_q(mdp, 4).max(1), 1e-5)


@pytest.mark.parametrize("scale", [2.0**-40, pytest.param(2.0**40, marks=DEAR)])
def test_the_scale_of_the_rewards_changes_no_choice(scale):
    mdp = random_mdp(0)
    paid = ("rewards", "transition_rewards", "terminal_values")
    scaled = dataclasses.replace(mdp, **{x: np.asarray(getattr(mdp, x)) * scale for x in paid})
    first, second = from_every_state(mdp), from_every_state(scaled)
    np.testing.assert_array_equal(first.visits, second.visits)
    np.testing.assert_array_equal(np.asarray(first.value) * scale, second.value)


def test_an_illegal_action_at_depth_1_does_not_affect_the_root():
    transitions, rewards = to_the_end()
    transitions[0, 0], rewards[0], rewards[1] = np.eye(STATES)[1], (0, 2, 0), (1, 100, 0)
    found = from_every_state(plain_mdp(transitions, rewards, legal=rewards != 100))
    np.testing.assert_allclose(found.q_values[0], [1, 2, 0], atol=1e-5)


def test_each_outcome_has_its_own_child():
    """A frozen sample would give 1 or 3, and one child for both outcomes 1.5."""
    transitions, rewards = to_the_end()
    transitions[0, 0], rewards[1, 0], rewards[2, 1] = (0, 0.5, 0.5, 0, 0, 0), 1, 3
    found = from_every_state(plain_mdp(transitions, rewards))
    assert abs(found.value[0] - 2) < 0.03
    assert found.nodes[0] == 3


def test_a_rare_prize_beats_a_sure_trifle():
    transitions, rewards = to_the_end()
    transitions[0, 1], rewards[0, 0], rewards[1] = (0, 0.05, 0, 0, 0, 0.95), 0.1, 100
    found = from_every_state(plain_mdp(transitions, rewards), states=[0] * STATES)
    np.testing.assert_array_equal(found.action, 1)


def test_a_sparse_model_in_lanes_with_a_hashed_index_and_shared_nodes():
    """There are 3⁴ paths through a window of nine states."""
    states = np.arange(3000)
    successors = ((states[:, None] + np.arange(-1, 2)) % len(states))[..., None]
    rewards = np.random.default_rng(0).random((len(states), 3))
    mdp = tab.SparseMDP(successors, np.ones(successors.shape), rewards, 0.9)
    found = search.uct(KEY, mdp, states[:70], simulations=700, horizon=4)
    values = np.zeros(len(states))
    for _ in range(4):
        values = (rewards + 0.9 * values[successors[..., 0]]).max(1)
    np.testing.assert_allclose(found.value, values[:70], atol=0.02)
    assert found.nodes.max() == 1 + 3 + 5 + 7


def test_one_simulation_is_a_rollout_of_the_options():
    """Each step pays its action. Option 0 takes action 1 twice, and none may begin in state 2."""
    steps = np.minimum(np.arange(STATES) + 1, STATES - 1)
    transitions = np.repeat(np.eye(STATES)[steps][:, None], ACTIONS, 1)
    mdp = plain_mdp(transitions, np.arange(ACTIONS) * 10.0 ** np.arange(STATES)[:, None])
    options = tab.mdp.Options(
        initiation=np.array([[1, 0, 0, 0, 0, 0], [0, 1, 0, 1, 1, 0]], bool),
        policy=np.repeat([[1], [2]], STATES, 1),
        stopping=np.array([[1, 0, 1, 1, 1, 1], [1.0] * STATES]),
    )
    keys = jax.random.split(KEY, 12)
    found = search.uct(keys, mdp, 0, simulations=1, horizon=4, rollout=options)
    assert set(found.value.tolist()) == {2011, 2111, 2211}
    broken = dataclasses.replace(mdp, legal=np.arange(18).reshape(6, 3) != 4)
    with pytest.raises(tab.InvalidModelError, match=r"rollout.*illegal.*option 0.*state 1"):
        search.uct(keys, broken, 0, simulations=1, horizon=4, rollout=options)


@DEAR
@pytest.mark.parametrize("policy", [None, np.random.default_rng(0).dirichlet([1, 1, 1], STATES)])
def test_the_mean_of_single_rollouts_is_the_value_of_their_policy(policy):
    mdp = random_mdp(1, **({} if policy is None else {"legal": None}))
    found = search.uct(jax.random.split(KEY, 40_000), mdp, 0, simulations=1, rollout=policy)
    policy = mdp.legal / mdp.legal.sum(1, keepdims=True) if policy is None else policy
    exact = tab.evaluate(mdp, policy, horizon=20).values[0, 0]
    assert abs(found.value.mean() - exact) < 4 * found.value.std() / 200


def dial(limit):
    """Two turns of 100 positions, of which the even ones are legal."""

    def step(key, state, action):
        total = state["sum"] + jnp.stack([action, 1]) / 100
        return {"sum": total}, jnp.where(action < limit, action / 100, jnp.nan), total[1] > 0.015

    return Environment(
        lambda key: {"sum": jnp.zeros(2)},
        step,
        actions=100,
        discount=1,
        observe=lambda state: state["sum"],
        legal=lambda _: jnp.arange(100) % 2 == 0,
    )


def test_widening_samples_legal_actions_as_the_visits_grow():
    start, options = {"sum": np.zeros((1, 2))}, {"simulations": 400, "backup": "mean"}
    found = search.uct(KEY, dial(100), start, widening=np.array([0.5, 1, 9]), **options)
    tried = np.asarray(found.visits) > 0
    assert tried.sum(1).tolist() == [10, 20, 50]
    assert not tried[:, 1::2].any()
    assert tried[0, 50:].any()
    assert tried[0, :50].any()


@DEAR
@pytest.mark.parametrize(
    ("limit", "rollout", "cause"),
    [(50, None, "reward was not finite"), (100, lambda *_: 1, "rollout chose an action")],
)
def test_a_rule_that_is_broken_during_the_search_is_named(limit, rollout, cause):
    def run():
        return search.uct(KEY, dial(limit), {"sum": np.zeros(2)}, rollout=rollout)

    with pytest.raises(tab.InvalidModelError, match=cause):
        run()
    found = jax.jit(run)()
    assert np.isnan(found.value)
    assert found.action == -1


def test_the_agent_plans_in_its_own_batch_of_models():
    """The second believes that the rewards are reversed."""
    transitions, rewards = to_the_end()
    rewards[:] = 0, 1, 2
    world = tab.MDP(transitions, rewards, 0.9)
    beliefs = dataclasses.replace(world, rewards=np.stack([rewards, -rewards]))
    masked = dataclasses.replace(world, legal=rewards > 0)
    run = tab.learn.train(KEY, search.UCT(beliefs, simulations=30), masked, steps=5, exact=False)
    np.testing.assert_array_equal(run.curves.reward, [[2] * 5, [1] * 5])


@DEAR
def test_the_agent_on_a_simulator_in_train_and_in_a_loop_of_ones_own():
    agent = search.UCT(dial(100), simulations=3000, state_of=lambda x: {"sum": x})
    run = tab.learn.train(KEY, agent, dial(100), steps=2, exact=False)
    assert run.curves.reward.min() > 0.9
    assert agent.act((), KEY, jnp.zeros(2), np.arange(100) < 4) == 2


def test_the_gradient_is_the_occupancy_of_the_best_path():
    transitions, rewards = to_the_end()
    transitions[0, 0], rewards[0], rewards[1] = np.eye(STATES)[1], (0, 2, 0), (1, 6, 0)
    mdp, expected = plain_mdp(transitions, rewards, discount=0.5), 0 * rewards
    expected[0, 0], expected[1, 1] = 1, 0.5

    def value(rewards):
        return search.uct(KEY, dataclasses.replace(mdp, rewards=rewards), 0, horizon=3).value

    np.testing.assert_allclose(jax.grad(value)(mdp.rewards), expected, atol=1e-3)


@DEAR
def test_a_long_search_does_not_stall_in_float32():
    paid = np.array([[[1000.0, 1001.0]]] * 2)
    mdp = tab.MDP([[[0.95, 0.05]]] * 2, np.zeros((2, 1)), 0.5, transition_rewards=paid)
    found = search.uct(KEY, mdp, 0, simulations=2_000_000, horizon=1)
    assert abs(found.value - 1000.05) < 0.002


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"state": np.arange(STATES) + 1}, tab.InvalidModelError, "state is 6, but"),
        ({"state": 0.5}, tab.InvalidModelError, "state has float32"),
        ({"simulations": 2**25}, ValueError, "the limit is"),
        ({"horizon": 0}, ValueError, "horizon must be"),
        ({"backup": "sum"}, ValueError, "backup must be"),
        ({"rollout": "greedy"}, TypeError, "rollout must be"),
        ({"rollout": [0, 1]}, tab.InvalidModelError, "shape"),
    ],
)
def test_bad_input_is_refused_by_name(options, error, cause):
    with pytest.raises(error, match=cause):
        search.uct(jax.random.split(KEY, STATES), random_mdp(0), **{"state": 0} | LONG | options)


def test_the_trees_are_updated_in_place():
    """A copy in each step would make the time of a search quadratic."""
    keys, options = jax.random.split(KEY, 31), {"simulations": 1000, "horizon": 4}
    program = jax.jit(lambda x: search.uct(keys, x, 0, **options)).lower(random_mdp(0)).compile()
    edges = (STATES * 4 + 1) * ACTIONS * 3
    shape = rf"f32\[(16,{edges}|{16 * edges})\]"
    assert re.search(shape, program.as_text())
    assert not re.search(shape + r"\S* copy\(%?get-tuple-element", program.as_text())


def test_the_agent_needs_a_model_whose_states_it_can_know():
    with pytest.raises(ValueError, match="state_of"):
        search.UCT(dial(100))
    with pytest.raises(TypeError, match="needs an MDP"):
        search.UCT(tab.problems.tiger())
