"""Split the states into blocks of which the agent always knows its own.

From the first step on every belief lies in one block, so it needs only that block's entries.
Over a horizon each step has its own copy of the blocks. The last block has one state, which stands
for the initial belief.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxrl_tab.pomdp._anytime.clock import Clock
from jaxrl_tab.pomdp._tables import Tables

_NARROWEST = 16
_MOST_SWEEPS = 2000


class Move(NamedTuple):
    """An action in a block of width W. It reaches D blocks, and has E possible observations."""

    rewards: np.ndarray
    """`[W]`."""
    transitions: np.ndarray
    """`[W, D·W]`."""
    arrivals: np.ndarray
    """`[E]` which of the D each observation shows."""
    emissions: np.ndarray
    """`[E, W]`."""
    blocks: np.ndarray
    """`[E]` the block after each observation."""
    signals: np.ndarray
    """`[E]` the model's number for each observation."""

    def forward(self, beliefs: np.ndarray) -> np.ndarray:
        """`[n, E, W]` the joint chances of each observation and next state."""
        predicted = beliefs @ self.transitions
        width = beliefs.shape[1]
        predicted = predicted.reshape(len(beliefs), predicted.shape[1] // width, width)
        return predicted[:, self.arrivals] * self.emissions

    def backward(self, discount: float, later: np.ndarray) -> np.ndarray:
        """`[n, W]` the values of plans that go on with the vectors `[n, E, W]`."""
        width, reach = self.transitions.shape
        merge = self.arrivals == np.arange(reach // width)[:, None]
        arrived = merge.astype(float) @ (later * self.emissions)
        return self.rewards + discount * (arrived.reshape(len(later), reach) @ self.transitions.T)


def groups(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each label with the places that have it, in order."""
    order = np.argsort(labels, kind="stable")
    found, firsts = np.unique(labels[order], return_index=True)
    return zip(found.tolist(), np.split(order, firsts[1:]), strict=False)


def _closed(model: Tables, labels: np.ndarray) -> list[np.ndarray]:
    """Join labelled parts, until one action and observation lead from each into only one."""
    moves, shows = model.transitions > 0, model.observations.transpose(0, 2, 1) > 0
    pending, origin = dict.fromkeys(labels.tolist()), model.initial > 0
    while True:
        reached = moves[origin].any(0)
        states = np.flatnonzero(reached.any(0))
        alike = (reached[:, None, states] & shows[:, :, states]).reshape(-1, max(1, len(states)))
        for together in alike[alike.sum(1) > 1]:
            if len(joined := np.unique(labels[states[together]])) > 1:
                labels = np.where(np.isin(labels, joined), joined[0], labels)
                for label in joined.tolist():
                    pending.pop(label, None)
                pending[int(joined[0])] = None
        if not pending:
            return sorted((part for _, part in groups(labels)), key=len, reverse=True)
        origin = labels == pending.popitem()[0]


def _members(model: Tables) -> np.ndarray:
    """`[blocks, W]` the states of each block, padded with -1."""
    states = len(model.rewards)
    labels = np.arange(states)
    while True:
        parts = _closed(model, labels)
        if 2 * (width := max(len(parts[0]), _NARROWEST)) > states:
            return np.arange(states)[None]
        if (len(parts) - 1) * width <= 2 * states:
            return np.array([[*part, *[-1] * (width - len(part))] for part in parts])
        label, filled = 0, 0
        for part in parts:  # Small parts share a block, or padding would outweigh them.
            if filled + len(part) > width:
                label, filled = label + 1, 0
            labels[part], filled = label, filled + len(part)


class Blocks:
    """`moves[block][action]`, and the `members` of the blocks of one step."""

    def __init__(self, model: Tables, horizon: int | None, most_entries: int) -> None:
        self.model, self.horizon, self.discount = model, horizon, float(model.discount)
        self.members = _members(model)
        (count, self.width), self.actions = self.members.shape, model.rewards.shape[1]
        self.start = count * (horizon or 1)
        signals = self.actions * min(model.observations.shape[2], count * self.width)
        if horizon and self.start * self.width * (self.width + signals) > most_entries // 2:
            raise ValueError(
                f"a horizon of {horizon} is too long to search in this model; "
                "use pomdp.point_based, or a discount below 1 and no horizon"
            )
        origins = [own[:, None] == np.arange(len(model.rewards)) for own in self.members]
        origins.append(np.outer(np.arange(self.width) == 0, model.initial))
        *usual, first = ([self._move(x, a) for a in range(self.actions)] for x in origins)
        self.moves = [self._at(t, x) for t in range(horizon or 1) for x in usual]
        self.moves.append(self._at(0, first))
        real = np.tile(self.members >= 0, (horizon or 1, 1))
        self.real = np.vstack([real, origins[-1].any(1)])
        """`[blocks, W]` which entries are states."""
        self.signals = max(len(move.blocks) for own in self.moves for move in own)
        self.order = [*reversed(range(self.start)), self.start]
        """Over a horizon, each block comes after those that it leads to."""
        self.ends = not model.transitions[:, 0].any(1).all()

    def _move(self, origins: np.ndarray, action: int) -> Move:
        """The move from the distributions `[W, S]`."""
        used = origins.any(0)
        rows = origins[:, used] @ self.model.transitions[used, action]
        real, emitted = self.members >= 0, self.model.observations[action]
        transitions, emissions = rows[:, self.members] * real, emitted[self.members]
        blocks, signals = np.nonzero((emissions * transitions.any(0)[:, :, None]).any(1))
        reached, arrivals = np.unique(blocks, return_inverse=True)
        return Move(
            origins @ self.model.rewards[:, action],
            transitions[:, reached].reshape(self.width, len(reached) * self.width),
            arrivals,
            emissions[blocks, :, signals] * real[blocks],
            blocks,
            signals,
        )

    def _at(self, time: int, moves: list[Move]) -> list[Move]:
        if self.horizon is None:
            return moves
        if time + 1 < self.horizon:
            return [x._replace(blocks=x.blocks + (time + 1) * len(self.members)) for x in moves]
        final = self.model.final[self.members]
        paid = (x.backward(self.discount, final[None, x.blocks])[0] for x in moves)
        no_rows, none = np.zeros((0, self.width)), np.zeros(0, int)
        return [Move(x, no_rows.T, none, no_rows, none, none) for x in paid]

    def states(self, block: int) -> np.ndarray:
        own = self.members[block % len(self.members)]
        return own[own >= 0]

    @property
    def reach(self) -> float:
        """The sum of the discounts on all the steps, or a little more."""
        endless = np.inf if self.discount == 1 else 1 / (1 - self.discount)
        return min(endless, self.horizon or np.inf)

    def settle(
        self,
        sweep: Callable[[np.ndarray, np.ndarray], None],
        values: np.ndarray,
        real: np.ndarray,
        clock: Clock,
        sweeps: int | None = None,
    ) -> tuple[np.ndarray, float, float]:
        """Iterate `sweep(old, new)`, which must fill `new` in the `order` of the blocks.

        Returns the iterate, and the least and the most that the fixed point adds to it. Without a
        number of sweeps it is a rough first bound.
        """
        if self.horizon is not None:
            sweep(values, values)
            return values, 0.0, 0.0
        enough = 1e-3 if sweeps is None else 1e-6
        for _ in range(sweeps or _MOST_SWEEPS):
            old, values = values, np.empty_like(values)
            sweep(old, values)
            change = (values - old)[real] * (self.reach - 1)
            low, high = change.min(), change.max()
            if self.ends:
                low, high = min(low, 0), max(high, 0)
            if high - low <= enough * np.abs(values[real] + high).max() or clock.expired:
                break
        return values, low, high
