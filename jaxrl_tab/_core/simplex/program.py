"""A linear program as it is stated, and in the scaled form that the search uses."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.precision import finite
from jaxrl_tab._core.simplex.scaling import choose_scales


class Program(NamedTuple):
    """Maximise gains·x subject to matrix·x ≤ limits and x ≥ 0, with M rows and N variables."""

    gains: Array
    """`[N]`."""
    matrix: Array
    """`[M, N]`."""
    limits: Array
    """`[M]`. A limit of +inf drops its inequality, whose row may then hold anything."""
    equal: Array | None = None
    """`[M]` bool: the rows that hold with equality."""
    usable: Array | None = None
    """`[N]` bool. Other variables stay at 0, and their gains and columns may hold anything."""
    free: Array | None = None
    """`[N]` bool: the variables that may be negative."""
    basis: Array | None = None
    """`[N + M]` bool: the variables, then the rows' slacks, that are basic at the start.

    It is only a hint, and may be infeasible, singular or of the wrong size.
    """

    def cleaned(self) -> tuple["Program", Array]:
        """This program with every mask given and every number finite, and whether it is valid."""
        equal = _mask(self.equal, self.limits, False)
        usable = _mask(self.usable, self.gains, True)
        kept = equal | (self.limits != jnp.inf)
        arrays = (
            jnp.where(usable, self.gains, 0),
            jnp.where(kept[:, None] & usable[None], self.matrix, 0),
            jnp.where(kept, self.limits, 0),
        )
        valid = jnp.stack([jnp.isfinite(x).all() for x in arrays]).all()
        gains, matrix, limits = map(finite, arrays)
        free = _mask(self.free, self.gains, False) & usable
        return Program(gains, matrix, limits, equal, usable, free, self.basis), valid


def _mask(given: Array | None, like: Array, default: bool) -> Array:
    return jnp.full_like(like, default, bool) if given is None else given


class Constraints(NamedTuple):
    """matrix·x + slacks = limits. The N variables and then the M slacks are labelled from 0."""

    matrix: Array
    limits: Array
    can_rise: Array
    """`[N + M]` whether each may be above 0."""
    can_fall: Array
    """`[N + M]` whether each may be below 0."""

    def clip(self, point: Array) -> Array:
        """The nearest `[N + M]` point with the right signs."""
        return jnp.where(jnp.where(point > 0, self.can_rise, self.can_fall), point, 0)


class Scaled(NamedTuple):
    """A program and its dual, with the matrix multiplied by powers of 2, which rounds nothing."""

    primal: Constraints
    dual: Constraints
    row_scales: Array
    column_scales: Array


def scale(program: Program) -> Scaled:
    """Bring the largest entry of each row and column of a cleaned program near 1."""
    gains, matrix, limits, equal, usable, free, _ = program
    assert equal is not None
    assert usable is not None
    assert free is not None
    rows, columns = choose_scales(gains, matrix, limits)
    matrix = rows[:, None] * matrix * columns[None]
    can_rise = jnp.concatenate([usable, ~equal])
    can_fall = jnp.concatenate([free, jnp.zeros_like(equal)])
    # Each variable is paired with a slack of the dual, and each slack with a variable.
    paired = (jnp.roll(~x, len(limits)) for x in (can_fall, can_rise))
    return Scaled(
        Constraints(matrix, rows * limits, can_rise, can_fall),
        Constraints(-matrix.T, -columns * gains, *paired),
        rows,
        columns,
    )
