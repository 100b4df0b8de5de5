"""The condensed tableau of a basis, and the exchange of one variable for another."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere


class Tableau(NamedTuple):
    """Raising the variable `nonbasic[j]` by 1 lowers the variable `basic[i]` by `table[i, j]`."""

    table: Array
    basic: Array
    nonbasic: Array

    @staticmethod
    def of_slacks(matrix: Array) -> "Tableau":
        labels = jnp.arange(sum(matrix.shape), dtype=jnp.int32)
        return Tableau(matrix, labels[matrix.shape[1] :], labels[: matrix.shape[1]])

    def dual(self) -> "Tableau":
        """The dual program's tableau at the complementary basis."""
        rows, columns = self.table.shape
        basic, nonbasic = (
            jnp.where(x < columns, x + rows, x - columns) for x in (self.nonbasic, self.basic)
        )
        return Tableau(-self.table.T, basic, nonbasic)

    def by_label(self, basic: Array, nonbasic: Array) -> Array:
        """One `[N + M]` vector, from its entries for the rows and for the columns."""
        entries = jnp.concatenate([basic, nonbasic])
        labels = jnp.concatenate([self.basic, self.nonbasic])
        return jnp.zeros_like(entries).at[labels].set(entries, unique_indices=True)

    def basis(self) -> Array:
        return self.by_label(jnp.ones_like(self.basic, bool), jnp.zeros_like(self.nonbasic, bool))

    def exchange(self, pivot: "Pivot") -> "Tableau":
        leaving, entering = self.basic[pivot.row], self.nonbasic[pivot.column]
        return Tableau(
            pivot.apply(self.table),
            jnp.where(pivot.in_row, entering, self.basic),
            jnp.where(pivot.in_column, leaving, self.nonbasic),
        )


class Pivot(NamedTuple):
    """One Gauss-Jordan exchange."""

    row: Array
    column: Array
    """Both are -1 if nothing is to change."""
    multiples: Array
    """The pivot's column."""
    new_row: Array

    @staticmethod
    def at(table: Array, row: Array, column: Array, wanted: Array) -> "Pivot":
        entries = table[row]
        new_row = jnp.where(_one_hot(column, entries), 1, entries) / entries[column]
        return Pivot(
            jnp.where(wanted, row, -1),
            jnp.where(wanted, column, -1),
            jnp.where(wanted, table[:, column], 0),
            jnp.where(wanted, new_row, 0),
        )

    @property
    def in_row(self) -> Array:
        return _one_hot(self.row, self.multiples)

    @property
    def in_column(self) -> Array:
        return _one_hot(self.column, self.new_row)

    def apply(self, table: Array) -> Array:
        others = jnp.where(self.in_column[None], 0, table)
        others -= self.multiples[:, None] * self.new_row[None]
        return jnp.where(self.in_row[:, None], self.new_row[None], others)


def _one_hot(index: Array, like: Array) -> Array:
    return jnp.arange(len(like), dtype=jnp.int32) == index


def first_largest(scores: Array) -> Array:
    return lax.argmax(scores, 0, jnp.int32)


def pivot_tolerance(table: Array) -> float:
    """Entries below this fraction of their column may be rounding noise, and make bad pivots."""
    return 1e-11 if table.dtype == jnp.float64 else 1e-5


def install(tableau: Tableau, basis: Array) -> Tableau:
    """Bring in the variables of `basis`, with partial pivoting. Dependent ones are left out."""

    def bring_in(carry: tuple[Tableau, Array]) -> tuple[Tableau, Array]:
        tableau, waiting = carry
        column = first_largest(waiting.astype(jnp.int8))
        sizes = jnp.abs(tableau.table[:, column])
        row = first_largest(jnp.where(basis[tableau.basic], 0, sizes))
        sound = ~basis[tableau.basic[row]] & (sizes[row] > pivot_tolerance(sizes) * sizes.max())
        pivot = Pivot.at(tableau.table, row, column, sound & waiting[column])
        return tableau.exchange(pivot), waiting & ~_one_hot(column, waiting)

    start = (tableau, basis[tableau.nonbasic])
    return lax.while_loop(lambda x: anywhere(x[1].any()), bring_in, start)[0]
