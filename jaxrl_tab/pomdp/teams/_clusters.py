"""Lossless clustering (Oliehoek, Whiteson and Spaan, 2009).

Two histories of an agent that give the same distribution over the state and the others' histories
can share a policy from then on at no loss. Such a cluster is a type.
"""

import numpy as np


def clustered(
    mass: np.ndarray, beliefs: np.ndarray, resolution: float
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Merge the histories of `mass [C0, C1, …, S]` and `beliefs [C0, C1, …]` into types.

    Also returns, for each agent, the type of each history. One that cannot happen gets type 0.
    """
    types = []
    for agent in range(beliefs.ndim):
        own = mass.swapaxes(0, agent)
        rows, members, own_types = _merged(own.reshape(len(own), -1), resolution)
        mass = rows.reshape(-1, *own.shape[1:]).swapaxes(0, agent)
        beliefs = beliefs.take(members, agent)
        types.append(own_types)
    return mass, beliefs, types


def _merged(rows: np.ndarray, resolution: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sums of proportional rows, heaviest first, one member of each, and each row's sum."""
    totals, types = rows.sum(1), np.zeros(len(rows), int)
    live = np.flatnonzero(totals)
    if not len(live):
        return rows[:1], types[:1], types
    shares = rows[live] / totals[live, None]
    # Sorting by any irregular mixture of the entries brings equal rows together.
    order = np.argsort(shares @ np.sqrt(np.arange(np.pi, np.pi + rows.shape[1] - 0.5)))
    shares, live = shares[order], live[order]
    differs = np.ones(len(live), bool)
    differs[1:] = (abs(shares[1:] - shares[:-1]) > resolution * shares[1:]).any(1)
    starts = np.flatnonzero(differs)
    # The search prunes sooner if it decides the likely types first.
    ranking = np.argsort(-np.add.reduceat(totals[live], starts))
    types[live] = np.argsort(ranking)[differs.cumsum() - 1]
    return np.add.reduceat(rows[live], starts)[ranking], live[starts[ranking]], types
