"""Automata as they are played, and the Markov chain that two of them make."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_tab.games.repeated._reduction import Chain, dot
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
    """The play of two `machines` at a game of `[2, A, B]` payoffs.

    The second may have a last axis with many machines, and then the chain has it too.
    """
    build: Any = _over_joint_actions if isinstance(first, LastRound) else _over_pairs_of_states
    if not isinstance(first.initial, list):
        lanes = second.initial.shape[1:]
        table, first = jax.tree.map(
            lambda x: x.reshape(x.shape + (1,) * len(lanes)), (table, first)
        )
        moves, payoffs, initial = build(table, first, second)
        return Chain(moves, jnp.broadcast_to(payoffs, (len(moves), 2, *lanes)), initial)
    first, second = (type(x)(*map(_objects, x)) for x in (first, second))
    return Chain(*(x.tolist() for x in build(_objects(_scalars(table)), first, second)))


def _scalars(array: Array) -> Any:
    return [_scalars(x) for x in array] if array.ndim else array


def _objects(scalars: list[Any]) -> np.ndarray:
    """A NumPy array of traced scalars, on which code for arrays does arithmetic on scalars."""
    leaves, structure = jax.tree.flatten(scalars)
    return np.fromiter(leaves, object)[np.array(jax.tree.unflatten(structure, range(len(leaves))))]


def _over_pairs_of_states(table: Array, first: Machine, second: Machine) -> Chain:
    """States q and r make the state q·Q₁ + r."""
    own, other = (x.outputs[:, :, None, None] * x.transitions for x in (first, second))
    own, other = _merged(own.swapaxes(0, 1).swapaxes(1, 2)), _merged(other.swapaxes(0, 2))
    moves = dot(own[:, :, None, :, None], other[:, None, :, None])
    rows, columns = first.outputs.swapaxes(0, 1), second.outputs.swapaxes(0, 1)
    replies = dot(rows[:, None, :, None], table.swapaxes(0, 1).swapaxes(1, 2)[:, :, None])
    payoffs = dot(replies[:, :, None], columns[:, None, :, None])
    return Chain(_merged(_merged(moves), 1), _merged(payoffs), _together(first, second))


def _over_joint_actions(table: Array, first: LastRound, second: LastRound) -> Chain:
    moves = first.replies[:, :, :, None] * second.replies.swapaxes(0, 1)[:, :, None]
    payoffs = _merged(table, 1).swapaxes(0, 1)
    return Chain(_merged(_merged(moves), 1), payoffs, _together(first, second))


def _together(first: Any, second: Any) -> Any:
    return _merged(first.initial[:, None] * second.initial[None])


def _merged(array: Any, axis: int = 0) -> Any:
    """With this axis and the next as one."""
    return array.reshape(*array.shape[:axis], -1, *array.shape[axis + 2 :])
