"""The vertices of a best-response polyhedron, by the double description method.

The cone of the (x, v) with x ≥ 0 and xᵀ·B ≤ v is cut out one column at a time. A cut keeps the rays
on its own side, and adds one between each two neighbours that it separates (Motzkin, Raiffa,
Thompson and Thrall, 1953). It meets each vertex once, however degenerate that is.

Long integers are slow, so floats go first. A ray breaks its own equations by some ε of rounding. If
its neighbours each leave one of them by more than δ, it is within about Mε/δ of the exact ray. So
every sign is right while all that are not 0 are beyond δ = √(Mε); otherwise integers start again.
"""

import contextlib
import math
from collections.abc import Callable

import numpy as np

from jaxrl_tab.games._nash.labels import neighbours


class _NearTieError(Exception):
    pass


def vertex_bound(actions: int, replies: int) -> int:
    """The most vertices that there can be, by the upper bound theorem (McMullen, 1970)."""
    return sum(math.comb(replies + x // 2, replies) for x in (actions, actions - 1))


def vertices(table: np.ndarray, exact: bool) -> tuple[np.ndarray, np.ndarray]:
    """For the rival's `[M, N]` integer payoffs, the `[V, M]` weights x and `[V, M + N]` labels.

    A vertex has the labels of the actions that it does not play, and of the best replies to it.
    The labels are always exact, and the weights are integers if they must be `exact` too.
    """
    table = table - table.min()
    if not exact:
        with contextlib.suppress(_NearTieError):
            fixed_point = (table << 62) // max(1, table.max())
            return _cut_out(fixed_point.astype(np.int64).astype(np.longdouble) / 2**62, _in_floats)
    return _cut_out(table, _in_integers)


def _cut_out(
    table: np.ndarray, between: Callable[..., np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    actions, replies = table.shape
    rays = np.eye(actions + 1, dtype=table.dtype)
    rays[:-1, -1] = table[:, 0]
    labels = np.zeros((actions + 1, actions + replies), bool)
    labels[:, : actions + 1] = ~np.eye(actions + 1, dtype=bool)
    for reply in range(1, replies):
        room = rays[:, -1] - rays[:, :-1].dot(table[:, reply])
        inside, kept = room > 0, room >= 0
        pairs = neighbours(labels, np.flatnonzero(inside), np.flatnonzero(~kept), actions)
        shared = labels[pairs].all(0)
        shared[:, actions + reply], labels[:, actions + reply] = True, ~inside
        new = between(rays, room, pairs, table[:, : reply + 1], shared)
        rays, labels = np.concatenate([rays[kept], new]), np.concatenate([labels[kept], shared])
    played = ~labels[:, :actions].all(1)  # One ray has x = 0.
    return rays[played, :-1], labels[played]


def _crossings(rays: np.ndarray, room: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    first, second = pairs
    return room[first, None] * rays[second] - room[second, None] * rays[first]


def _in_integers(
    rays: np.ndarray, room: np.ndarray, pairs: np.ndarray, *_: np.ndarray
) -> np.ndarray:
    new = _crossings(rays, room, pairs)
    return new // np.array([math.gcd(*ray) for ray in new.tolist()], object)[:, None]


def _in_floats(
    rays: np.ndarray, room: np.ndarray, pairs: np.ndarray, cuts: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    margin = math.sqrt(16 * len(cuts) * labels.shape[1] * np.finfo(rays.dtype).eps)
    if np.abs(room).min() <= margin:
        raise _NearTieError
    new = _crossings(rays, room, pairs)
    new /= new[:, :-1].sum(1, keepdims=True)
    rounded = new.astype(float)
    slacks = np.hstack([rounded[:, :-1], rounded[:, -1:] - rounded[:, :-1] @ cuts.astype(float)])
    if not ((slacks > margin) | labels[:, : slacks.shape[1]]).all():
        raise _NearTieError
    return new
