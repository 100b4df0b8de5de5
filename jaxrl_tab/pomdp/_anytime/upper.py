"""The upper bound: action values at every point, by convexity.

If c·p ≤ b for a node p, then b is c of p and the rest corners, so
Q(b, a) ≤ b·Q(·, a) − c·[p·Q(·, a) − Q(p, a)]. The bracket is the node's gain. Taking this sawtooth
for each action apart makes it at least as tight as the fast informed bound.
"""

import numpy as np

from jaxrl_tab.pomdp._anytime import scans
from jaxrl_tab.pomdp._anytime.blocks import Blocks, groups
from jaxrl_tab.pomdp._anytime.clock import Clock
from jaxrl_tab.pomdp._anytime.graph import Graph


def _informed(blocks: Blocks, clock: Clock) -> np.ndarray:
    """`[blocks, W, A]` the fast informed bound."""
    width = blocks.width

    def sweep(old: np.ndarray, new: np.ndarray) -> None:
        for block in blocks.order:
            for action, move in enumerate(blocks.moves[block]):
                rows = move.transitions.reshape(
                    width, move.transitions.shape[1] // width, width
                ).swapaxes(0, 1)
                rows = rows if len(rows) == 1 else rows[move.arrivals]
                later = rows @ (move.emissions[:, :, None] * old[move.blocks])
                new[block, :, action] = move.rewards + blocks.discount * later.max(2).sum(0)

    start = np.zeros((*blocks.real.shape, blocks.actions))
    q_values, _, rest = blocks.settle(sweep, start, blocks.real, clock)
    return q_values + rest


class UpperBound:
    """`q_values [A, points]` only fall, and each step leaves them sound."""

    def __init__(self, graph: Graph, scanner: scans.Scanner) -> None:
        self.graph, self.scanner = graph, scanner
        self.q_values = _informed(graph.blocks, scanner.clock).reshape(-1, graph.blocks.actions).T
        self.q_values = np.hstack(
            [self.q_values, self._planes(slice(self.q_values.shape[1], None))]
        )
        self.nodes = 0

    @property
    def values(self) -> np.ndarray:
        return self.q_values.max(0)

    def _corners(self, block: int) -> np.ndarray:
        width = self.graph.blocks.width
        return self.q_values[:, block * width : (block + 1) * width]

    def _planes(self, points: slice | np.ndarray) -> np.ndarray:
        """`[A, n]` b·Q(·, a)."""
        beliefs = self.graph.points[points]
        planes = np.empty((len(self.q_values), len(beliefs)))
        for block, own in groups(self.graph.block[points]):
            planes[:, own] = self._corners(block) @ beliefs[own].T
        return planes

    def _teeth(self, points: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`[A, n]` the best node's point, its share c and its gain."""
        graph, nodes = self.graph, self.graph.nodes[self.graph.nodes < self.q_values.shape[1]]
        gains = np.maximum(self._planes(nodes) - self.q_values[:, nodes], 0)
        # Gains near 1 are safe from the ends of the device's range.
        scaled = gains / max(gains.max(), np.finfo(float).tiny)
        products, best = self.scanner.best(
            scans.sawteeth,
            graph.points[points],
            graph.block[points],
            (graph.points[nodes], scaled.T),
            graph.block[nodes],
        )
        gain, unit = (np.take_along_axis(x, best, 1) for x in (gains, scaled))
        shares = np.divide(products, unit, out=np.zeros_like(unit), where=unit > 1e-20)
        return nodes[best], shares * (1 - 8 * float(np.finfo(self.scanner.dtype).eps)), gain

    def extend(self) -> None:
        """Bound the new points, and back up the new nodes."""
        new = slice(self.q_values.shape[1], None)
        if new.start < len(self.graph):
            _, shares, gains = self._teeth(new)
            self.q_values = np.hstack([self.q_values, self._planes(new) - shares * gains])
        self._back_up(self.nodes)
        self.nodes = len(self.graph.nodes)

    def _back_up(self, first: int = 0) -> float:
        """Returns the largest fall."""
        nodes, backed = self.graph.nodes[first:], self.graph.look_ahead(self.values, first)
        old = self.q_values[:, nodes]
        self.q_values[:, nodes] = np.minimum(old, backed.T)
        return (old - backed.T).max(initial=0)

    def improve(self, sweeps: int, negligible: float) -> None:
        """Choose each point's teeth afresh, and iterate with them held."""
        self._back_up()
        supports, shares, _ = self._teeth(slice(None))
        supports += np.arange(len(supports))[:, None] * len(self.graph)
        parts = [(x, own, self.graph.points[own].T) for x, own in groups(self.graph.block)]
        planes = np.empty(self.q_values.shape)
        for _ in range(sweeps):
            self.scanner.clock.check()
            for block, own, beliefs in parts:
                planes[:, own] = self._corners(block) @ beliefs
            gains = (planes - self.q_values).take(supports)
            np.minimum(self.q_values, planes - shares * gains, out=self.q_values)
            if self._back_up() <= negligible:
                break
