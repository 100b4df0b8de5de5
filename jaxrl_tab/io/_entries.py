"""Tables from entries with wildcards, of which the last wins. No grammar is known here."""

import collections
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl_tab.io._numbers import Words
from jaxrl_tab.models.names import GameNames, Names, describe

MOST_ENTRIES = 2**27
MOST_REWARD_TERMS = 2**31
SLACK = 1e-5
"""How far from 1 a distribution may sum."""

Index = tuple[int | None, ...]
"""An item for every axis of a table, with None for all of them."""


class Entry(NamedTuple):
    word: int
    """Where it is in the file. Later entries have higher numbers."""
    value: Any
    """A number, or an array over the last axes, whose items are then None."""


Entries = dict[Index, Entry]
"""Only the last entry for an index is kept. Those with wildcards in the same axes then never
overlap, so however long the file is, a table of n axes is written at most 2ⁿ times over."""


def excess(states: int, actions: int, observations: int) -> str | None:
    """Why a model of these sizes is too large for a file, if it is."""
    size = actions * states * max(states, observations)
    if size <= MOST_ENTRIES:
        return None
    return f"the model needs a table of {size:,} entries, and the limit is {MOST_ENTRIES:,}"


def distributions(
    words: Words,
    what: str,
    entries: Entries,
    shape: Sequence[int],
    axes: Sequence[str],
    names: Names | GameNames,
) -> np.ndarray:
    """The table, which must sum to 1 over all but its first axes. `axes` names those."""
    table = np.zeros(shape)
    for index, entry in _in_order(entries):
        table[_slices(index)] = entry.value
    totals = table.reshape(*shape[: len(axes)], -1).sum(-1)
    for row in np.argwhere(abs(totals - 1) > SLACK * (1 + 1e-9))[:1].tolist():
        subject = what + f" of {describe(names, row, axes)}" * bool(row)
        setters = [
            entry.word
            for index, entry in entries.items()
            if all(item in (None, i) for item, i in zip(index, row, strict=False))
        ]
        if not setters:
            words.fail(len(words.words), f"the file ends without {subject}")
        words.fail(max(setters), f"{subject} sum to {totals[*row]:.7g}, not 1")
    return table


def renormalise(table: np.ndarray, dtype: np.dtype) -> None:
    """Scale the rows that miss 1 by more than `dtype` rounds. The others keep their digits."""
    totals = table.sum(-1, keepdims=True, dtype=float)
    np.divide(table, totals, out=table, where=abs(totals - 1) > 4 * np.finfo(dtype).eps)


def transition_rewards(words: Words, entries: Entries, observations: np.ndarray) -> np.ndarray:
    """Σ_z O(z | a, s′)·R(a, s, s′, z), one z at a time, as an array that broadcasts to `[A, S, S]`.

    `observations` is `[A, S, Z]`. An axis on which no entry depends has length 1.
    """
    actions, states, count = observations.shape
    general: list[Any] = []
    special = collections.defaultdict(list)
    varies = [False] * 3
    for (*place, seen), (word, value) in _in_order(entries):
        rank = getattr(value, "ndim", 0)
        varies = [varies[i] or place[i] is not None or i >= 4 - rank for i in range(3)]
        where = _slices(place)
        if rank:
            for z in range(count):
                special[z].append((where, word, value[..., z]))
        else:
            (general if seen is None else special[seen]).append((where, word, value))
    shape = tuple(n if x else 1 for n, x in zip((actions, states, states), varies, strict=True))
    if (terms := len(special) * math.prod((actions, shape[1], states))) > MOST_REWARD_TERMS:
        words.fail(
            max(entry.word for entry in entries.values()),
            f"averaging rewards that depend on the observation takes {terms:,} terms, "
            f"and the limit is {MOST_REWARD_TERMS:,}",
        )
    base, written = np.zeros(shape), np.zeros(shape if special else (), np.int32)
    for where, word, value in general:
        base[where] = value
        if special:
            written[where] = word
    if not special:
        return base
    observations = observations / observations.sum(-1, keepdims=True)
    total = base * np.delete(observations, list(special), -1).sum(-1)[:, None]
    for z, own in special.items():
        table = base.copy()
        for where, word, value in own:
            table[where] = np.where(written[where] < word, value, base[where])
        total += table * observations[:, None, :, z]
    return total


def added_rewards(
    words: Words, entries: Sequence[tuple[Index, Entry]], observations: np.ndarray, agents: int
) -> np.ndarray:
    """`[A, S, S or 1]` by MADP's rule, from `[A0, A1, …, S, Z0, Z1, …]` observations.

    A number for every next state and observation replaces what came before. Any other is added.
    """
    actions, states = observations.shape[:agents], observations.shape[agents]
    adds = [np.ndim(x.value) > 0 or set(index[agents + 1 :]) != {None} for index, x in entries]
    paid, terms = np.zeros((*actions, states, states if any(adds) else 1)), 0
    shape = paid.shape + observations.shape[agents + 1 :]
    averaged = [np.ndim(x.value) > 0 or set(index[agents + 2 :]) != {None} for index, x in entries]
    for (index, entry), average in zip(entries, averaged, strict=True):
        counted = zip(shape if average else paid.shape, index, strict=False)
        terms += math.prod(size for size, item in counted if item is None)
        if terms > MOST_REWARD_TERMS:
            words.fail(entry.word, f"the rewards take over {MOST_REWARD_TERMS:,} terms, the limit")
    for (index, (_, value)), add, average in zip(entries, adds, averaged, strict=True):
        where = [slice(None) if i is None else slice(i, i + 1) for i in index]
        if average:
            chances = observations[*where[:agents], *where[agents + 1 :]]
            chances = chances.reshape(*chances.shape[:agents], 1, chances.shape[agents], -1)
            if np.ndim(value):
                value = np.vecdot(chances, value.reshape(*value.shape[:-agents], -1))
            else:
                value = chances.sum(-1) * value
        paid[*where[: agents + 2]] = paid[*where[: agents + 2]] + value if add else value
    return paid.reshape(-1, *paid.shape[agents:])


def expected_rewards(paid: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    """`[A, S]` from `transition_rewards` and `[A, S, S]` transitions."""
    if paid.shape[-1] == 1:
        return np.broadcast_to(paid[..., 0], transitions.shape[:2])
    return np.vecdot(transitions, paid) / transitions.sum(-1)


def _in_order(entries: Entries) -> list[tuple[Index, Entry]]:
    return sorted(entries.items(), key=lambda pair: pair[1].word)


def _slices(index: Iterable[int | None]) -> tuple[int | slice, ...]:
    return tuple([slice(None) if item is None else item for item in index])
