"""Judge a basis against the program's own numbers, trusting the tableau only as a guess.

An optimum is a feasible point of the program and one of its dual, with the same objective. A ray of
the dual proves the program infeasible (Farkas's lemma), and a point and a ray prove it unbounded.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.precision import contract, roundoff
from jaxrl_tab._core.simplex.pivoting import Ending, Noisy
from jaxrl_tab._core.simplex.program import Constraints, Scaled
from jaxrl_tab._core.simplex.tableau import Tableau
from jaxrl_tab._core.status import Status

_REFINEMENTS = 3


def _tolerances(like: Array) -> tuple[float, float]:
    """For a constraint, as a fraction of its terms, and for the objective, of its scale."""
    return (1e-11, 1e-8) if like.dtype == jnp.float64 else (1e-5, 1e-3)


class Point(NamedTuple):
    """A basic solution of one set of constraints, or a ray."""

    labelled: Noisy
    """`[N + M]` the variables and slacks as computed."""
    variables: Array
    """`[N]` with the right signs."""
    terms: Array
    """`[M]` the sum of the sizes of each row's terms."""
    excess: Array
    """`[M]` how far `variables` break each row."""
    allowance: Array
    """`[M]` how far they may."""
    feasible: Array
    polished: Array
    """Whether every sign is right to within its noise, so that no pivot could help."""


def certify(scaled: Scaled, tableau: Tableau, ending: Ending) -> tuple[Point, Point, Array]:
    """The primal and dual points, and the status that they prove: `STALLED` if none."""
    primal, primal_ray = _point_and_ray(scaled.primal, tableau, ending.edge)
    dual, dual_ray = _point_and_ray(scaled.dual, tableau.dual(), ending.repairs)
    status = jnp.select(
        [
            primal.feasible & dual.feasible & _objectives_agree(scaled, tableau, primal, dual),
            _refutes(dual_ray, scaled.primal, primal),
            primal.feasible & _refutes(primal_ray, scaled.dual, dual),
        ],
        [Status.CONVERGED.value, Status.INFEASIBLE.value, Status.UNBOUNDED.value],
        Status.STALLED.value,
    )
    return primal, dual, status.astype(jnp.int8)


def _point_and_ray(constraints: Constraints, tableau: Tableau, edge: Array) -> tuple[Point, Point]:
    limits = jnp.stack([constraints.limits, jnp.zeros_like(constraints.limits)])
    edges = jnp.stack([jnp.zeros_like(edge), edge])
    # On a CPU, two products with a vector are much faster than one with a pair of them.
    both = lax.map(
        lambda x: _solve(constraints._replace(limits=x[0]), tableau, x[1]), (limits, edges)
    )
    return jax.tree.map(lambda x: x[0], both), jax.tree.map(lambda x: x[1], both)


def _solve(constraints: Constraints, tableau: Tableau, nonbasic: Array) -> Point:
    """Find the basic variables from the `nonbasic` ones by iterative refinement, and judge them."""
    matrix, limits = constraints.matrix, constraints.limits
    count = matrix.shape[1]
    unit, (tolerance, _) = roundoff(matrix.dtype), _tolerances(matrix)

    def with_slacks(variables: Array) -> Array:
        return jnp.concatenate([variables, limits - contract("mn,n->m", matrix, variables)])

    def refine(_: Array, point: Array) -> Array:
        point = with_slacks(point[:count])
        change = contract("mn,n->m", tableau.table, point[tableau.nonbasic] - nonbasic)
        return tableau.by_label(point[tableau.basic] + change, nonbasic)

    point = lax.fori_loop(
        0, _REFINEMENTS, refine, jnp.zeros_like(constraints.can_rise, limits.dtype)
    )
    clipped = constraints.clip(point)
    variables = clipped[:count]
    terms = jnp.abs(limits) + contract("mn,n->m", jnp.abs(matrix), jnp.abs(variables))
    largest = jnp.abs(variables).max()
    noise = 4 * unit * (_inherited(tableau, jnp.pad(terms, (count, 0))) + 64 * unit * largest)

    # A variable that should be 0 is only as exact as those that it was computed from.
    doubt = jnp.where(tableau.basis(), jnp.clip(8 * noise, unit * largest, tolerance * largest), 0)[
        :count
    ]
    allowance = tolerance * terms + contract("mn,n->m", jnp.abs(matrix), doubt)
    completed = with_slacks(variables)
    excess = jnp.abs(completed - constraints.clip(completed))[count:]
    feasible = (excess <= allowance).all() & jnp.isfinite(terms).all()
    polished = (jnp.abs(point - clipped) <= noise).all()
    return Point(Noisy(point, noise), variables, terms, excess, allowance, feasible, polished)


def _inherited(tableau: Tableau, errors: Array) -> Array:
    """The size of each variable's error, if those of the rows are independent."""
    tight = errors[tableau.nonbasic]
    scale = tight.max() + jnp.finfo(errors.dtype).tiny
    spread = scale * jnp.sqrt(contract("mn,n->m", tableau.table**2, (tight / scale) ** 2))
    return errors + tableau.by_label(spread, jnp.zeros_like(tight))


def _objectives_agree(scaled: Scaled, tableau: Tableau, primal: Point, dual: Point) -> Array:
    """Whether the gap, and what rounding and broken rows could add to it, are small."""
    x, y = primal.variables, dual.variables
    gains, limits = -scaled.dual.limits, scaled.primal.limits
    gap = jnp.abs((gains * x).sum() - (limits * y).sum())
    closed = gap <= (jnp.abs(y) * primal.allowance).sum() + (jnp.abs(x) * dual.allowance).sum()
    error = gap + roundoff(x.dtype) * (jnp.abs(y) * primal.terms).sum()
    error += primal.excess.max() * jnp.abs(y).sum() + dual.excess.max() * jnp.abs(x).sum()
    # The objective may be 0, and a huge penalty or a loose limit must not set the scale.
    basis = tableau.basis()
    scale = jnp.where(basis[: len(x)], jnp.abs(gains), 0).max() * jnp.abs(x).sum()
    scale += jnp.where(basis[len(x) :], 0, jnp.abs(limits)).max() * jnp.abs(y).sum()
    return closed & jnp.isfinite(error) & (error <= _tolerances(x)[1] * scale)


def _refutes(ray: Point, other: Constraints, nearest: Point) -> Array:
    """Whether the `ray` combines the `other` constraints into one that says 0 < 0.

    The 0 on the left is only nearly so, and must stay small at any point of a plausible size.
    """
    limits = jnp.where(ray.variables != 0, other.limits, 0)
    plausible = jnp.abs(nearest.variables).sum() + jnp.abs(limits).max()
    left = (ray.excess + 8 * roundoff(limits.dtype) * ray.terms).max() * plausible
    rounding = 8 * roundoff(limits.dtype) * jnp.abs(ray.variables * limits).sum()
    return ray.feasible & ((ray.variables * limits).sum() < -(left + rounding))
