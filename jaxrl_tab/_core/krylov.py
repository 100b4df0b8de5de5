"""Solve (I - B)x = b when B, which contracts, can only be applied."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.driver import select
from jaxrl_tab._core.precision import roundoff
from jaxrl_tab._core.reductions import sums
from jaxrl_tab._core.resolvent import add_terms

LinearMap = Callable[[Array], Array]

_POWER = 4
"""BiCGSTAB works on I - B⁴, whose spectrum is tighter, and needs a quarter of the dot products."""
_BLOCK = 16
_FIRST_ITERATIONS = 16
_TURNS = 13


def solve(apply: LinearMap, vector: Array, accuracy: Array | float) -> Array:
    """x whose residual is `accuracy` times `vector`, or at the rounding floor, if that is reached.

    BiCGSTAB is fast on chains that diffuse, and may fail on those that circle or drift. Plain
    sweeps cannot fail. The two take turns, each time for twice as long.
    """
    unit, target = roundoff(vector.dtype), accuracy * jnp.abs(vector).max()

    def enough(x: Array) -> Array:
        return jnp.maximum(target, 8 * unit * jnp.abs(x).max())

    def one_turn(carry: Any) -> Any:
        x, residual, turns, running = carry
        iterations = _FIRST_ITERATIONS << turns
        size = jnp.maximum(jnp.abs(residual).max(), jnp.finfo(x.dtype).tiny)
        wanted = jnp.where(running, jnp.maximum(enough(x) / size, 1e3 * unit), 1)
        found, left = _bicgstab(apply, residual / size, wanted / 2, iterations)
        seed = jnp.where(left < 0.25, size * found, 0)
        x += add_terms(apply, seed, seed, _POWER - 1)
        x, residual, running = _sweep(apply, vector, x, running, enough, iterations)
        return x, residual, turns + 1, running & (turns < _TURNS)

    start = (jnp.zeros_like(vector), vector, jnp.int32(0), jnp.abs(vector).max() > target)
    x = lax.while_loop(lambda carry: anywhere(carry[-1]), one_turn, start)[0]
    return jnp.where(jnp.isfinite(vector).all(), x, jnp.nan)


def _sweep(
    apply: LinearMap, vector: Array, x: Array, running: Array, enough: LinearMap, iterations: Array
) -> tuple[Array, Array, Array]:
    """Sweep for about as long as BiCGSTAB took. Returns x, its residual, and whether to go on."""

    def one_block(carry: Any) -> Any:
        x, residual, count, running = carry
        # A series in the residual keeps its digits, where sweeps on x would round at the size of x.
        x += add_terms(apply, residual, residual, jnp.where(count > 0, _BLOCK - 1, 0))
        residual = vector + (apply(x) - x)
        running &= jnp.abs(residual).max() > enough(x)
        return x, jnp.where(running, residual, 0), count + 1, running

    def proceed(carry: Any) -> Array:
        return anywhere(carry[-1]) & (carry[2] * _BLOCK <= 4 * _POWER * iterations)

    start = (x, jnp.zeros_like(x), jnp.int32(0), running)
    x, residual, _, running = lax.while_loop(proceed, one_block, start)
    return x, residual, running


class _Search(NamedTuple):
    y: Array
    residual: Array
    direction: Array
    overlap: Array
    best: Array
    least: Array


def _bicgstab(
    apply: LinearMap, vector: Array, wanted: Array, iterations: Array
) -> tuple[Array, Array]:
    """The best y for (I - B⁴)y = vector (van der Vorst, 1992), and its relative residual.

    JAX's own version returns its last iterate, and breaks down at once on a one-hot `vector`.
    """

    def operator(y: Array) -> Array:
        return y - lax.fori_loop(0, _POWER, lambda _, z: apply(z), y)

    scrambled = jnp.arange(len(vector), dtype=jnp.uint32) * jnp.uint32(2654435769)
    shadow = vector + (scrambled >> 8).astype(vector.dtype) * 2.0**-24 * jnp.abs(vector).mean()
    overlap, start = sums([shadow * vector, vector * vector], 0)

    def one_iteration(carry: tuple[_Search, Array, Array]) -> tuple[_Search, Array, Array]:
        old, count, running = carry
        image = operator(old.direction)
        alpha = old.overlap / (shadow * image).sum()
        half = old.residual - alpha * image
        half_image = operator(half)
        along, length = sums([half_image * half, half_image * half_image], 0)
        omega = jnp.where(length > 0, along / length, 0)
        y, residual = old.y + alpha * old.direction + omega * half, half - omega * half_image
        overlap, square = sums([shadow * residual, residual * residual], 0)
        direction = residual + overlap / old.overlap * alpha / omega * (
            old.direction - omega * image
        )
        left = jnp.sqrt(square / start)
        best, least = select(running & (left < old.least), (y, left), (old.best, old.least))
        running &= (left > wanted) & (left < 1e3) & (count < iterations)
        return _Search(y, residual, direction, overlap, best, least), count + 1, running

    zero = jnp.zeros_like(vector)
    first = _Search(zero, vector, vector, overlap, zero, jnp.ones_like(overlap))
    carry = (first, jnp.int32(1), wanted < 0.5)
    last = lax.while_loop(lambda carry: anywhere(carry[-1]), one_iteration, carry)[0]
    return last.best, last.least
