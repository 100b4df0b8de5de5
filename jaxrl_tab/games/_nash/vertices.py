"""The vertices of a best-response polyhedron, by the double description method, in integers.

The cone of the (x, v) with x ≥ 0 and xᵀ·B ≤ v is cut out one column at a time. A cut keeps the rays
on its own side, and adds one between each two neighbours that it separates (Motzkin, Raiffa,
Thompson and Thrall, 1953). It meets each vertex once, however degenerate that is.
"""

import math
from collections.abc import Iterator

import numpy as np

MOST_VERTICES = 100_000
_BLOCK = 2**20


class TooManyVerticesError(Exception):
    pass


def vertex_bound(actions: int, replies: int) -> int:
    """The most vertices that there can be, by the upper bound theorem (McMullen, 1970)."""
    return sum(math.comb(replies + x // 2, replies) for x in (actions, actions - 1))


def vertices(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the rival's `[M, N]` integer payoffs, the `[V, M]` weights x and `[V, M + N]` labels.

    A vertex has the labels of the actions that it does not play, and of the best replies to it.
    """
    actions, replies = table.shape
    reach = 2 * (1 + actions * np.abs(table).max())
    rays = np.eye(actions + 1, dtype=np.int64 if reach < 2**62 else object)
    rays[:-1, -1] = table[:, 0]
    labels = np.zeros((actions + 1, actions + replies), bool)
    labels[:, : actions + 1] = ~np.eye(actions + 1, dtype=bool)
    for reply in range(1, replies):
        if rays.dtype != object and int(np.abs(rays).max()) ** 2 * reach >= 2**63:
            rays = rays.astype(object)
        room = rays[:, -1] - rays[:, :-1].dot(table[:, reply].astype(rays.dtype))
        inside, outside = room > 0, room < 0
        first, second = _neighbours(
            labels, np.flatnonzero(inside), np.flatnonzero(outside), actions
        )
        if len(first) + len(rays) - outside.sum() > MOST_VERTICES:
            raise TooManyVerticesError
        new = room[first, None] * rays[second] - room[second, None] * rays[first]
        new //= np.array([math.gcd(*ray) for ray in new.tolist()], rays.dtype)[:, None]
        rays = np.concatenate([rays[~outside], new])
        labels = np.concatenate([labels[~outside], labels[first] & labels[second]])
        labels[:, actions + reply] = np.append(~inside[~outside], np.ones(len(new), bool))
    played = ~labels[:, :actions].all(1)  # One ray has x = 0.
    return rays[played, :-1].astype(object), labels[played]


def _overlaps(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """How many labels each two rows share, for one block of the `first` after another."""
    size, other = max(1, _BLOCK // max(1, len(second))), second.T.astype(np.float32)
    for start in range(0, max(1, len(first)), size):
        yield start, first[start : start + size].astype(np.float32) @ other


def pairs_sharing(first: np.ndarray, second: np.ndarray, least: int, most: float) -> np.ndarray:
    """`[2, K]` the rows of two sets of labels that share a number of them within these limits."""
    places = [
        np.flatnonzero((shared >= least) & (shared <= most)) + start * len(second)
        for start, shared in _overlaps(first, second)
    ]
    return np.array(np.divmod(np.concatenate(places), max(1, len(second))))


def _neighbours(
    labels: np.ndarray, some: np.ndarray, others: np.ndarray, actions: int
) -> np.ndarray:
    """`[2, K]` the pairs of rays that share a face which holds no third ray."""
    i, j = pairs_sharing(labels[some], labels[others], actions - 1, math.inf)
    pairs = np.array([some[i], others[j]])
    # A ray with no more labels than it needs has only one neighbour that shares all but one.
    doubtful = (labels.sum(1) > actions)[pairs].all(0)
    if not doubtful.any():
        return pairs
    faces = labels[pairs[0, doubtful]] & labels[pairs[1, doubtful]]
    members = [(missing == 0).sum(1) for _, missing in _overlaps(faces, ~labels)]
    doubtful[doubtful] = np.concatenate(members) > 2
    return pairs[:, ~doubtful]
