"""Count and list one player's pure strategies, on the host."""

import functools
import itertools

import numpy as np

from jaxrl_tab.games.trees.structure import Structure

MOST_STRATEGIES = 2**16

Move = tuple[int, int]
"""An information set, and the index of an action there."""

_START: Move = (-1, 0)


class Strategies:
    """The pure strategies in lexicographic order, and the sequences of own moves that they allow.

    A reduced strategy has no action at a set that its own earlier actions rule out. Only with
    perfect recall does one earlier move decide that, so a player who forgets has full strategies.

    Attributes:
        sets: The indices of the player's information sets.
        sequences: Each sequence's number, by the sequence before and the last move. 0 is empty.
        histories: For each node, the sequence that leads to it.
        forgetting: A set and two of its nodes with different histories, or None.
        count: How many strategies there are, or more than `MOST_STRATEGIES`.
    """

    def __init__(self, structure: Structure, player: int, reduced: bool) -> None:
        self.structure, self.sets = structure, structure.sets_of(player)
        self.sequences: dict[tuple[int, Move], int] = {}
        self.histories: list[int] = []
        self.forgetting: tuple[int, int, int] | None = None
        firsts = self._follow_histories()
        last_moves = [_START, *(move for _, move in self.sequences)]
        reduced = reduced and self.forgetting is None
        self._after = {x: last_moves[self.histories[firsts[x]] * reduced] for x in self.sets}

        # After a move, a strategy picks a plan for each set that follows: a digit of its number.
        self._plans = dict.fromkeys([_START, *itertools.chain(*map(self._moves, self.sets))], 1)
        self._strides = {}
        for index in reversed(self.sets):
            self._strides[index] = stride = self._plans[self._after[index]]
            plans = stride * sum(self._plans[move] for move in self._moves(index))
            self._plans[self._after[index]] = min(plans, MOST_STRATEGIES + 1)
        self.count = self._plans[_START]

    def _moves(self, index: int) -> list[Move]:
        return [(index, action) for action in range(len(self.structure.sets[index].actions))]

    def _follow_histories(self) -> dict[int, int]:
        """Fill in `sequences`, `histories` and `forgetting`, and return each set's first node."""
        structure, own = self.structure, set(self.sets)
        firsts: dict[int, int] = {}
        for node, (parent, kind) in enumerate(zip(structure.parents, structure.kinds, strict=True)):
            history = self.histories[parent] if node else 0
            if node and structure.kinds[parent] in own:
                step = (history, (structure.kinds[parent], structure.branches[node]))
                history = self.sequences.setdefault(step, len(self.sequences) + 1)
            self.histories.append(history)
            if kind in own and self.histories[firsts.setdefault(kind, node)] != history:
                self.forgetting = self.forgetting or (kind, firsts[kind], node)
        return firsts

    @functools.cached_property
    def _takers(self) -> dict[Move, np.ndarray]:
        """The numbers of the strategies that include each move."""
        takers = {_START: np.arange(self.count, dtype=np.int32)}
        plans = dict(takers)
        for index in self.sets:
            after, moves = self._after[index], self._moves(index)
            ends = [0, *itertools.accumulate(self._plans[move] for move in moves)]
            digits = plans[after] // self._strides[index] % ends[-1]
            for move, (start, end) in zip(moves, itertools.pairwise(ends), strict=True):
                taking = (start <= digits) & (digits < end)
                takers[move], plans[move] = takers[after][taking], digits[taking] - start
        return takers

    def realisations(self) -> np.ndarray:
        """`[sequences, count]` whether a strategy makes every move of a sequence."""
        allowed = np.zeros((1 + len(self.sequences), self.count), bool)
        allowed[0] = True
        for (before, move), sequence in self.sequences.items():
            allowed[sequence, self._takers[move]] = allowed[before, self._takers[move]]
        return allowed

    @functools.cached_property
    def labels(self) -> tuple[str, ...]:
        """Each strategy's actions, after the names of the sets that have one."""
        parts: list[list[str]] = [[] for _ in range(self.count)]
        for index in self.sets:
            own = self.structure.sets[index]
            for move, action in zip(self._moves(index), own.actions, strict=True):
                part = f"{own.name}: {action}" if own.named else action
                for strategy in self._takers[move].tolist():
                    parts[strategy].append(part)
        return tuple(", ".join(x) or "no move" for x in parts)


@functools.lru_cache(maxsize=8)
def strategies_of(structure: Structure, player: int, reduced: bool) -> Strategies:
    found = Strategies(structure, player, reduced)
    if found.count > MOST_STRATEGIES:
        name = structure.players[player]
        raise ValueError(f"player {name} has more than {MOST_STRATEGIES:,} pure strategies")
    return found
