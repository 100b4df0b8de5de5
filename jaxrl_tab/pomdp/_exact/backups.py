"""The Bellman operator on a set of vectors: at every belief, or at a few."""

from typing import NamedTuple

import numpy as np

from jaxrl_tab.pomdp._exact.pruning import Pruner
from jaxrl_tab.pomdp._exact.witnesses import Table, leads
from jaxrl_tab.pomdp._tables import Tables

_MOST_SWEEPS = 2000
_SWEEP_WORK = 2**32
"""The multiplications to spend on the sweeps between two exact backups."""


class Plans(NamedTuple):
    vectors: Table
    actions: Table
    witnesses: Table

    def only(self, chosen: Table) -> "Plans":
        return Plans(*(x[chosen] for x in self))


def landmarks(model: Tables) -> Table:
    """The initial belief, the uniform one and the corners."""
    states = len(model.initial)
    return np.vstack([model.initial, np.full(states, 1 / states), np.eye(states)])


def prunings(model: Tables) -> int:
    """The most that any one vector passes through in a backup."""
    return 2 * model.observations.shape[2]


def back_up(model: Tables, plans: Plans, prune: Pruner) -> tuple[Plans, float]:
    """⋃ₐ Rₐ ⊕ γ·Gₐ₁ ⊕ … ⊕ γ·Gₐz, pruned after each sum, and a bound on what that loses.

    Gₐz holds Σ T(s′|s,a)·O(z|a,s′)·α(s′) for each vector α.
    """
    hints = np.vstack([landmarks(model), plans.witnesses])
    parts, losses = [], []
    for action, emissions in enumerate(model.observations):
        total, witnesses, loss = model.rewards[None, :, action], hints[:1], 0.0
        onward = model.discount * model.transitions[:, action].T
        for likelihood in emissions.T[emissions.any(0)]:
            terms = (plans.vectors * likelihood) @ onward
            kept, shown, lost = prune(terms, hints)
            prune.refuse_beyond(candidates=len(total) * len(kept))
            sums = (total[:, None] + terms[kept]).reshape(-1, terms.shape[1])
            if len(total) > 1 and len(kept) > 1:
                kept, witnesses, more = prune(sums, np.vstack([witnesses, shown, hints]))
                sums, lost = sums[kept], lost + more
            elif len(kept) > 1:  # Adding one vector to a set moves no region.
                witnesses = shown
            total, loss = sums, loss + lost
        parts.append(Plans(total, np.full(len(total), action), witnesses))
        losses.append(loss)
    plans, lost = united(parts, prune)
    return plans, max(losses) + lost


def united(parts: list[Plans], prune: Pruner) -> tuple[Plans, float]:
    plans = Plans(*map(np.concatenate, zip(*parts, strict=True)))
    kept, witnesses, loss = prune(plans.vectors, plans.witnesses)
    return plans.only(kept)._replace(witnesses=witnesses), loss


def greatest_rise(new: Plans, old: Plans, slack: float) -> float:
    """An upper bound, within a tenth or `slack`, on the most that the value rose at any belief."""

    def is_open(lower: Table, upper: Table) -> Table:
        return upper > 1.1 * max(lower.max(), 0) + slack

    return max(leads(new.vectors, old.vectors, new.witnesses, is_open)[2].max(), 0)


def swept(model: Tables, plans: Plans, goal: float) -> Plans:
    """Back up at the witnesses alone, until no value there rises by `goal` (Zhang and Zhang, 2001).

    That needs no games, and leaves the exact backups little but the finding of new witnesses.
    """
    vectors, actions = plans.vectors.copy(), plans.actions.copy()
    # A plan must also do well after observations that its witness rules out.
    beliefs = plans.witnesses + 1e-4 * (1 / vectors.shape[1] - plans.witnesses)
    each, onward = np.arange(len(beliefs)), model.discount * model.transitions.transpose(1, 0, 2)
    emissions = model.observations.swapaxes(1, 2)[:, None]
    following = (beliefs @ onward)[:, :, None] * emissions  # [A, N, Z, S], not normalised.
    work = following.size * len(vectors) + onward.size * len(vectors)
    for _ in range(min(_MOST_SWEEPS, _SWEEP_WORK // work)):
        best = np.stack([(x.reshape(-1, x.shape[2]) @ vectors.T).argmax(1) for x in following])
        seen = (vectors[best.reshape(following.shape[:3])] * emissions).sum(2)
        options = model.rewards.T[:, None] + seen @ onward.swapaxes(1, 2)
        chosen = (options * beliefs).sum(2).argmax(0)
        rises = ((options[chosen, each] - vectors) * beliefs).sum(1)
        better = rises >= 0
        vectors[better], actions[better] = options[chosen, each][better], chosen[better]
        if rises.max() <= goal:
            break
    return Plans(vectors, actions, beliefs)
