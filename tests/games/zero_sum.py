"""Zero-sum games made with NumPy, and their exact answers."""

import numpy as np
from scipy.optimize import linprog

import jaxrl_tab as tab

FAMILIES = ("deterministic", "garnet", "goals", "turns", "local", "ties")


def matrix_value(payoffs):
    rows, columns = payoffs.shape
    low, span = payoffs.min(), np.ptp(payoffs) or 1
    found = linprog(-np.ones(columns), (payoffs - low) / span + 1, np.ones(rows))
    return (-1 / found.fun - 1) * span + low


def relative_exploitability(payoffs, solution, rows=True, columns=True):
    """For a batch, in float64, as a fraction of the range of each game's legal payoffs."""
    x, y = (np.asarray(z, float) for z in (solution.row_strategy, solution.column_strategy))
    rows, columns = np.broadcast_to(rows, x.shape), np.broadcast_to(columns, y.shape)
    for strategy, legal in ((x, rows), (y, columns)):
        assert (strategy >= 0).all()
        assert (strategy[~legal] == 0).all()
        np.testing.assert_allclose(strategy.sum(1), 1, atol=1e-6)
    table = np.ma.array(np.asarray(payoffs, float), mask=~(rows[:, :, None] & columns[:, None]))
    table = table - table.min((1, 2))[:, None, None]
    upper = (table * y[:, None]).sum(2).max(1) / y.sum(1)
    lower = (table * x[:, :, None]).sum(1).min(1) / x.sum(1)
    return ((upper - lower) / table.max((1, 2))).filled(0)


def random_games(seed, states, discounts, dtype):
    """One game of each family at each discount, with masks and a terminal state."""
    rng, shape = np.random.default_rng(seed), (states, 3, 2)
    tables, rewards = [], []
    for family in FAMILIES:
        width = 1 + 2 * (family in ("garnet", "local"))
        successors, paid = rng.integers(states - 1, size=(*shape, width)), rng.normal(size=shape)
        if family == "local":
            moves = np.arange(states)[:, None, None, None] + rng.integers(-2, 3, successors.shape)
            successors = moves.clip(0, states - 1)
        elif family == "goals":
            ends = rng.random(shape) < 0.25
            successors[ends], paid = states - 1, np.abs(paid) * ends
        elif family == "turns":
            for array in (successors, paid):
                array[::2], array[1::2] = array[::2, :, :1], array[1::2, :1]
        elif family == "ties":
            paid = paid.round()
        table = np.zeros((*shape, states))
        places = (*np.indices(successors.shape)[:3], successors)
        np.add.at(table, places, rng.dirichlet(np.ones(width), shape))
        tables.append(table)
        rewards.append(paid)
    legal = rng.random((states, 3)) < [2, 2, 0.7]
    return tab.ZeroSumGame(
        np.where(legal[..., None, None], tables, np.nan).astype(dtype),
        np.asarray(rewards, dtype),
        np.asarray(discounts, dtype)[:, None],
        legal=(legal, None),
        terminal=np.arange(states) == states - 1,
        terminal_values=np.full(states, 0.5, dtype),
    )


def arrays_of(games, index):
    """One of those in float64, with the terminal value as a reward that nothing follows."""
    transitions = np.nan_to_num(np.array(games.transitions[index[1]], float))
    transitions /= np.maximum(transitions.sum(-1, keepdims=True), 1e-9)
    rewards = np.array(games.rewards[index[1]], float)
    transitions[-1], rewards[-1] = 0, games.terminal_values[-1]
    return transitions, rewards, float(games.discount[index[0], 0]), np.asarray(games.legal[0])


def best_value(transitions, rewards, discount):
    """Policy iteration on an MDP whose illegal actions pay -inf."""
    state, policy = np.arange(len(rewards)), rewards.argmax(1)
    while True:
        system = np.eye(len(state)) - discount * transitions[state, policy]
        values = np.linalg.solve(system, rewards[state, policy])
        q_values = rewards + discount * transitions @ values
        better = q_values.max(1) > q_values[state, policy] + 1e-14 * np.abs(values).max()
        if not better.any():
            return values
        policy = np.where(better, q_values.argmax(1), policy)


def enclosure(transitions, rewards, discount, legal, row_policy, column_policy):
    """What each policy guarantees against a best response. The game's values lie between."""
    x, y = (np.asarray(z, float) for z in (row_policy, column_policy))
    x, y = x / x.sum(1, keepdims=True), y / y.sum(1, keepdims=True)
    against_x = np.einsum("sa,sabt->sbt", x, transitions), -np.einsum("sa,sab->sb", x, rewards)
    earned = np.where(legal, np.einsum("sb,sab->sa", y, rewards), -np.inf)
    against_y = np.einsum("sb,sabt->sat", y, transitions), earned
    return -best_value(*against_x, discount), best_value(*against_y, discount)
