"""One-step control and exploration, against plain statements of their rules."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl_tab as tab
from jaxrl_tab import learn
from jaxrl_tab.learn.exploration import Choice, Outlook
from jaxrl_tab.learn.rates import Clock, current
from jaxrl_tab.learn.tabular import OnPolicyAgent
from tests.contract.sources import MDPs

KEY = jax.random.key(0)
EPSILON = 0.3


def stream(states, actions, count=120):
    """Consecutive steps with self-loops, terminations, truncations, masks and varying discounts."""
    rng = np.random.default_rng(actions)
    legal = rng.random((states, actions)) < 0.7
    legal[:, 1] = True
    state = 0
    for _ in range(count):
        action, following = int(rng.choice(np.flatnonzero(legal[state]))), int(rng.integers(states))
        flags = (rng.random(2) < 0.15).tolist()
        numbers = rng.normal(), following, rng.uniform(0.5, 1)
        yield learn.Transition(state, action, *numbers, *flags, legal[state], legal[following])
        state = int(rng.integers(states)) if any(flags) else following


def epsilon_greedy(values, legal):
    best = legal & (values == values[legal].max())
    return EPSILON * legal / legal.sum() + (1 - EPSILON) * best / best.sum()


def by_the_book(rule, steps, table):
    tables, visits = np.stack([table, table]), np.zeros(table.shape, int)
    for time, (s, a, r, t, discount, terminated, truncated, _, legal, _) in enumerate(steps):
        own, count = divmod(visits[s, a], 2)[::-1] if rule == "double" else (0, visits[s, a])
        row = tables[own, t]
        if rule == "max":
            future = row[legal].max()
        elif rule == "double":
            future = tables[1 - own, t][legal & (row == row[legal].max())].mean()
        elif rule == "expected" or truncated or terminated:
            future = epsilon_greedy(row, legal) @ row
        elif time + 1 < len(steps):
            future = row[steps[time + 1].action]
        else:
            break
        target = r + (0 if terminated else discount * future)
        tables[own, s, a] += 0.8 / (1 + count / 3) * (target - tables[own, s, a])
        visits[s, a] += 1
    return tables.mean(0) if rule == "double" else tables[0]


RULES = {
    "max": learn.QLearning,
    "next": learn.Sarsa,
    "expected": learn.ExpectedSarsa,
    "double": learn.DoubleQLearning,
}


@pytest.mark.parametrize("actions", [3, 33])
@pytest.mark.parametrize("rule", RULES)
def test_updates_follow_the_rule(rule, actions):
    steps, table = list(stream(3, actions)), np.arange(3.0 * actions).reshape(3, -1) % 2
    agent = RULES[rule](
        step_size=learn.Harmonic(0.8, 3),
        exploration=learn.EpsilonGreedy(EPSILON),
        initial_value=1,
        initial_table=table,
    )
    state, update = jax.jit(agent.init)(KEY, learn.Task(3, actions, 0.9)), jax.jit(agent.update)
    for step in steps:
        state = update(state, step)
    np.testing.assert_allclose(
        agent.q_values(state), by_the_book(rule, steps, table + 1), atol=1e-5
    )


VALUES, TRIES = np.array([1, 9, 3, 3, 2.5], np.float32), np.array([40, 0, 30, 29, 1], np.int32)
LEGAL = np.array([True, False, True, True, True])
ODDS = np.exp(VALUES / 2) * LEGAL


@pytest.mark.parametrize(
    ("rule", "tries", "chances"),
    [
        (learn.EpsilonGreedy(0.2), TRIES, [0.05, 0, 0.45, 0.45, 0.05]),
        (learn.EpsilonGreedy(), 3 * TRIES, [0.125, 0, 0.375, 0.375, 0.125]),
        (learn.Boltzmann(2.0), TRIES, ODDS / ODDS.sum()),
        (learn.Boltzmann(0.0), TRIES, [0, 0, 0.5, 0.5, 0]),
        (learn.Optimism(30), TRIES, [0, 0, 0, 0.5, 0.5]),
        (learn.Optimism(30, value=2.0), TRIES, [0, 0, 1, 0, 0]),
        # The bonuses of the last two are 0.5636 and 3.0349, so they change places at 0.2023.
        (learn.UCB1(0.2), TRIES, [0, 0, 0, 1, 0]),
        (learn.UCB1(0.205), TRIES, [0, 0, 0, 0, 1]),
        (learn.UCB1(), TRIES * [0, 1, 1, 0, 1], [0.5, 0, 0, 0.5, 0]),
    ],
)
def test_exploration_draws_with_the_stated_chances(rule, tries, chances):
    outlook = Outlook.of(learn.Task(1, 5, 0.9, max_reward=1.0))

    @jax.jit
    def draws(values):
        choice = Choice(values, jnp.asarray(LEGAL), jnp.asarray(tries), outlook)
        return jax.vmap(lambda key: rule.choose(choice, key))(jax.random.split(KEY, 20_000))

    seen = np.bincount(draws(VALUES), minlength=5) / 20_000
    np.testing.assert_allclose(seen, chances, atol=0.015)  # Four standard errors.
    assert not seen[np.equal(chances, 0)].any()
    assert LEGAL[draws(VALUES * np.nan)].all()


def test_optimism_is_the_largest_possible_value():
    def optimism(discount, reward):
        return float(learn.Task(1, 1, discount, max_reward=reward).optimism)

    assert (optimism(0.75, 2.0), optimism(0.75, -2.0)) == (8, 0)
    agent = learn.QLearning(step_size=1, exploration=learn.Optimism(1))
    state = agent.init(KEY, learn.Task(2, 1, 0.75, max_reward=2.0))
    assert jax.jit(agent.update)(state, learn.Transition(0, 0, 1, 1, 0.75)).q_values[0, 0] == 7


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        (0.25, 0.25),
        (optax.linear_schedule(1, 0, 100), 0.6),
        (learn.ByVisits(lambda n: 1 / (n + 1)), 1 / 31),
        (learn.Harmonic(), 1 / 4),
        (learn.InverseSqrt(0.5), 1 / 4),
        (learn.Polynomial(scale=2, power=0.75), 1 / 8),
    ],
)
def test_step_sizes(rate, expected):
    clock = Clock(visits=jnp.int32(30), steps=jnp.int32(40), horizon=jnp.float32(10))
    assert current(learn.QLearning(step_size=rate).step_size, clock) == pytest.approx(expected)


@pytest.mark.parametrize("kind", RULES.values())
def test_the_defaults_approach_the_exact_values(kind):
    """With masks, a terminal state and its value, rewards on transitions, and noise."""
    mdp = MDPs().build()
    exact, keys = tab.solve(mdp), jax.random.split(KEY, 8)
    result = learn.train(keys, kind(), mdp, steps=100_000, reward_noise=0.3)
    live, errors = np.asarray(mdp.live()), np.asarray(result.curves.error)
    gaps = np.asarray(result.q_values)[:, live] - np.asarray(exact.q_values)[live]
    np.testing.assert_allclose(errors[:, -1], np.abs(gaps).max(1), rtol=1e-5)
    np.testing.assert_allclose(
        result.curves.rms_error[:, -1], np.sqrt((gaps**2).mean(1)), rtol=1e-5
    )
    # Three standard errors. An on-policy agent also pays for what it still explores.
    bias = (0.06 if issubclass(kind, OnPolicyAgent) else 0.002) * float(exact.values.max())
    assert (np.abs(gaps.mean(0)) < bias + 3 * gaps.std(0, ddof=1) / 8**0.5).all()
    assert errors[:, -1].mean() < 0.4 * errors[:, 0].mean()
    np.testing.assert_array_equal(
        np.asarray(result.q_values)[0, ~live], np.asarray(exact.q_values)[~live]
    )
    assert not np.asarray(result.state.agent.tries)[:, ~live].any()


def test_shaping_equals_initialisation_step_for_step(x64):
    """Wiewiora (2003): the two take the same actions, and their tables differ by the potential."""
    mdp = dataclasses.replace(MDPs().build(dtype=np.float64), terminal_values=None)
    potential = np.where(mdp.terminal, 0, np.arange(5.0) - 1)
    change = float(mdp.discount) * potential - potential[:, None, None]
    paid = np.asarray(mdp.transition_rewards) + np.stack([change, 0 * change]).repeat(3, 2)
    # Distinct first values, since rounding would break a tie in only one of the two.
    jitter = np.random.default_rng(0).random((5, 3))
    agent = learn.QLearning(initial_table=np.stack([jitter, jitter + potential[:, None]]))
    both = dataclasses.replace(mdp, transition_rewards=paid)
    state = learn.train(KEY, agent, both, steps=300, exact=False).state.agent
    np.testing.assert_array_equal(*state.tries)
    np.testing.assert_allclose(
        state.q_values[0] + potential[:, None], state.q_values[1], atol=1e-12
    )
