"""The two linear maps of one prepared model, P and (I - γP)⁻¹, with derivatives of any order."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxrl_tab._core.precision import contract, finite
from jaxrl_tab.mdp._search import linear
from jaxrl_tab.mdp._search.problem import as_probabilities
from jaxrl_tab.models.validation import Prepared


@jax.custom_jvp
def _row_sums(transitions: Array, columns: Array) -> Array:
    return contract("sat,kt->sak", transitions, columns)


@functools.partial(_row_sums.defjvp, symbolic_zeros=True)
def _(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    # Transposing the second term would spread NaN from an ignored row. Cleaning costs a copy on a
    # CPU, so it is done here and not in the plain product.
    transitions, columns = primals
    terms = []
    if not isinstance(tangents[0], SymbolicZero):
        terms.append(contract("sat,kt->sak", tangents[0], columns))
    if not isinstance(tangents[1], SymbolicZero):
        terms.append(contract("sat,kt->sak", finite(transitions), tangents[1]))
    return _row_sums(*primals), sum(terms[1:], terms[0])


def continuation(model: Prepared, values: Array) -> Array:
    """γ·E[V(s′)] for each `[S, A]` pair, and 0 where the row is not live."""
    sums = _row_sums(model.transitions, jnp.stack([values, jnp.ones_like(values)]))
    total, mass = jnp.where(model.live, sums[..., 0], 0), jnp.where(model.live, sums[..., 1], 1)
    return model.discount * total / mass


def action_weights(model: Prepared, policy: Array) -> Array:
    """`[S, A]` factors that turn the stored rows into the policy's normalised chain."""
    mass = jnp.where(model.live, model.transitions.sum(2), 1)
    return jnp.where(model.live, as_probabilities(policy, model.rewards) / mass, 0)


def resolve(model: Prepared, policy: Array, vector: Array, *, transposed: bool = False) -> Array:
    """Solve (I - γP)x = vector or its transpose, for the policy's chain. A failure gives NaN."""

    def apply(flipped: bool, x: Array) -> Array:
        table, weights = finite(model.transitions), action_weights(model, policy)
        if flipped:
            return x - model.discount * contract("sat,sa->t", table, weights * x[:, None])
        return x - model.discount * (weights * contract("sat,t->sa", table, x)).sum(1)

    def solve(flipped: bool, _: Any, right_side: Array) -> Array:
        system = linear.System(model.transitions, policy, model.discount, model.terminal)
        return linear.solve(system, right_side, transposed=flipped)

    return jax.lax.custom_linear_solve(
        functools.partial(apply, transposed),
        vector,
        solve=functools.partial(solve, transposed),
        transpose_solve=functools.partial(solve, not transposed),
    )
