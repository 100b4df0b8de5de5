"""A policy's chain P, and the inverse of I - P + E, where E copies each state's owner's entry.

I - P is singular, once for each recurrent class, and E fills exactly that gap. The sum is as well
conditioned as the chain mixes. Stopping the chain at the references would fill the gap too, but at
the price of the time to reach one, which can be exponential in S.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core import krylov, resolvent
from jaxrl_tab._core.precision import roundoff
from jaxrl_tab.mdp._search import expectation
from jaxrl_tab.mdp._search.average import classes
from jaxrl_tab.mdp._search.refinement import System
from jaxrl_tab.models.rows import Operator, Rows, Successors
from jaxrl_tab.models.split import is_whole_table

_DAMPING = 16
"""The inverse leaks this many roundoffs, so it always exists. Refinement makes up for it."""
_STRIDE = 0.8
"""Sweeps go only this far, so that they converge on a periodic chain."""

Inverse = Callable[[Array, Array | float], Array]
"""`(b, accuracy) -> x`, to that relative residual or better."""


def from_owners(owners: Array, vector: Array) -> Array:
    """E·vector: each state takes its owner's entry, or 0 if it is undecided."""
    owned = owners != classes.UNDECIDED
    return jnp.where(owned, resolvent.look_up(vector, jnp.where(owned, owners, 0)), 0)


def to_owners(owners: Array, vector: Array) -> Array:
    """Eᵀ·vector: each reference takes the sum over the states that it owns."""
    # A scatter adds term by term, which loses digits in a large class. Coarse parts add exactly.
    grain = jnp.ldexp(jnp.finfo(vector.dtype).eps, jnp.frexp(jnp.abs(vector).sum())[1])
    grain = jnp.maximum(grain, jnp.finfo(vector.dtype).tiny)
    coarse = jnp.round(vector / grain) * grain
    parts = jnp.stack([coarse, vector - coarse], 1)
    totals = jnp.zeros_like(parts).at[owners].add(parts, mode="drop", wrap_negative_indices=False)
    return totals[:, 0] + totals[:, 1]


class Chain:
    """The normalised chain of a policy, in which a terminal state returns to itself."""

    def __init__(self, rows: Rows, policy: Array, terminal: Array) -> None:
        self.terminal, self._matrix, self._successors = terminal, None, None
        self.dtype = rows.dtype if isinstance(rows, Operator) else rows.probabilities.dtype
        one = jnp.ones((), self.dtype)
        if is_whole_table(rows):
            self._matrix = System(rows, policy, one, terminal).chain()
        self._products = [
            expectation.chain_of(rows, policy, one, terminal, transposed).apply
            if self._matrix is None
            else functools.partial(resolvent.multiply, self._matrix, transposed=transposed)
            for transposed in (False, True)
        ]
        if isinstance(rows, Successors) and rows.states.shape[2] == 1 and policy.ndim == 1:
            state = jnp.arange(len(terminal), dtype=jnp.int32)
            self._successors = jnp.where(terminal, state, rows.states[state, policy, 0])

    def apply(self, vector: Array, transposed: bool = False) -> Array:
        """P·vector, or Pᵀ·vector."""
        return self._products[transposed](vector) + jnp.where(self.terminal, vector, 0)

    def owners(self) -> Array:
        """`[S]`, as `classes` defines them."""
        if self._successors is not None:
            return classes.deterministic_owners(self._successors)
        everywhere = jnp.ones_like(self.terminal, self.dtype)
        popularity = lax.fori_loop(0, 4, lambda _, x: self.apply(x, True), everywhere)
        return classes.find_owners(self._products[False], self.terminal, popularity)

    def inverse(self, owners: Array, transposed: bool = False) -> Inverse:
        """Nearly (I - P + E)⁻¹, or its transpose."""
        if self._successors is not None:
            return _by_jumps(self._successors, owners, self.dtype, transposed)
        kept = 1 - _DAMPING * roundoff(self.dtype)
        if self._matrix is not None:
            state = jnp.arange(len(owners), dtype=jnp.int32)
            ones = [jnp.diag(~self.terminal), owners[:, None] == state[None]]
            system = sum(x.astype(self.dtype) for x in ones) - kept * self._matrix
            return _by_factoring(system, transposed)
        border = functools.partial(to_owners if transposed else from_owners, owners)

        def sweep(x: Array) -> Array:
            return (1 - _STRIDE) * x + _STRIDE * (kept * self.apply(x, transposed) - border(x))

        return lambda vector, accuracy: krylov.solve(sweep, _STRIDE * vector, accuracy)


def _by_factoring(system: Array, transposed: bool) -> Inverse:
    factors, _, order = lax.linalg.lu(system.T if transposed else system)
    substitute = functools.partial(lax.linalg.triangular_solve, factors, left_side=True)

    def invert(vector: Array, _: Array | float) -> Array:
        column = resolvent.look_up(vector, order)[:, None]
        return substitute(substitute(column, lower=True, unit_diagonal=True), lower=False)[:, 0]

    return invert


def _by_jumps(successors: Array, owners: Array, dtype: jnp.dtype, transposed: bool) -> Inverse:
    """A deterministic chain meets a reference within S steps, so here it can stop at one."""
    onward = (successors != owners).astype(dtype)
    along_path = functools.partial(resolvent.by_jumps, successors, onward)
    length = along_path(jnp.ones_like(onward), False)
    share = (1 - length) / from_owners(owners, length)

    def invert(vector: Array, _: Array | float) -> Array:
        if transposed:
            return along_path(vector + to_owners(owners, share * vector), True)
        total = along_path(vector, False)
        return total + share * from_owners(owners, total)

    return invert
