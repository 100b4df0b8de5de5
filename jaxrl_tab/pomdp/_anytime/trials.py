"""Choose the beliefs to expand, by many trials at once.

A trial takes the action that one of the bounds prefers, and then an observation with a chance in
proportion to its probability times the gap after it. So it reaches each unexpanded belief as often
as that belief is to blame for the gap at the root.
"""

import numpy as np

from jaxrl_tab.pomdp._anytime.graph import Graph
from jaxrl_tab.pomdp._anytime.lower import LowerBound
from jaxrl_tab.pomdp._anytime.upper import UpperBound

_DEEP_ENOUGH = 0.2
"""A trial starts again where the discounted gap is this share of the root's."""
_PATIENCE = 32


class Trials:
    def __init__(self, graph: Graph, count: int, rng: np.random.Generator) -> None:
        self.graph, self.rng = graph, rng
        self.places, self.weights = np.full(count, graph.root), np.ones(count)
        self.hopeful = np.arange(count) % 2 == 0

    def advance(self, lower: LowerBound, upper: UpperBound) -> np.ndarray:
        """Walk on until most trials are at unexpanded points, and return those points."""
        graph, places, actions = self.graph, self.places, self.graph.blocks.actions
        gaps = np.maximum(upper.values - lower.values, 0)
        blame = np.append(0, np.cumsum(graph.chance * gaps[graph.target]))
        firsts = np.searchsorted(graph.row, np.arange(len(graph.nodes) * actions + 1))
        targets = np.append(graph.target, graph.root)
        for _ in range(_PATIENCE + int(min(2 * graph.blocks.reach, 2000))):
            over = self.weights * gaps[places] <= _DEEP_ENOUGH * gaps[graph.root]
            places[over], self.weights[over] = graph.root, 1
            walking = np.flatnonzero(graph.node_of[places] >= 0)
            if len(walking) <= len(places) // 8:
                break
            nodes, hoped = graph.node_of[places[walking]], upper.q_values[:, places[walking]]
            taken = np.where(self.hopeful[walking], hoped.argmax(0), lower.actions[nodes])
            low, high = (blame[firsts[nodes * actions + taken + x]] for x in (0, 1))
            edges = np.searchsorted(blame, self.rng.uniform(low, high), "right") - 1
            places[walking] = targets[edges]
            self.weights[walking] *= graph.blocks.discount * (high > low)
        return np.unique(places[graph.node_of[places] < 0])
