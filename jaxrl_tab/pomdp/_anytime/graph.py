"""The beliefs that the search has met, and the edges between them."""

import numpy as np

from jaxrl_tab.pomdp._anytime.blocks import Blocks, groups

RESOLUTION = 2.0**-44
"""Beliefs whose entries round to the same multiples of this are taken for one."""


def fingerprints(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """64 bits for each row of integers with its label."""
    salts = np.random.default_rng(0).integers(0, 2**64, rows.shape[1] + 1, np.uint64)
    mixed = np.column_stack([rows, labels]).astype(np.uint64) * (salts | np.uint64(1))
    return (mixed ^ (mixed >> np.uint64(29))) @ (salts[::-1] | np.uint64(1))


class Graph:
    """A point is a distinct belief, and a node is a point whose successors are known.

    The first points are the corners, W for each block. Node i is the even belief of block i, for
    each block. An edge's row is its node times A plus its action, and edges are in their order.
    """

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        count, width = blocks.real.shape
        self._known: dict[int, int] = {}
        self._store = np.empty((0, width))
        self.block = self.node_of = self.nodes = np.zeros(0, int)
        self.row = self.signal = self.target = np.zeros(0, int)
        self.chance, self.rewards = np.zeros(0), np.zeros((0, blocks.actions))
        self._find(np.tile(np.eye(width), (count, 1)), np.arange(count).repeat(width))
        self.expand(self._find(blocks.real / blocks.real.sum(1)[:, None], np.arange(count)))
        self.root = blocks.start * width

    def __len__(self) -> int:
        return len(self.block)

    @property
    def points(self) -> np.ndarray:
        return self._store[: len(self)]

    def _find(self, beliefs: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """The point of each belief, which is added if it is new."""
        keys, known = fingerprints(np.rint(beliefs / RESOLUTION), blocks).tolist(), self._known
        found = np.array([known.setdefault(key, len(known)) for key in keys], int)
        new = np.flatnonzero(found >= len(self))
        if len(known) > len(self._store):
            old, self._store = self.points, np.empty((2 * len(known), beliefs.shape[1]))
            self._store[: len(old)] = old
        self._store[found[new]] = beliefs[new]
        self.node_of = np.append(self.node_of, np.full(len(known) - len(self), -1))
        self.block = np.append(self.block, np.zeros(len(known) - len(self), int))
        self.block[found[new]] = blocks[new]
        return found

    def at_later_steps(self, points: np.ndarray) -> np.ndarray:
        """Over a horizon, these points and the same beliefs at every later step."""
        count = len(self.blocks.members)
        copies = self.block[points] + count * np.arange(self.blocks.start // count)[:, None]
        step, own = np.nonzero(copies < self.blocks.start)
        return self._find(self.points[points[own]], copies[step, own])

    def expand(self, points: np.ndarray) -> None:
        """Make nodes of these distinct points, none of which is one yet."""
        nodes, actions = len(self.nodes) + np.arange(len(points)), self.blocks.actions
        rewards, edges = np.empty((len(points), actions)), []
        for block, own in groups(self.block[points]):
            beliefs = self.points[points[own]]
            for action, move in enumerate(self.blocks.moves[block]):
                rewards[own, action] = beliefs @ move.rewards
                joint = move.forward(beliefs)
                source, signal = np.nonzero(joint.any(2))
                row = nodes[own[source]] * actions + action
                edges.append((row, signal, move.blocks[signal], joint[source, signal]))
        row, signal, blocks, joint = map(np.concatenate, zip(*edges, strict=True))
        chance, order = joint.sum(1), np.argsort(row, kind="stable")
        target = self._find(joint / chance[:, None], blocks)
        for field, new in {
            "row": row,
            "signal": signal,
            "target": target,
            "chance": chance,
        }.items():
            setattr(self, field, np.append(getattr(self, field), new[order]))
        self.node_of[points] = nodes
        self.nodes, self.rewards = np.append(self.nodes, points), np.vstack([self.rewards, rewards])

    def look_ahead(self, values: np.ndarray, first: int = 0) -> np.ndarray:
        """`[nodes, A]` r + γ·Σ P(z)·V(b′) from the values of the points, from this node on."""
        rewards, lowest = self.rewards[first:], first * self.blocks.actions
        own = slice(np.searchsorted(self.row, lowest), None)
        terms = self.chance[own] * values[self.target[own]]
        later = np.bincount(self.row[own] - lowest, terms, rewards.size).reshape(rewards.shape)
        return rewards + self.blocks.discount * later
