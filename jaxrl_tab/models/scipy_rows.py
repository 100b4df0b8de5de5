"""Convert between `scipy.sparse` matrices and listed successors. SciPy is loaded only here."""

from typing import Any

import numpy as np

from jaxrl_tab._core.status import InvalidModelError

_MOST_ENTRIES = 2**31


def listed(transitions: Any) -> tuple[np.ndarray, np.ndarray]:
    """`[S, A, K]` successors and probabilities, from `[S·A, S]` or from A matrices of `[S, S]`."""
    from scipy import sparse

    by_action = isinstance(transitions, list | tuple)
    matrices = list(transitions) if by_action else [transitions]
    if not matrices or not all(sparse.issparse(x) and x.ndim == 2 for x in matrices):
        raise InvalidModelError("transitions must be a scipy.sparse matrix, or a list of them")
    shapes = [x.shape for x in matrices]
    states = shapes[0][1]
    if by_action and set(shapes) != {(states, states)}:
        raise InvalidModelError(f"each action's matrix must have the shape [S, S], not {shapes}")
    if 0 in shapes[0] or shapes[0][0] % states:
        raise InvalidModelError(f"transitions must have the shape [S·A, S], not {list(shapes[0])}")

    rows = sparse.csr_array(sparse.vstack(matrices), copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    counts = np.diff(rows.indptr)
    width = max(1, int(counts.max()))
    if len(counts) * width > _MOST_ENTRIES:
        raise InvalidModelError(
            f"one row has {width:,} successors, and padding all {len(counts):,} rows to that would "
            "pass 2³¹ entries; use an OperatorMDP"
        )
    used = np.arange(width) < counts[:, None]
    successors, probabilities = np.zeros(used.shape, np.int32), np.zeros(used.shape, rows.dtype)
    successors[used], probabilities[used] = rows.indices, rows.data

    def by_state(array: np.ndarray) -> np.ndarray:
        if by_action:
            return array.reshape(-1, states, width).swapaxes(0, 1)
        return array.reshape(states, -1, width)

    return by_state(successors), by_state(probabilities)


def matrix(successors: np.ndarray, probabilities: np.ndarray) -> Any:
    from scipy import sparse

    states, actions, _ = successors.shape
    used = probabilities != 0
    state, action, _ = np.nonzero(used)
    places = (state * actions + action, successors[used])
    return sparse.csr_array((probabilities[used], places), shape=(states * actions, states))
