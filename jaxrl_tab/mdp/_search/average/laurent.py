"""Solve the evaluation equations of a chain, or their transpose (Puterman, 1994, §8.2).

For `[n, S]` unknowns y and right sides b, they are

    (I - P)y₀ + E·yₙ₋₁ = b₀    and    yₖ₋₁ + (I - P)yₖ = bₖ.

With b = (0, r, 0), y₀ is the gain and y₁ the bias: the first terms of the Laurent series of the
discounted values. The last row is free up to a constant in each class, which the term in E fixes.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.driver import select
from jaxrl_tab._core.precision import relative_tolerance, roundoff
from jaxrl_tab.mdp._search.average.chain import Chain, from_owners, to_owners
from jaxrl_tab.mdp._search.average.classes import UNDECIDED
from jaxrl_tab.mdp._search.certificate import STALL_FRACTION

_ROUNDS = 16


class Terms(NamedTuple):
    values: Array
    """`[n, S]`."""
    change: Array
    """`[n]`: the size of the last correction to each row."""
    doubt: Array
    """The larger relative change in the first two rows solved. A third only serves to fix them."""

    @property
    def settled(self) -> Array:
        return self.doubt <= STALL_FRACTION


def left_side(apply: Callable[[Array], Array], owners: Array, terms: Array) -> Array:
    """The left sides of the equations, where `apply` multiplies by P."""
    earlier = jnp.concatenate([from_owners(owners, terms[-1])[None], terms[:-1]])
    return earlier + (terms - jax.vmap(apply)(terms))


def solve(chain: Chain, owners: Array, right: Array, transposed: bool = False) -> Terms:
    """Refine to the rounding floor. The first round misses only what undecided states add."""
    unit, invert = roundoff(right.dtype), chain.inverse(owners, transposed)
    left = functools.partial(_transposed_left_side if transposed else _steady_left_side, chain)
    norm = functools.partial(jnp.linalg.norm, ord=1 if transposed else jnp.inf, axis=-1)
    least = jnp.maximum(norm(right).max(), jnp.finfo(right.dtype).tiny)

    def scales(terms: Array) -> Array:
        return jnp.maximum(lax.cummax(norm(terms), reverse=transposed), least)

    def substitute(previous: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        vector, floor = row[0] - previous, unit * row[1]
        accuracy = jnp.clip(floor / norm(vector), relative_tolerance(right.dtype), 0.1)
        x = lax.cond(
            anywhere((vector != 0).any()), lambda: invert(vector, accuracy), lambda: vector
        )
        return x, x

    def one_round(carry: Any) -> Any:
        old, rounds, running = carry
        residual = right - left(owners, old.values)
        rows = (_gathered(owners, residual) if transposed else residual, scales(old.values))
        step = lax.scan(substitute, jnp.zeros_like(right[0]), rows, reverse=transposed)[1]
        step = step if transposed else _spread(owners, step)
        values = old.values + step
        relative = norm(step) / scales(values)
        new = Terms(values, norm(step), (relative[-2:] if transposed else relative[:2]).max())
        gaining = (rounds < 2) | (new.doubt < old.doubt / 2)
        proceed = (new.doubt > 64 * unit) & gaining & (rounds < _ROUNDS)
        return select(running, new, old), rounds + 1, running & proceed

    zero = jnp.zeros_like(right)
    start = (Terms(zero, zero[:, 0], zero[0, 0]), jnp.int32(0), jnp.bool_(True))
    return lax.while_loop(lambda carry: anywhere(carry[-1]), one_round, start)[0]


def _steady_left_side(chain: Chain, owners: Array, terms: Array) -> Array:
    """`left_side`, in which a gain that is constant in its class leaves no rounding at all."""
    left, uneven = left_side(chain.apply, owners, terms), terms[0] - from_owners(owners, terms[0])
    first = from_owners(owners, terms[-1]) + (uneven - chain.apply(uneven))
    return left.at[0].set(jnp.where(owners == UNDECIDED, left[0], first))


def _transposed_left_side(chain: Chain, owners: Array, terms: Array) -> Array:
    later = jnp.concatenate([terms[1:], to_owners(owners, terms[0])[None]])
    return later + (terms - jax.vmap(lambda x: chain.apply(x, True))(terms))


def _spread(owners: Array, rows: Array) -> Array:
    """Each row's entries at the references are the constants that the row before it lacked."""
    constants = jax.vmap(from_owners, (None, 0))(owners, rows)
    return rows.at[-1].add(-constants[-1]) + jnp.roll(constants, -1, 0)


def _gathered(owners: Array, rows: Array) -> Array:
    """The transpose of `_spread`."""
    totals = jax.vmap(to_owners, (None, 0))(owners, rows)
    return rows.at[-1].add(-totals[-1]) + jnp.roll(totals, 1, 0)
