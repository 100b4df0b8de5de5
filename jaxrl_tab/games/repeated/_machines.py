"""Automata as they are played, and the Markov chain that two of them make."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_tab._core.precision import contract
from jaxrl_tab._core.reductions import SHORT
from jaxrl_tab.games.repeated._reduction import Chain
from jaxrl_tab.games.repeated.automaton import Automaton

_TINY = 4
"""The most states and joint actions of a chain that is spelled out."""


def trembling(intended: Array, noise: Array | None) -> Array:
    """With probability `noise`, one of the other actions is played, each as likely as the next."""
    count = intended.shape[-1]
    if noise is None or count == 1:
        return intended
    return (1 - noise) * intended + noise / (count - 1) * (1 - intended)


class Machine(NamedTuple):
    """An automaton's arrays, normalised and trembling."""

    outputs: Array
    transitions: Array
    initial: Array

    @staticmethod
    def of(automaton: Automaton, noise: Array | None) -> "Machine":
        outputs, transitions, initial = map(_normalised, automaton.arrays())
        return Machine(trembling(outputs, noise), transitions, initial)


class LastRound(NamedTuple):
    """A memory of one round: the `[A, B, A]` chances of the next action, and `[A]` of the first."""

    replies: Array
    initial: Array

    @staticmethod
    def of(automaton: Automaton, noise: Array | None) -> "LastRound":
        outputs, _, initial = Machine.of(automaton, noise)
        opening = (initial[:, None] * outputs).sum(0)
        return LastRound(outputs[1:].reshape(*automaton.num_actions, -1), opening)


def _normalised(chances: Array) -> Array:
    total = chances.sum(-1, keepdims=True)
    return chances / jnp.where(total > 0, total, 1)  # An invalid problem is all zeros.


def machines(noise: Array | None, *automata: Automaton) -> list[Any]:
    """In the form that gives the smallest chain. If that is tiny, they are lists of scalars."""
    kind = LastRound if all(x.transitions is None for x in automata) else Machine
    pair = first, second = [kind.of(x, noise) for x in automata]
    sizes = len(first.initial) * len(second.initial), math.prod(automata[0].num_actions)
    return pair if max(sizes) > _TINY else jax.tree.map(_scalars, pair)


def chain_of(table: Array, first: Any, second: Any) -> Chain:
    """The play of two `machines` at a game of `[2, A, B]` payoffs."""
    build: Any = _over_joint_actions if isinstance(first, LastRound) else over_pairs_of_states
    if not isinstance(first.initial, list):
        return build(table, first, second)
    first, second = (type(x)(*map(_objects, x)) for x in (first, second))
    return Chain(*(x.tolist() for x in build(_objects(_scalars(table)), first, second)))


def _scalars(array: Array) -> Any:
    return [_scalars(x) for x in array] if array.ndim else array


def _objects(scalars: list[Any]) -> np.ndarray:
    """A NumPy array of traced scalars, on which code for arrays does arithmetic on scalars."""
    leaves, structure = jax.tree.flatten(scalars)
    return np.fromiter(leaves, object)[np.array(jax.tree.unflatten(structure, range(len(leaves))))]


def over_pairs_of_states(table: Array, first: Machine, second: Machine) -> Chain:
    """States q and r make the state q·Q₁ + r."""
    size = len(first.initial) * len(second.initial)
    own, other = (x.outputs[:, :, None, None] * x.transitions for x in (first, second))
    own = own.transpose(1, 2, 0, 3).reshape(-1, len(own), 1, len(own), 1)
    other = other.transpose(2, 1, 0, 3).reshape(-1, 1, len(other), 1, len(other))
    replies = _dot(first.outputs.T[:, None, :, None], table.transpose(1, 2, 0)[:, :, None])
    payoffs = _dot(replies[:, :, None], second.outputs.T[:, None, :, None])
    initial = first.initial[:, None] * second.initial[None]
    return Chain(_dot(own, other).reshape(size, size), payoffs.reshape(size, 2), initial.ravel())


def _over_joint_actions(table: Array, first: LastRound, second: LastRound) -> Chain:
    moves = first.replies[..., None] * second.replies.transpose(1, 0, 2)[:, :, None]
    initial = (first.initial[:, None] * second.initial[None]).ravel()
    return Chain(moves.reshape(len(initial), -1), table.reshape(2, -1).T, initial)


def _dot(left: Any, right: Any) -> Any:
    """The sum of products along the first axis. If that is short it is spelled out, and fuses."""
    if len(left) > SHORT:
        return contract("i...,i...->...", left, right)
    products = [x * y for x, y in zip(left, right, strict=True)]
    return sum(products[1:], products[0])
