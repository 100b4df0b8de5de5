"""L-BFGS whose line search takes one trial in each update.

So the planner is compiled once, and a run that must shorten its step holds up no other.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_tab._core.driver import select
from jaxrl_tab._core.precision import relative_tolerance

_DIRECTIONS = optax.scale_by_lbfgs(memory_size=20)
_SUFFICIENT = 1e-4
_GROWTH = 4
"""No step is more than this many times as long as the last, or than 1."""


class _Line(NamedTuple):
    """The last point that was accepted, and the step from it that is on trial."""

    point: Any
    value: Array
    step: Any
    slope: Array
    """The change in the value that the gradient predicts for the whole step."""
    memory: Any


def _no_memory(parameters: Any) -> Any:
    with jax.enable_x64(optax.tree.dtype(parameters) == jnp.float64):  # Or optax would widen it.
        return _DIRECTIONS.init(parameters)


def _init(parameters: Any) -> _Line:
    zeros = optax.tree.zeros_like(parameters)
    zero = optax.tree.sum(zeros)
    return _Line(parameters, zero + jnp.inf, zeros, zero, _no_memory(parameters))


def _update(gradient: Any, line: _Line, point: Any, *, value: Array, **_: Any) -> tuple[Any, _Line]:
    rise, slope = value - line.value, optax.tree.vdot(gradient, line.step)
    # A change within the planner's tolerance is judged by the slopes (Hager and Zhang, 2005).
    blurred = jnp.abs(rise) <= relative_tolerance(value.dtype)
    accepted = jnp.where(blurred, (line.slope + slope) / 2, rise) <= _SUFFICIENT * line.slope

    # Where the loss curves down, the memory would point uphill.
    curved = slope > line.slope
    memory = select(curved, line.memory, _no_memory(point))
    ascent, memory = _DIRECTIONS.update(gradient, memory, point)
    last, length = optax.tree.norm(line.step), optax.tree.norm(ascent)
    longest = jnp.where(curved, _GROWTH * jnp.maximum(last, 1), jnp.where(last > 0, 2 * last, 1))
    length = jnp.where(length > 0, length, 1)
    step = optax.tree.scale(
        -jnp.where(curved, jnp.minimum(length, longest), longest) / length, ascent
    )
    onward = _Line(point, value, step, optax.tree.vdot(gradient, step), memory)

    share = jnp.clip(jnp.nan_to_num(line.slope / (line.slope - slope)), 0.1, 0.5)
    back = line._replace(step=optax.tree.scale(share, line.step), slope=share * line.slope)
    line = select(accepted, onward, back)
    return jax.tree.map(lambda x, y, z: x - y + z, line.point, point, line.step), line


QUASI_NEWTON = optax.GradientTransformationExtraArgs(_init, _update)
