"""Independent answers about beliefs, in NumPy's float64, and the models that they are asked of."""

import itertools

import numpy as np
from scipy.special import logsumexp

import jaxrl_tab as tab


def random_model(seed, states=3, actions=2, observations=3, batch=(), orders=0, zeros=0.0):
    """Entries spread over this many `orders` of magnitude, and this share of them is 0."""
    rng = np.random.default_rng(seed)

    def rows(*shape):
        shape = batch + shape
        chances = rng.uniform(0.1, 1, shape) * 10.0 ** -rng.uniform(0, orders, shape)
        chances *= rng.random(shape) >= zeros
        np.put_along_axis(chances, rng.integers(0, shape[-1], (*shape[:-1], 1)), 1, -1)
        return chances / chances.sum(-1, keepdims=True)

    tables = rows(states, actions, states), rows(actions, states, observations)
    return tab.POMDP(*tables, np.zeros((states, actions)), 0.9, initial=rows(states))


def random_sequences(seed, pomdp, count, steps):
    """Actions, observations and lengths, with -1 as padding. The first sequence is full."""
    rng = np.random.default_rng(seed)
    lengths = np.append(steps, rng.integers(0, steps + 1, count - 1))
    live = np.arange(steps) < lengths[:, None]
    sizes = pomdp.num_actions, pomdp.num_observations
    return *(np.where(live, rng.integers(0, n, live.shape), -1) for n in sizes), lengths


def log_tables(pomdp):
    with np.errstate(divide="ignore"):
        tables = pomdp.initial, pomdp.transitions, pomdp.observations
        return [np.log(np.asarray(x, float)) for x in tables]


def in_logs(pomdp, actions, observations):
    """The log-likelihood, the filtered and smoothed beliefs, and each step's pairs of states."""
    initial, moves, seen = log_tables(pomdp)
    steps = [moves[:, a] + seen[a, :, z] for a, z in zip(actions, observations, strict=True)]
    forward, backward = [initial], [np.zeros_like(initial)]
    for step, late in zip(steps, steps[::-1], strict=True):
        forward.append(np.logaddexp.reduce(forward[-1][:, None] + step, 0))
        backward.insert(0, np.logaddexp.reduce(late + backward[0], 1))
    forward, backward = np.array(forward), np.array(backward)
    totals = logsumexp(forward, 1, keepdims=True)
    scales = np.where(totals > -np.inf, totals, np.inf)
    pairs = [
        np.exp(forward[t][:, None] + x + backward[t + 1] - scales[-1]) for t, x in enumerate(steps)
    ]
    return totals[-1, 0], np.exp(forward - scales), np.exp(forward + backward - scales[-1]), pairs


def every_path(pomdp, actions, observations):
    """Each sequence of states, and its joint log-probability."""
    initial, moves, seen = log_tables(pomdp)
    paths = np.array(list(itertools.product(range(len(initial)), repeat=len(actions) + 1)))
    terms = moves[paths[:, :-1], actions, paths[:, 1:]] + seen[actions, paths[:, 1:], observations]
    return paths, initial[paths[:, 0]] + terms.sum(1)


def expected_counts(pomdp, actions, observations, lengths):
    """In the shapes of the transitions, the observations and the initial belief."""
    moves, seen = np.zeros(pomdp.transitions.shape), np.zeros(pomdp.observations.shape)
    first = np.zeros(pomdp.num_states)
    for acts, sights, length in zip(actions, observations, lengths, strict=True):
        _, _, smoothed, pairs = in_logs(pomdp, acts[:length], sights[:length])
        first += smoothed[0]
        for t in range(length):
            moves[:, acts[t]] += pairs[t]
            seen[acts[t], :, sights[t]] += smoothed[t + 1]
    return moves, seen, first
