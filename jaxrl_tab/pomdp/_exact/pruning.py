"""Drop the vectors that are nowhere the best by more than a tolerance."""

from typing import NamedTuple

import numpy as np

from jaxrl_tab.pomdp._exact.witnesses import MOST_ROUNDS, Contest, Table, blocks, game_shape, play

_CANDIDATES_PER_VECTOR = 100
_PAYOFFS_PER_VECTOR = 2**15


class Pruned(NamedTuple):
    indices: Table
    witnesses: Table
    """For each vector that is kept, a belief at which it is about the best."""
    loss: float
    """At no belief is the best of those kept further than this below the best of all."""


class Pruner:
    """Lark's filter (White, 1991), on many vectors at once, for one backup.

    The kept set only grows, and a vector goes only when a mixture of kept ones covers it to within
    `slack`. So the losses do not add up.
    """

    def __init__(self, slack: float, most: int) -> None:
        self.slack, self.most, self.payoffs = slack, most, 0

    def refuse_beyond(self, vectors: int = 0, candidates: int = 0) -> None:
        shares = (vectors, candidates / _CANDIDATES_PER_VECTOR, self.payoffs / _PAYOFFS_PER_VECTOR)
        if max(shares) > self.most:
            raise ValueError(
                f"exact value iteration needs more than max_vectors={self.most} alpha vectors, or "
                "more pruning than so many are allowed; use tab.solve, which bounds the value at "
                "the initial belief with far fewer, or raise tol or max_vectors"
            )

    def __call__(self, vectors: Table, hints: Table) -> Pruned:
        """`hints` are beliefs that are likely to show which of the vectors are needed."""
        kept = _Kept(vectors, self)
        kept.admit(hints)
        loss = 0.0
        for block in blocks(len(vectors), 4 * len(kept.indices) + vectors.shape[1] ** 2):
            loss = max(loss, self._sift(kept, np.arange(len(vectors))[block]))
        return Pruned(kept.indices, kept.witnesses, loss)

    def _sift(self, kept: "_Kept", pending: Table) -> float:
        """Keep or cover each of these vectors, and return the loss."""
        pending = np.setdiff1d(pending, kept.indices, assume_unique=True)
        contest, loss = kept.compare(pending), 0.0
        idle = np.zeros(len(pending), int)
        while True:
            covered = contest.upper <= self.slack
            loss = max(loss, contest.upper[covered].max(initial=0))
            stuck = ~covered & (idle >= MOST_ROUNDS)
            kept.add(pending[stuck], contest.beliefs[stuck])
            if not (rest := ~(covered | kept.mask[pending])).any():
                return loss
            pending, idle = pending[rest], idle[rest]
            _, rows, columns = game_shape(kept.vectors.shape[1], len(kept.indices))
            self.payoffs += len(pending) * rows * columns
            self.refuse_beyond()
            contest = play(kept.vectors[pending], kept.vectors[kept.indices], contest.only(rest))
            ahead = (contest.lower > self.slack / 2) & (contest.upper > self.slack)
            idle += ~ahead | (kept.admit(contest.beliefs[ahead]) == 0)


class _Kept:
    def __init__(self, vectors: Table, pruner: Pruner) -> None:
        self.vectors, self.pruner = vectors, pruner
        self.mask = np.zeros(len(vectors), bool)
        self.indices, self.witnesses = np.zeros(0, int), vectors[:0]
        # Of vectors that tie at a belief, the best at an irregular second one has a region.
        weights = np.sqrt(np.arange(2, vectors.shape[1] + 2))
        self.merits = vectors @ weights

    def add(self, indices: Table, witnesses: Table) -> None:
        fresh = ~self.mask[indices]
        self.mask[indices] = True
        self.indices = np.concatenate([self.indices, indices[fresh]])
        self.witnesses = np.concatenate([self.witnesses, witnesses[fresh]])
        self.pruner.refuse_beyond(vectors=len(self.indices))

    def admit(self, beliefs: Table) -> int:
        """Keep the best vector at each belief where it leads those kept, and count them."""
        slack, before = self.pruner.slack, len(self.indices)
        for block in blocks(len(beliefs), len(self.vectors)):
            heights = beliefs[block] @ self.vectors.T
            tied = heights >= heights.max(1, keepdims=True) - slack / 8
            winners, first = np.unique(
                np.where(tied, self.merits, -np.inf).argmax(1), return_index=True
            )
            heights = heights[first]
            rivals = heights[:, winners]
            bar = rivals.diagonal() - slack / 4
            leading = bar > heights[:, self.indices].max(1, initial=-np.inf)
            # Of winners that nearly tie with each other, the first is enough.
            leading &= ~np.tril((rivals > bar[:, None]) & leading, -1).any(1)
            self.add(winners[leading], beliefs[block][first[leading]])
        return len(self.indices) - before

    def compare(self, pending: Table) -> Contest:
        """Bound each lead by the nearest kept vector, and start where it comes closest to them."""
        vectors, kept = self.vectors[pending], self.vectors[self.indices]
        excess = np.full((len(vectors), len(kept)), -np.inf)
        for own, other in zip(vectors.T, kept.T, strict=True):
            np.maximum(excess, own[:, None] - other, out=excess)
        closest = (vectors @ self.witnesses.T - (kept * self.witnesses).sum(1)).argmax(1)
        return Contest.opening(self.witnesses[closest])._replace(upper=excess.min(1))
