"""The solution of a linear program, and its implicit derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.implicit import with_derivative
from jaxrl_tab._core.precision import contract, working_dtype
from jaxrl_tab._core.simplex.program import Program
from jaxrl_tab._core.simplex.search import Vertex, find_vertex
from jaxrl_tab._core.status import Status

LinearMap = Callable[[Array], Array]


class Optimum(NamedTuple):
    """The numbers are NaN if the status is `INFEASIBLE`, `UNBOUNDED` or `INVALID`.

    With `MAX_STEPS` or `STALLED` they belong to the last basis, which may not be feasible.
    """

    primal: Array
    """`[N]` the variables."""
    dual: Array
    """`[M]` the derivative of the objective in each limit: at least 0 for an inequality."""
    objective: Array
    basis: Array
    """`[N + M]` bool, from which a similar program can start."""
    steps: Array
    status: Array


@jax.jit
def maximise(program: Program, max_steps: Array | None = None) -> Optimum:
    """Solve one dense linear program by the simplex method (Dantzig, 1951). Batch it with `vmap`.

    `CONVERGED` means that the primal and dual solutions passed a check against the program itself:
    each constraint holds to 1e-5 of the size of its terms (1e-11 in float64), beyond the rounding
    in the variables, and the objectives agree. `INFEASIBLE` and `UNBOUNDED` are checked likewise,
    and what cannot be proved is `STALLED`. `max_steps` defaults to 1000 + 20(M + N) pivots.

    Derivatives of any order, in the gains, matrix and limits, hold the final basis fixed.
    """
    dtype = working_dtype(*program[:3])
    program = Program._make([*(x.astype(dtype) for x in program[:3]), *program[3:]])
    vertex = find_vertex(_as_given, program, max_steps)
    gains, matrix, limits, *_ = program.cleaned()[0]
    primal, dual = follow_vertex(vertex, gains, limits, lambda y: contract("mn,m->n", matrix, y))
    numbers = (primal, dual, (gains * primal).sum())
    primal, dual, objective = (jnp.where(has_point(vertex.status), x, jnp.nan) for x in numbers)
    return Optimum(primal, dual, objective, vertex.basis, vertex.steps, vertex.status)


def _as_given(program: Program) -> Program:
    return program


def has_point(status: Array) -> Array:
    """Whether a search with this status ended on a point worth reporting."""
    return status <= Status.STALLED.value


def follow_vertex(
    vertex: Vertex, gains: Array, limits: Array, charge: LinearMap
) -> tuple[Array, Array]:
    """The vertex's primal and dual solutions, as differentiable functions of the program.

    `charge(y)` is matrixᵀ·y, which need not build the matrix. All the numbers must be finite. As
    they move, tight rows stay tight, and each basic variable's gain stays equal to its charge.
    """
    basic, tight = vertex.basis[: len(gains)], ~vertex.basis[len(gains) :]

    def primal_of(limits: Array) -> Array:
        entries = contract("km,m->k", vertex.inverse, limits)
        return jnp.zeros_like(vertex.primal).at[vertex.labels].add(entries, mode="drop")

    def dual_of(gains: Array) -> Array:
        entries = gains.at[vertex.labels].get(mode="fill", fill_value=0)
        return contract("km,k->m", vertex.inverse, entries)

    def primal_system(x: Array) -> Array:
        (used,) = jax.linear_transpose(charge, vertex.dual)(jnp.where(basic, x, 0))
        return jnp.where(basic, 0, x) + primal_of(used)

    def dual_system(y: Array) -> Array:
        return jnp.where(tight, 0, y) + dual_of(charge(jnp.where(tight, y, 0)))

    # The stored inverse is constant, and makes each system the identity up to rounding.
    primal = lax.custom_linear_solve(primal_system, primal_of(limits), _refine, _refine)
    dual = lax.custom_linear_solve(dual_system, dual_of(gains), _refine, _refine)
    return with_derivative(vertex.primal, primal), with_derivative(vertex.dual, dual)


def _refine(system: LinearMap, target: Array) -> Array:
    return lax.fori_loop(0, 2, lambda _, x: x + (target - system(x)), target)
