"""The simplex routine against HiGHS. Every program has one shape, so that it compiles once."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

from jaxrl_tab import Status
from jaxrl_tab._core.simplex import Program, maximise
from jaxrl_tab._core.simplex.pivoting import Noisy, Walk, walk
from jaxrl_tab._core.simplex.program import Constraints
from jaxrl_tab._core.simplex.tableau import Tableau

ROWS, COLUMNS, BATCH = 8, 10, 40
SLACKS = np.arange(COLUMNS + ROWS) >= COLUMNS
BEALE = ([0.75, -20, 0.5, -6], [[0.25, -8, -1, 9], [0.5, -12, -0.5, 3], [0, 0, 1, 0]], [0, 0, 1])

_maximise_each = jax.jit(jax.vmap(maximise))


def solve_all(programs, max_steps=1000):
    padded = (programs * BATCH)[:BATCH]
    stacked = jax.tree.map(lambda *x: np.stack(x), *padded)
    with jax.enable_x64(False):
        result = _maximise_each(stacked, np.full(BATCH, max_steps))
    return jax.tree.map(lambda x: np.asarray(x)[: len(programs)], result)


def padded(gains, matrix, limits, equal=False, free=False):
    """A small program in the common shape. What the masks hide is NaN."""
    rows, columns = np.shape(matrix)
    program = Program(
        np.full(COLUMNS, np.nan),
        np.full((ROWS, COLUMNS), np.nan),
        np.full(ROWS, np.inf),
        np.zeros(ROWS, bool),
        np.arange(COLUMNS) < columns,
        np.zeros(COLUMNS, bool),
        SLACKS,
    )
    program.gains[:columns], program.free[:columns] = gains, free
    program.limits[:rows], program.equal[:rows] = limits, equal
    program.matrix[:rows, :columns] = matrix
    return program


def unconstrained_draw(rng):
    """About as often infeasible or unbounded as not."""
    program = padded(*(rng.normal(size=x) for x in (COLUMNS, (ROWS, COLUMNS), ROWS)))
    return program._replace(
        equal=rng.random(ROWS) < 0.15,
        usable=rng.random(COLUMNS) < 0.7,
        free=rng.random(COLUMNS) < 0.05,
    )


def solvable(rng, matrix):
    """Built around a primal and a dual point with many zeros, so that its vertices tie."""
    equal = rng.random(ROWS) < 0.3
    limits = matrix @ rng.integers(2, size=COLUMNS) + ~equal * (rng.random(ROWS) < 0.3)
    gains = rng.integers(2, size=ROWS) @ matrix - rng.integers(2, size=COLUMNS)
    return padded(gains, matrix, limits, equal)


def dense(rng):
    return solvable(rng, rng.normal(size=(ROWS, COLUMNS)))


def degenerate(rng):
    return solvable(rng, rng.integers(-3, 4, (ROWS, COLUMNS)) * (rng.random((ROWS, COLUMNS)) < 0.4))


def redundant(rng):
    base = rng.integers(-2, 3, (ROWS // 2, COLUMNS))
    base[:, -1] = base[:, 0]
    return solvable(rng, np.vstack([base, base[:1], rng.integers(-1, 2, (3, len(base))) @ base]))


def highs(program):
    gains, matrix, limits, equal, usable, free, _ = program
    bounds = [(None if f and u else 0, None if u else 0) for u, f in zip(usable, free, strict=True)]
    constraints = (matrix[~equal], limits[~equal], matrix[equal], limits[equal], bounds)
    result = linprog(-gains, *constraints)
    if result.status == 0:
        return Status.CONVERGED, -result.fun
    feasible = linprog(0 * gains, *constraints).status == 0
    return Status.UNBOUNDED if feasible else Status.INFEASIBLE, np.nan


def assert_optimal(programs, result, tolerance):
    statuses, objectives = zip(*map(highs, programs), strict=True)
    np.testing.assert_array_equal(result.status, statuses)
    np.testing.assert_allclose(result.objective, objectives, rtol=tolerance, atol=tolerance)
    for i in np.flatnonzero(result.status == Status.CONVERGED):
        gains, matrix, limits, equal, usable, free, _ = programs[i]
        x, y = result.primal[i], result.dual[i]
        room, prices = limits - matrix @ x, y @ matrix - gains
        slop = tolerance * (1 + np.abs(x).max() + np.abs(y).max())
        assert (x[~free] >= 0).all()
        assert (x[~usable] == 0).all()
        assert (y[~equal] >= 0).all()
        assert np.where(equal, np.abs(room), -room).max() <= slop
        assert np.where(free, np.abs(prices), -prices)[usable].max() <= slop
        assert limits @ y == pytest.approx(objectives[i], abs=slop)
    return set(statuses)


@pytest.mark.parametrize("family", [unconstrained_draw, dense, degenerate, redundant])
def test_matches_highs_from_any_basis_and_in_any_units(family):
    rng = np.random.default_rng(0)
    programs = [family(rng) for _ in range(BATCH // 2)]
    rows, columns = (2.0 ** rng.integers(-20, 20, (len(programs), n)) for n in (ROWS, COLUMNS))
    disguised = [
        Program(p.gains * c, r[:, None] * p.matrix * c, p.limits * r, *p[3:6], rng.random(18) < 0.5)
        for p, r, c in zip(programs, rows, columns, strict=True)
    ]
    result = solve_all(programs + disguised)
    restored = result._replace(
        primal=result.primal * np.vstack([np.ones_like(columns), columns]),
        dual=result.dual * np.vstack([np.ones_like(rows), rows]),
    )
    seen = assert_optimal(programs * 2, restored, 3e-5)
    assert len(seen) == (3 if family is unconstrained_draw else 1)


def test_known_answers():
    game = np.array([[3, -1], [-2, 1]])
    cases = [
        (padded(*BEALE), 1.25),
        (padded([0, 0], [[0, 0]], [0]), 0),
        (padded([1, -1e9], [[1, 1], [1, 0]], [1e9, 1e-3]), 1e-3),  # A penalty and a loose limit.
        (padded([1], [[1]], [-2], free=True), -2),
        (padded([1, 2], [[1, 1], [-1, -1]], [1 / 3, -1 / 3]), 2 / 3),
    ]
    for scale in (1e-10, 1, 1e10):
        matrix = np.block([[-scale * game.T, np.ones((2, 1))], [1, 1, 0]])
        last = [False, False, True]
        cases.append((padded([0, 0, 1], matrix, [0, 0, 1], equal=last, free=last), scale / 7))
    programs, objectives = zip(*cases, strict=True)
    result = solve_all(list(programs))
    np.testing.assert_array_equal(result.status, Status.CONVERGED)
    np.testing.assert_allclose(result.objective, objectives, rtol=1e-6)


def test_failures_are_named():
    cases = [
        (padded([1], [[0]], [-1]), Status.INFEASIBLE),
        (padded([1], [[1], [-1]], [1, -1.001]), Status.INFEASIBLE),
        (padded([1, 1], [[1, -1], [-1, 1]], [-1, -1]), Status.INFEASIBLE),  # So is its dual.
        (padded([1e-9, -1], [[-1, 1]], [1]), Status.UNBOUNDED),
        (padded([-1], [[1]], [1], free=True), Status.UNBOUNDED),
        (padded([np.nan], [[1]], [1]), Status.INVALID),
        (padded([1], [[np.inf]], [1]), Status.INVALID),
        (padded([1], [[1]], [np.inf], equal=True), Status.INVALID),
    ]
    programs, statuses = zip(*cases, strict=True)
    result = solve_all(list(programs))
    np.testing.assert_array_equal(result.status, statuses)
    assert np.isnan(result.primal).all()


def test_an_answer_that_rounding_destroys_is_not_converged():
    # x - (1 - ε)y = 0.1 and y = x, so x = 0.1/ε: one rounding of the matrix moves it by half.
    program = padded([1, 0], [[1, -(1 - 2.0**-23)], [-1, 1]], [0.1, 0], equal=True)
    assert solve_all([program]).status != Status.CONVERGED


def test_steps_run_out_and_resume():
    rng = np.random.default_rng(1)
    programs = [dense(rng) for _ in range(10)]
    whole, cut = solve_all(programs), solve_all(programs, max_steps=2)
    np.testing.assert_array_equal(cut.status, Status.MAX_STEPS)
    np.testing.assert_array_equal(cut.steps, 2)
    resumed = solve_all([p._replace(basis=b) for p, b in zip(programs, whole.basis, strict=True)])
    np.testing.assert_array_equal(resumed.steps, 0)
    np.testing.assert_allclose(resumed.objective, whole.objective, atol=1e-5)


def test_an_idle_walk_takes_the_lowest_labels_and_escapes_beales_cycle():
    gains, matrix, limits = (np.array(x, np.float32) for x in BEALE)
    gains, matrix = gains[[2, 0, 1, 3]], matrix[:, [2, 0, 1, 3]]  # The steepest edge is now second.
    constraints = Constraints(matrix, limits, np.ones(7, bool), np.zeros(7, bool))
    values, prices = (Noisy(x, np.full_like(x, 1e-6)) for x in (limits, -gains))
    start = Walk(Tableau.of_slacks(matrix), values, prices, np.int32(0), idle=np.int32(100))
    run = jax.jit(functools.partial(walk, tolerance=1e-5))
    assert 0 in run(constraints, start, 1)[0].tableau.basic
    assert 1 in run(constraints, start._replace(idle=np.int32(0)), 1)[0].tableau.basic
    end, ending = run(constraints, start, 20)
    assert ending.stuck
    assert np.pad(gains, (0, 3))[end.tableau.basic] @ end.values.value == pytest.approx(1.25)


def test_float64_and_derivatives(x64):
    rng = np.random.default_rng(2)
    programs = [unconstrained_draw(rng)._replace(basis=None) for _ in range(BATCH)]
    stacked = jax.tree.map(lambda *x: np.stack(x), *programs)
    direction = [rng.normal(size=x.shape) for x in stacked[:3]]

    def moved(t):
        arrays = (x + t * dx for x, dx in zip(stacked[:3], direction, strict=True))
        return Program(*arrays, *stacked[3:])

    def loss(t):
        best = jax.vmap(maximise)(moved(t))
        total = best.primal.sum(1) + best.dual.sum(1) + best.objective
        return jnp.where(best.status == Status.CONVERGED, total, 0).sum(), best

    at, step = jax.jit(jax.value_and_grad(loss, has_aux=True)), 1e-7
    (_, best), slope = at(0.0)
    above, below = at(step)[0][0], at(-step)[0][0]
    assert len(assert_optimal(programs, jax.tree.map(np.asarray, best), 1e-11)) == 3
    np.testing.assert_allclose(slope, (above - below) / (2 * step), rtol=1e-5)
