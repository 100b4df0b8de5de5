"""The recurrent classes of a chain, from its graph alone.

Each class is named by one of its states, the reference. A state's owner is the reference of the
only class that it can end up in, or `UNDECIDED`.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere, chunk_max
from jaxrl_tab._core.driver import closure
from jaxrl_tab._core.resolvent import look_up

UNDECIDED = -1

Reaching = Callable[[Array], Array]
"""From a mask of targets to the states that can reach one."""


def find_owners(apply: Callable[[Array], Array], terminal: Array, popularity: Array) -> Array:
    """The owners in the chain that `apply` multiplies by, which may be any linear function.

    A terminal state owns only itself. The search is shortest if the state with the most
    `popularity` is recurrent.
    """

    def reaching(targets: Array) -> Array:
        def extend(found: Array) -> Array:
            return found | (apply(found.astype(popularity.dtype)) > 0)

        return closure(extend, targets, ~targets.any())

    ending = reaching(terminal)
    references = _thin_out(reaching, ~ending, jnp.where(ending, -1, popularity).argmax())
    owners = lax.cond(
        anywhere(references.sum() > 1),
        lambda: _only_one_reached(reaching, references),
        lambda: jnp.full(len(terminal), references.argmax(), jnp.int32),
    )
    owners = jnp.where(ending, UNDECIDED, owners)
    return jnp.where(terminal, jnp.arange(len(terminal), dtype=jnp.int32), owners)


def deterministic_owners(successors: Array) -> Array:
    """The highest state on the cycle that each state falls into, by doubling the steps taken."""

    def double(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        highest, far = carry
        return jnp.maximum(highest, look_up(highest, far)), look_up(far, far)

    start = (jnp.arange(len(successors), dtype=jnp.int32), successors)
    return look_up(*lax.fori_loop(0, len(successors).bit_length(), double, start))


def _thin_out(reaching: Reaching, candidates: Array, favourite: Array) -> Array:
    """Drop candidates that can reach others, which leaves exactly one in each class.

    Any two differ in some bit of their index, so splitting by each bit both ways tries every pair.
    """
    state = jnp.arange(len(candidates), dtype=jnp.int32)

    def split(carry: Any) -> Any:
        kept, turn = carry
        by_bit = (state >> jnp.maximum(turn // 2, 0)) & 1 == turn % 2
        targets = kept & jnp.where(turn < 0, state == favourite, by_bit)
        return targets | (kept & ~reaching(targets)), turn + 1

    def unsure(carry: Any) -> Array:
        kept, turn = carry
        return anywhere(kept.sum() > 1) & (turn < 2 * (len(state) - 1).bit_length())

    return lax.while_loop(unsure, split, (candidates, jnp.int32(-1)))[0]


def _only_one_reached(reaching: Reaching, references: Array) -> Array:
    """Number the references, and read off bit by bit which of them each state can reach."""
    states = len(references)
    number = jnp.cumsum(references, dtype=jnp.int32) - 1
    bits = 32 - lax.clz(chunk_max(jnp.maximum(number[-1], 0)))

    def read(turn: Array, seen: Array) -> Array:
        bit, value = turn // 2, turn % 2
        reached = reaching(references & ((number >> bit) & 1 == value))
        return seen.at[value].add(reached.astype(jnp.int32) << bit)

    zeros, ones = lax.fori_loop(jnp.int32(0), 2 * bits, read, jnp.zeros((2, states), jnp.int32))
    place = jnp.where(references, number, states)
    by_number = (
        jnp.zeros_like(number).at[place].set(jnp.arange(states, dtype=jnp.int32), mode="drop")
    )
    return jnp.where(zeros & ones == 0, by_number.at[ones].get(mode="clip"), UNDECIDED)
