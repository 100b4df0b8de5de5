"""The loop that every iterative method runs."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere

Point = TypeVar("Point")
Report = TypeVar("Report")
Detail = TypeVar("Detail")

Patience = Callable[[Array, Array], Array]
"""`(round, the last step's factor on the error) -> whether a method is worth another step`."""


def select(flag: Array, new: Point, old: Point) -> Point:
    """`where` on each leaf."""
    return jax.tree.map(lambda x, y: jnp.where(flag, x, y), new, old)


def iterate(
    measure: Callable[[Point, Array], tuple[Report, Detail]],
    proceed: Callable[[Report, Report, Array], Array],
    advance: Callable[[Point, Detail, Array], Point],
    point: Point,
    report: Report,
) -> tuple[Point, Report]:
    """Measure and advance `point` until no problem of the chunk proceeds.

    A problem that stops keeps its point, so its answer does not depend on how long the others run.

    Args:
        measure: `(point, steps taken) -> (report, detail)`.
        proceed: `(report, previous report, round) -> bool`.
        advance: `(point, detail, round) -> point`.
        point: Where to start: a vector, or one for each lane along further axes, or a tree that
            starts with a vector.
        report: Stands for the previous report in round 0.

    Returns:
        The last point and its report.
    """

    def one_round(carry: Any) -> Any:
        point, previous, steps, rounds, _ = carry
        report, detail = measure(point, steps)
        running = (steps == rounds) & proceed(report, previous, rounds)
        any_running = anywhere(running)
        point = lax.cond(
            any_running,
            lambda: select(running, advance(point, detail, rounds), point),
            lambda: point,
        )
        return point, report, steps + running.astype(jnp.int32), rounds + 1, any_running

    steps = jnp.zeros(jax.tree.leaves(point)[0].shape[1:], jnp.int32)
    start = (point, report, steps, jnp.int32(0), jnp.bool_(True))
    point, report, *_ = lax.while_loop(lambda carry: carry[-1], one_round, start)
    return point, report


def closure(step: Callable[[Array], Array], start: Array, done: Array | bool = False) -> Array:
    """Apply a `step` that is monotone on a finite set until nothing changes, unless `done`."""

    def one_round(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        new = step(carry[0])
        return new, anywhere((new != carry[0]).any())

    running = anywhere(~jnp.asarray(done))
    return lax.while_loop(lambda carry: carry[1], one_round, (start, running))[0]
