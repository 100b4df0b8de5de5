"""Match the vertices of best-response polyhedra by their `[V, M + N]` masks of labels."""

from collections.abc import Callable, Iterator

import numpy as np

_BLOCK = 2**20


def _overlaps(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """How many labels each two rows share, for one block of the `first` after another."""
    size, other = max(1, _BLOCK // max(1, len(second))), second.T.astype(np.float32)
    for start in range(0, max(1, len(first)), size):
        yield start, first[start : start + size].astype(np.float32) @ other


def _pairs_where(
    wanted: Callable[[np.ndarray], np.ndarray], first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """`[2, K]` the rows of two sets of labels that share a `wanted` number of them."""
    blocks = _overlaps(first, second)
    places = [np.flatnonzero(wanted(shared)) + start * len(second) for start, shared in blocks]
    return np.array(np.divmod(np.concatenate(places), max(1, len(second))))


def _can_sort(labels: np.ndarray, actions: int) -> bool:
    """Whether no ray is degenerate and labels fit in a word, which spares trying every pair."""
    return labels.shape[1] <= 64 and labels.sum() == actions * len(labels)


def _words(labels: np.ndarray) -> np.ndarray:
    return labels @ (np.uint64(1) << np.arange(labels.shape[1], dtype=np.uint64))


def _equal_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`[2, K]` the places of the words that are in both. None may occur over twice in all."""
    words = np.concatenate([first, second])
    order = np.argsort(words)
    twins = np.flatnonzero(np.diff(words[order]) == 0)
    low, high = np.sort([order[twins], order[twins + 1]], 0)
    across = (low < len(first)) & (high >= len(first))
    return np.array([low[across], high[across] - len(first)])


def complementary(x_labels: np.ndarray, y_labels: np.ndarray, rows: int) -> np.ndarray:
    """`[2, K]` the pairs of the two players' vertices that have every label between them."""
    y_labels = np.roll(y_labels, rows, 1)
    if _can_sort(x_labels, rows) and _can_sort(y_labels, y_labels.shape[1] - rows):
        return _equal_pairs(_words(x_labels), _words(~y_labels))
    return _pairs_where(lambda missing: missing == 0, ~x_labels, ~y_labels)


def neighbours(
    labels: np.ndarray, some: np.ndarray, others: np.ndarray, actions: int
) -> np.ndarray:
    """`[2, K]` the pairs of rays that share a face which holds no third ray."""
    if _can_sort(labels, actions):
        bits = np.uint64(1) << labels.nonzero()[1].astype(np.uint64).reshape(-1, actions)
        edges = _words(labels)[:, None] - bits
        i, j = _equal_pairs(edges[some].ravel(), edges[others].ravel()) // actions
        return np.array([some[i], others[j]])
    i, j = _pairs_where(lambda shared: shared >= actions - 1, labels[some], labels[others])
    pairs = np.array([some[i], others[j]])
    # A ray with no more labels than it needs has only one neighbour that shares all but one.
    doubtful = (labels.sum(1) > actions)[pairs].all(0)
    if not doubtful.any():
        return pairs
    faces = labels[pairs[0, doubtful]] & labels[pairs[1, doubtful]]
    members = [(missing == 0).sum(1) for _, missing in _overlaps(faces, ~labels)]
    doubtful[doubtful] = np.concatenate(members) > 2
    return pairs[:, ~doubtful]
