"""The two linear maps of one prepared model, P and (I - γP)⁻¹, with derivatives of any order."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab.mdp._search import linear
from jaxrl_tab.mdp._search.problem import as_probabilities
from jaxrl_tab.models.validation import Prepared


def expected(model: Prepared, values: Array) -> Array:
    """E[V(s′)] for each `[S, A]` pair, and 0 where the row is not live."""
    total, mass = model.rows.expect_with_mass(values)
    return jnp.where(model.live, total, 0) / jnp.where(model.live, mass, 1)


def continuation(model: Prepared, values: Array) -> Array:
    """The same with the discount: γ·E[V(s′)]."""
    return _discounts(model) * expected(model, values)


def final_values(model: Prepared) -> Array:
    """What each state is worth when the episode ends there."""
    worth = model.terminal_values
    return jnp.zeros_like(model.initial) if worth is None else worth


def dense_transitions(model: Prepared) -> Array:
    """The normalised `[S, A, S]` table, with zeros in the rows that are not live."""
    table = jnp.where(model.live[..., None], model.rows.cleaned().dense(), 0)
    return table / jnp.where(model.live, table.sum(2), 1)[..., None]


def action_weights(model: Prepared, policy: Array) -> Array:
    """`[S, A]` factors that turn the stored rows into the policy's normalised chain."""
    mass = jnp.where(model.live, model.rows.mass(), 1)
    return jnp.where(model.live, as_probabilities(policy, model.rewards) / mass, 0)


def with_goals_terminal(model: Prepared, counted: Array | None = None) -> Prepared:
    """End episodes in undiscounted states that only return to themselves, and pay nothing.

    Nor may they add to the `[S, A, C]` quantities that are `counted`.
    """
    fixed = jax.lax.stop_gradient(model)
    idle = (fixed.rewards == 0) & (fixed.discounts >= 1)
    if counted is not None:
        idle &= (counted == 0).all(2)
    resting = (idle | ~fixed.legal).all(1)
    stays = jax.lax.cond(
        anywhere(resting.any()),
        lambda: (fixed.rows.stays() | ~fixed.legal).all(1) & resting,
        lambda: resting,
    )
    return model._replace(terminal=model.terminal | stays)


def resolve(model: Prepared, policy: Array, vector: Array, *, transposed: bool = False) -> Array:
    """Solve (I - γP)x = vector or its transpose, for the policy's chain. A failure gives NaN.

    At discount 1 the policy must reach a terminal state from everywhere.
    """

    def apply(x: Array) -> Array:
        rows, weights = model.rows.cleaned(), _discounts(model) * action_weights(model, policy)

        def forward(x: Array) -> Array:
            return (weights * rows.expect(x)).sum(1)

        return x - (jax.linear_transpose(forward, x)(x)[0] if transposed else forward(x))

    def solve(flipped: bool, _: Any, right_side: Array) -> Array:
        system = linear.System(
            model.rows, policy, model.discount, model.terminal, model.continuation
        )
        return linear.solve(system, right_side, transposed=flipped)

    return jax.lax.custom_linear_solve(
        apply,
        vector,
        solve=functools.partial(solve, transposed),
        transpose_solve=functools.partial(solve, not transposed),
    )


def _discounts(model: Prepared) -> Array:
    return model.discount if model.continuation is None else model.discounts
