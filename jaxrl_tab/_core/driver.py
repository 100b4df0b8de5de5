"""The loop that every iterative method runs."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere

Report = TypeVar("Report")
Detail = TypeVar("Detail")

Patience = Callable[[Array, Array], Array]
"""`(round, the last step's factor on the error) -> whether a method is worth another step`."""


def iterate(
    measure: Callable[[Array, Array], tuple[Report, Detail]],
    proceed: Callable[[Report, Report, Array], Array],
    advance: Callable[[Array, Detail, Array], Array],
    point: Array,
    report: Report,
) -> tuple[Array, Report]:
    """Measure and advance `point` until no problem of the chunk proceeds.

    A problem that stops keeps its point, so its answer does not depend on how long the others run.

    Args:
        measure: `(point, steps taken) -> (report, detail)`.
        proceed: `(report, previous report, round) -> bool`.
        advance: `(point, detail, round) -> point`.
        point: Where to start: a vector, or one for each lane along further axes.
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
            lambda: jnp.where(running, advance(point, detail, rounds), point),
            lambda: point,
        )
        return point, report, steps + running.astype(jnp.int32), rounds + 1, any_running

    steps = jnp.zeros(point.shape[1:], jnp.int32)
    start = (point, report, steps, jnp.int32(0), jnp.bool_(True))
    point, report, *_ = lax.while_loop(lambda carry: carry[-1], one_round, start)
    return point, report
