"""Order the work of backward induction into steps of one shape, for a loop of constant size.

A node's children are merged in pairs, as in a knockout tournament. A tree of L leaves then takes
L - 1 merges however unevenly it branches.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxrl_tab.games.trees.structure import CHANCE, Structure


class Step(NamedTuple):
    """W merges whose inputs are ready, in a table of values that begins with the leaves."""

    sources: Any
    """`[2, W]` the rows to merge. The first holds the earlier moves."""
    children: Any
    """`[2, W]` the node that each row is the value of, or 0 for a merge of several siblings."""
    movers: Any
    """`[W]` the player who picks one of the two, or `CHANCE`, which adds them."""
    start: Any
    """The first of the W rows to write."""


def schedule(structure: Structure) -> tuple[Step, np.ndarray]:
    """The steps, stacked on a first axis, and the row that ends with each node's value."""
    merges, heights, results = _merges(structure)
    leaves = len(structure.leaves)
    # At the mean width of a level, padding each level to whole steps at most doubles the work.
    sizes = np.bincount(heights, minlength=2)[1:]
    width = max(1, math.ceil(len(merges) / len(sizes)))
    padding = -sizes % width
    order = np.argsort(heights, kind="stable")
    rows = np.empty(len(heights), np.int32)
    rows[order] = np.arange(len(heights)) + np.cumsum([0, 0, *padding])[heights[order]]

    flat = np.zeros((max(width, len(merges) + int(padding.sum())), 5), np.int32)
    flat[rows[leaves:] - leaves] = np.column_stack([rows[merges[:, :2]], merges[:, 2:]])
    table = flat.reshape(-1, width, 5).swapaxes(1, 2)
    starts = leaves + width * np.arange(len(table), dtype=np.int32)
    return Step(table[:, :2], table[:, 2:4], table[:, 4], starts), rows[results]


def _merges(structure: Structure) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each merge's two sources, two children and mover; each value's height; each node's value.

    Values are numbered with the leaves first, and then the merges.
    """
    merges, heights = [], [0] * len(structure.leaves)
    results = np.zeros(len(structure.parents), int)
    results[structure.leaves] = range(len(heights))
    children: list[list[tuple[int, int]]] = [[] for _ in results]
    for node in reversed(range(len(results))):
        if rivals := children[node][::-1]:
            kind = structure.kinds[node]
            mover = CHANCE if kind == CHANCE else structure.sets[kind].player
            while len(rivals) > 1:
                winners = []
                for (left, a), (right, b) in zip(rivals[::2], rivals[1::2], strict=False):
                    winners.append((len(heights), 0))
                    merges.append((left, right, a, b, mover))
                    heights.append(1 + max(heights[left], heights[right]))
                rivals = winners + rivals[2 * len(winners) :]
            results[node] = rivals[0][0]
        children[structure.parents[node]].append((int(results[node]), node))
    return np.array(merges, int).reshape(-1, 5), np.array(heights), results
