"""The lower bound: the values of plans, improved at the nodes by point-based policy iteration."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxrl_tab.pomdp._anytime import scans
from jaxrl_tab.pomdp._anytime.blocks import groups
from jaxrl_tab.pomdp._anytime.graph import Graph, fingerprints


class Plans(NamedTuple):
    blocks: np.ndarray
    actions: np.ndarray
    vectors: np.ndarray
    """`[n, W]`, each at most the value of some policy that starts with that action."""


class LowerBound:
    """It has `plans`, the `values` of the points, and the greedy `actions` of the nodes."""

    def __init__(self, graph: Graph, scanner: scans.Scanner) -> None:
        self.graph, self.scanner, self.blocks = graph, scanner, graph.blocks
        count, actions = len(self.blocks.moves), self.blocks.actions
        blocks, repeated = np.divmod(np.arange(count * actions), actions)
        successors = np.zeros((len(blocks), self.blocks.signals), int)
        for plan, move in enumerate(move for own in self.blocks.moves for move in own):
            successors[plan, : len(move.blocks)] = move.blocks * actions + repeated[plan]
        blind = Plans(blocks, repeated, np.zeros((len(blocks), self.blocks.width)))
        vectors, rest = self._evaluate(blind, successors)
        self.plans, self.witnesses = blind._replace(vectors=vectors + rest), blocks
        self._forget()

    def _forget(self) -> None:
        self.values, self.best, self.actions = np.zeros(0), np.zeros(0, int), np.zeros(0, int)

    def _best(self, plans: Plans, points: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        beliefs, blocks = self.graph.points[points], self.graph.block[points]
        found = self.scanner.best(scans.values, beliefs, blocks, (plans.vectors,), plans.blocks)
        return found[0][0], found[1][0]

    def extend(self) -> None:
        """Find the best plan at each new point, and the best action at each new node."""
        if len(self.values) < len(self.graph):
            values, best = self._best(self.plans, slice(len(self.values), None))
            self.values, self.best = np.append(self.values, values), np.append(self.best, best)
        q_values = self.graph.look_ahead(self.values, len(self.actions))
        self.actions = np.append(self.actions, q_values.argmax(1))

    def _sweep(
        self, plans: Plans, successors: np.ndarray
    ) -> Callable[[np.ndarray, np.ndarray], None]:
        actions = self.blocks.actions
        taking = dict(groups(plans.blocks * actions + plans.actions))
        parts = [
            (move, own, successors[own, : len(move.blocks)])
            for block in self.blocks.order
            for action, move in enumerate(self.blocks.moves[block])
            if (own := taking.get(block * actions + action)) is not None
        ]

        def sweep(old: np.ndarray, new: np.ndarray) -> None:
            for move, own, later in parts:
                new[own] = move.backward(self.blocks.discount, old[later])

        return sweep

    def _evaluate(
        self, plans: Plans, successors: np.ndarray, sweeps: int | None = None
    ) -> tuple[np.ndarray, float]:
        """Run the plans as a controller. Its values are at least the vectors plus the number."""
        sweep, real = self._sweep(plans, successors), self.blocks.real[plans.blocks]
        return self.blocks.settle(sweep, plans.vectors.copy(), real, self.scanner.clock, sweeps)[:2]

    def _greedy_successors(self) -> np.ndarray:
        """`[nodes, E]` the plan after each observation, given the node's greedy action."""
        graph, actions = self.graph, self.blocks.actions
        # After an observation that is impossible at a node, do as the block's even belief would.
        even = np.zeros((len(self.blocks.moves) * actions, self.blocks.signals), int)
        own = slice(np.searchsorted(graph.row, len(even)))
        even[graph.row[own], graph.signal[own]] = self.best[graph.target[own]]
        successors = even[graph.block[graph.nodes] * actions + self.actions]
        node, action = np.divmod(graph.row, actions)
        taken = action == self.actions[node]
        successors[node[taken], graph.signal[taken]] = self.best[graph.target[taken]]
        return successors

    def improve(self, sweeps: int) -> float:
        """Back up every node, and let the new plans go on with each other. Returns the gain."""
        before = self.values[self.graph.nodes]
        successors, blocks = self._greedy_successors(), self.graph.block[self.graph.nodes]
        keys = fingerprints(successors, blocks * self.blocks.actions + self.actions)
        _, firsts, plan_of = np.unique(keys, return_index=True, return_inverse=True)
        backed = Plans(
            blocks[firsts], self.actions[firsts], np.empty((len(firsts), self.blocks.width))
        )
        self._sweep(backed, successors[firsts])(self.plans.vectors, backed.vectors)
        vectors, rest = self._evaluate(backed, plan_of[self.witnesses[successors[firsts]]], sweeps)
        looped = backed._replace(vectors=vectors + max(rest, 0))
        every = Plans(*map(np.concatenate, zip(looped, backed, self.plans, strict=True)))
        kept, self.witnesses = np.unique(self._best(every, self.graph.nodes)[1], return_index=True)
        self.plans = Plans(*(x[kept] for x in every))
        self._forget()
        self.extend()
        return (self.values[self.graph.nodes] - before).max()

    def at_root(self) -> np.ndarray:
        """`[A, S]` the best plan for the initial belief after each action, from every state."""
        blocks, model = self.blocks, self.blocks.model
        later = model.final if blocks.horizon == 1 else self._floor(1)
        arrived = np.zeros(model.observations.shape) + np.reshape(later, (-1, 1))
        in_block = dict(groups(self.plans.blocks))
        for action, move in enumerate(blocks.moves[blocks.start]):
            joints = move.forward(np.eye(1, blocks.width))[0]
            for block, signal, joint in zip(move.blocks, move.signals, joints, strict=True):
                vectors, states = self.plans.vectors[in_block[block]], blocks.states(block)
                arrived[action, states, signal] = vectors[(vectors @ joint).argmax(), : len(states)]
        arrived = (arrived * model.observations).sum(2)
        later = (model.transitions.swapaxes(0, 1) @ arrived[:, :, None])[:, :, 0]
        return model.rewards.T + blocks.discount * later

    def _floor(self, time: int) -> float:
        """No policy earns less from this step on."""
        model, reach = self.blocks.model, self.blocks.reach
        left = min(reach, (self.blocks.horizon or np.inf) - time)
        return min(model.rewards.min(), 0) * left + min(model.final.min(), 0)

    def in_full(self) -> tuple[np.ndarray, np.ndarray]:
        """The vectors and actions of a `Solution`. Outside its block a vector holds the floor."""
        blocks, steps = self.blocks, self.blocks.horizon or 1
        parts: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in range(steps)]
        parts[0].append((self.at_root(), np.arange(blocks.actions)))
        for block, own in list(groups(self.plans.blocks))[:-1]:
            time, states = block // len(blocks.members), blocks.states(block)
            vectors = np.full((len(own), len(blocks.model.final)), self._floor(time))
            vectors[:, states] = self.plans.vectors[own, : len(states)]
            parts[time].append((vectors, self.plans.actions[own]))
        joined = [[np.concatenate(x) for x in zip(*own, strict=True)] for own in parts]
        places = np.arange(max(len(actions) for _, actions in joined))
        vectors, actions = (
            np.stack([x[places % len(x)] for x in kind]) for kind in zip(*joined, strict=True)
        )
        return (vectors, actions) if blocks.horizon else (vectors[0], actions[0])
