"""How optimal strategies move with the payoffs, while the same rows and columns stay in play."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import lu_factor, lu_solve

from jaxrl_tab._core.precision import finite, reciprocal_power


def value_tangent(x: Array, y: Array, d_payoffs: Array) -> Array:
    """dv = xᵀ·dA·y."""
    return (x[:, None] * d_payoffs * y[None]).sum()


def strategy_tangents(
    payoffs: Array, x: Array, y: Array, tight: Array, basic: Array, d_payoffs: Array
) -> tuple[Array, Array]:
    """Solve A·dy - dv = -dA·y on the `tight` rows with Σdy = 0, and likewise for dx."""
    rank = min(payoffs.shape)

    rows, columns = (
        jnp.nonzero(mask, size=rank, fill_value=len(mask))[0].astype(jnp.int32)
        for mask in (tight, basic)
    )
    used = rows < len(tight)

    def take(array: Array, index: Array) -> Array:
        return array.at[index].get(mode="fill", fill_value=0)

    block = finite(take(take(payoffs, rows).T, columns).T)
    inside = used[:, None] & used[None]
    block = jnp.where(inside, block / 2 - lax.stop_gradient(block[0, 0]) / 2, 0)
    unit = reciprocal_power(lax.stop_gradient(jnp.abs(block).max()))
    border = used.astype(block.dtype)
    corner = (~used.any()).astype(block.dtype).reshape(1, 1)
    square = block * unit + jnp.diag(1 - border)
    factors = lu_factor(jnp.block([[square, border[:, None]], [border[None], corner]]))

    def solve(drift: Array, equations: Array, unknowns: Array, like: Array, trans: int) -> Array:
        right = jnp.pad(take(drift, equations) * (-unit / 2), (0, 1))
        return (
            jnp.zeros_like(like).at[unknowns].add(lu_solve(factors, right, trans)[:-1], mode="drop")
        )

    return (
        solve((x[:, None] * d_payoffs).sum(0), columns, rows, x, 1),
        solve((d_payoffs * y[None]).sum(1), rows, columns, y, 0),
    )
