"""The solution of a linear program, and its implicit derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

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
    primal, dual = follow_vertex(
        vertex,
        slacks=lambda x: limits - contract("mn,n->m", matrix, x),
        prices=lambda y: contract("mn,m->n", matrix, y) - gains,
    )
    numbers = (primal, dual, (gains * primal).sum())
    primal, dual, objective = (jnp.where(has_point(vertex.status), x, jnp.nan) for x in numbers)
    return Optimum(primal, dual, objective, vertex.basis, vertex.steps, vertex.status)


def _as_given(program: Program) -> Program:
    return program


def has_point(status: Array) -> Array:
    """Whether a search with this status ended on a point worth reporting."""
    return status <= Status.STALLED.value


def follow_vertex(vertex: Vertex, *, slacks: LinearMap, prices: LinearMap) -> tuple[Array, Array]:
    """The vertex's primal and dual solutions, as differentiable functions of the program.

    `slacks(x)` is limits - matrix·x and `prices(y)` is matrixᵀ·y - gains. Both must be finite, and
    neither needs to build the matrix. The slacks of tight rows and the prices of basic variables
    stay at 0 as the program moves.
    """
    count = len(vertex.primal)
    basic, tight = vertex.basis[:count], ~vertex.basis[count:]

    def primal_error(x: Array) -> Array:
        change = contract("km,m->k", vertex.inverse, slacks(jnp.where(basic, x, 0)))
        return jnp.where(basic, 0, x).at[vertex.labels].add(-change, mode="drop")

    def dual_error(y: Array) -> Array:
        own = prices(jnp.where(tight, y, 0)).at[vertex.labels].get(mode="fill", fill_value=0)
        return jnp.where(tight, 0, y) + contract("km,k->m", vertex.inverse, own)

    return _root(primal_error, vertex.primal), _root(dual_error, vertex.dual)


def _root(error: LinearMap, known: Array) -> Array:
    """The `known` root of an affine function whose Jacobian is the identity, up to rounding."""

    def refine(apply: LinearMap, target: Array) -> Array:
        return lax.fori_loop(0, 2, lambda _, x: x + (target - apply(x)), target)

    def solve(apply: LinearMap, target: Array) -> Array:
        return lax.custom_linear_solve(apply, target, refine, refine)

    return lax.custom_root(error, known, lambda _, root: root, solve)
