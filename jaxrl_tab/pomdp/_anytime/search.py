"""One step of the search: meet new beliefs, and then improve both bounds at all of them."""

import numpy as np

from jaxrl_tab.pomdp._anytime.blocks import Blocks
from jaxrl_tab.pomdp._anytime.clock import Clock
from jaxrl_tab.pomdp._anytime.graph import RESOLUTION, Graph
from jaxrl_tab.pomdp._anytime.lower import LowerBound
from jaxrl_tab.pomdp._anytime.scans import Scanner
from jaxrl_tab.pomdp._anytime.trials import Trials
from jaxrl_tab.pomdp._anytime.upper import UpperBound
from jaxrl_tab.pomdp._tables import Tables

MOST_ENTRIES = 2**26
"""Of all the beliefs together, counting 32 more for each. Past it the graph stops growing."""
_GROWTH, _FEWEST_NODES, _DEPTH = 0.3, 32, 8
_LOWER_STEPS = 4


class Search:
    def __init__(self, model: Tables, horizon: int | None, dtype: np.dtype, clock: Clock) -> None:
        self.blocks = blocks = Blocks(model, horizon, MOST_ENTRIES)
        largest = np.abs(model.rewards).max() * blocks.reach + np.abs(model.final).max()
        if not largest < np.finfo(dtype).max / 4:
            raise ValueError(f"the values may overflow {dtype}; scale the rewards down")
        self.graph, scanner = Graph(blocks), Scanner(dtype, clock)
        self.lower, self.upper = LowerBound(self.graph, scanner), UpperBound(self.graph, scanner)
        self._rng, self._found = np.random.default_rng(0), 0
        self._node_entries = blocks.actions * blocks.signals * (blocks.width + 32)
        self.rounding = 4 * RESOLUTION * (blocks.width + blocks.signals) * largest * blocks.reach
        """It covers the float64 arithmetic, and taking beliefs that nearly agree for one."""

    @property
    def room(self) -> int:
        """How many more nodes are sure to fit."""
        free = MOST_ENTRIES - len(self.graph) * (self.blocks.width + 32)
        return max(0, free // max(1, self._node_entries))

    def bounds(self) -> tuple[float, float, float]:
        """The lower, the upper, and the size of the values that the gap is to be judged by."""
        vectors, initial = self.lower.at_root(), self.blocks.model.initial
        best = vectors[(vectors @ initial).argmax()]
        upper = self.upper.q_values[:, self.graph.root].max()
        size = max(np.abs(best) @ initial, abs(upper))
        return best @ initial - self.rounding, upper + self.rounding, size

    def _grow(self, points: np.ndarray) -> None:
        points = np.unique(points[self.graph.node_of[points] < 0])[: self.room]
        if len(points):
            self.graph.expand(points)
        self.lower.extend()
        self.upper.extend()

    def step(self, first: bool, negligible: float) -> None:
        """Changes that are `negligible` are not worth another sweep."""
        graph = self.graph
        if first:
            self._grow(graph.target[graph.row // self.blocks.actions == self.blocks.start])
            corners = np.flatnonzero(self.blocks.real)  # Every sawtooth leans on them.
            if len(corners) <= self.room:
                self._grow(corners)
        wanted = max(_FEWEST_NODES, int(_GROWTH * self._found))
        trials = Trials(graph, -(-wanted // _DEPTH), self._rng)
        for _ in range(_DEPTH):
            if not self.room or not len(points := trials.advance(self.lower, self.upper)):
                break
            self._found += len(points)
            # Trials would take too many steps to reach the end of a long horizon.
            far = (self.blocks.horizon or 0) > 2 * _DEPTH
            self._grow(graph.at_later_steps(points) if far else points)
        sweeps = int(np.clip(self.blocks.reach / 2, 10, 100))
        for _ in range(_LOWER_STEPS):
            if self.lower.improve(sweeps) <= negligible:
                break
        self.upper.improve(sweeps, negligible)
