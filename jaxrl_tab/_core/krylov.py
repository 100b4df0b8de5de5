"""Solve (I - B)x = b when B, which contracts, can only be applied."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere, chunk_max
from jaxrl_tab._core.driver import select
from jaxrl_tab._core.precision import roundoff
from jaxrl_tab._core.reductions import sums
from jaxrl_tab._core.resolvent import add_terms

LinearMap = Callable[[Array], Array]

_POWER = 4
"""BiCGSTAB works on I - B⁴, whose spectrum is tighter, and needs a quarter of the dot products."""
_FIRST_ITERATIONS = 32
_RESTARTS = 12


def solve(apply: LinearMap, vector: Array, accuracy: Array | float) -> Array:
    """x whose residual is `accuracy` times `vector`, or at the rounding floor, if that is reached.

    BiCGSTAB is fast on chains that diffuse, and may fail on those that circle or drift. Plain
    sweeps then take over, as they cannot fail. Each restart may work twice as long as the last.
    """
    target = accuracy * jnp.abs(vector).max()

    def one_restart(carry: Any) -> Any:
        x, residual, restarts, running = carry
        size = jnp.maximum(jnp.abs(residual).max(), jnp.finfo(x.dtype).tiny)
        iterations = _FIRST_ITERATIONS << restarts
        wanted = jnp.where(running, jnp.maximum(target / size, 1e3 * roundoff(x.dtype)), 2)
        found, left = _bicgstab(apply, residual / size, wanted, iterations)
        failed = running & (left > jnp.maximum(wanted, 0.5))
        seed = jnp.where(failed, residual, size * found)
        terms = chunk_max(jnp.where(failed, 2 * _POWER * iterations, _POWER - 1))
        x += jnp.where(running, _series(apply, seed, terms, failed), 0)
        residual = vector + (apply(x) - x)
        floor = 8 * roundoff(x.dtype) * jnp.abs(x).max()
        running &= (jnp.abs(residual).max() > jnp.maximum(target, floor)) & (restarts < _RESTARTS)
        return x, residual, restarts + 1, running

    start = (jnp.zeros_like(vector), vector, jnp.int32(0), jnp.abs(vector).max() > 0)
    x = lax.while_loop(lambda carry: anywhere(carry[-1]), one_restart, start)[0]
    return jnp.where(jnp.isfinite(vector).all(), x, jnp.nan)


def _series(apply: LinearMap, seed: Array, terms: Array, wants_all: Array) -> Array:
    """Σₖ Bᵏ·seed, to `terms` for a problem that wants them and to the power for the others."""

    def sweep(k: Array, total: Array) -> Array:
        return jnp.where(wants_all | (k < _POWER - 1), add_terms(apply, seed, total, 1), total)

    return lax.fori_loop(jnp.int32(0), terms, sweep, seed)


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
        running &= (left > wanted) & (left < 1e4) & (count < iterations)
        return _Search(y, residual, direction, overlap, best, least), count + 1, running

    zero = jnp.zeros_like(vector)
    first = _Search(zero, vector, vector, overlap, zero, jnp.ones_like(overlap))
    carry = (first, jnp.int32(1), wanted < 1)
    last = lax.while_loop(lambda carry: anywhere(carry[-1]), one_iteration, carry)[0]
    return last.best, last.least
