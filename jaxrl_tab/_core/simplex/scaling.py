"""Choose units for a program's rows and columns in which its entries are near 1."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.precision import contract, reciprocal_power

_SWEEPS = 12


def choose_scales(gains: Array, matrix: Array, limits: Array) -> tuple[Array, Array]:
    """Powers of 2 for the rows and the columns, which bring the largest entry of each near 1.

    Many scalings do that. The one near the given units is safe, but keeps a bad choice of units in
    a sparse matrix. The one near the geometric means undoes any choice, but is misled by entries
    that really are negligible. The second is used if it leaves clearly more entries visible.
    """
    sizes = jnp.abs(
        jnp.block([[matrix, limits[:, None]], [gains[None], jnp.zeros_like(gains[:1])[None]]])
    )

    def equilibrate(columns: Array) -> tuple[Array, Array, Array]:
        rows = reciprocal_power((sizes[:, :-1] * columns[None, :-1]).max(1))
        columns = reciprocal_power((rows[:-1, None] * sizes[:-1]).max(0))
        scaled = rows[:, None] * sizes * columns[None]
        return rows[:-1], columns[:-1], (scaled > 2**-7).sum(dtype=sizes.dtype)

    geometric = _geometric_columns(sizes)
    rows, columns, visible = jax.vmap(equilibrate)(jnp.stack([jnp.ones_like(geometric), geometric]))
    better = visible[1] > visible[0]
    return jnp.where(better, rows[1], rows[0]), jnp.where(better, columns[1], columns[0])


def _geometric_columns(sizes: Array) -> Array:
    """Least squares on the logarithms of the nonzeros (Curtis and Reid, 1972), by sweeps."""
    present = (sizes > 0).astype(sizes.dtype)
    logarithms = jnp.log(jnp.where(sizes > 0, sizes, 1))
    row_totals, column_totals = logarithms.sum(1), logarithms.sum(0)
    row_counts, column_counts = (jnp.maximum(present.sum(axis), 1) for axis in (1, 0))

    def sweep(_: Array, columns: Array) -> Array:
        rows = (row_totals - contract("mn,n->m", present, columns)) / row_counts
        return (column_totals - contract("mn,m->n", present, rows)) / column_counts

    return jnp.exp(-lax.fori_loop(0, _SWEEPS, sweep, jnp.zeros_like(column_totals)))
