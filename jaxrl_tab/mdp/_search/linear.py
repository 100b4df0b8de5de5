"""Solve (I - γP)x = b or its transpose for a batch of policies, as derivatives need."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core import compress, resolvent
from jaxrl_tab._core.chunks import Chunker, anywhere, each, scratch_budget
from jaxrl_tab._core.driver import iterate
from jaxrl_tab._core.precision import relative_tolerance, roundoff
from jaxrl_tab._core.whole_batch import call_on_whole_batch
from jaxrl_tab.mdp._search import dense
from jaxrl_tab.mdp._search.tuning import LANES, fused_path, sparse_effort
from jaxrl_tab.mdp.solution import Path

_NOISE = 16
"""A residual within this many roundoffs of x is as good as an exact method would leave."""
_FAILURE = 1000


class System(NamedTuple):
    transitions: Array
    policy: Array
    discount: Array
    terminal: Array

    def chain(self) -> Array:
        return dense.chain(self.transitions, self.policy, self.terminal)

    def target(self) -> Array:
        """The relative residual that keeps the error within the default tolerance."""
        return relative_tolerance(self.discount.dtype) * (1 - self.discount)


class _Attempt(NamedTuple):
    x: Array
    misfit: Array
    """The norm of the residual over that of x."""


def solve(system: System, vector: Array, *, transposed: bool) -> Array:
    """x for one system, or NaN if no method reaches it. `vmap` hands the whole batch to `_plan`."""
    return call_on_whole_batch(_PLANS[transposed], (system, vector), like=vector)


def _plan(
    transposed: bool, inputs: tuple[System, Array], batch: tuple[int, ...], platform: str
) -> Array:
    systems, vectors = inputs
    states = vectors.shape[-1]
    vectors = jnp.broadcast_to(vectors, (*batch, states))
    fused = fused_path(platform, states)

    # Many vectors on one matrix, as in a Jacobian, share one factorisation.
    own = jnp.broadcast_shapes(*(x.shape[: len(batch)] for x in systems))
    repeats = math.prod(batch) // math.prod(own)
    if fused is not Path.LANES and repeats < max(4, states // 32):
        return _iterate(transposed, systems, vectors, batch, platform).reshape(vectors.shape)
    order = sorted(range(len(batch)), key=lambda axis: own[axis] == 1)
    grouped = vectors.transpose(*order, len(batch))
    columns = grouped.reshape(-1, repeats, states)
    method = _eliminate if fused is Path.LANES else _factor
    scratch = states * 4 * (states + repeats) * vectors.dtype.itemsize
    chunker = Chunker(own, scratch_budget(platform, inputs))
    columns = chunker.update(
        functools.partial(method, transposed),
        systems,
        columns,
        None,
        scratch,
        LANES if fused is Path.LANES else 1,
    )
    return jnp.moveaxis(columns.reshape(grouped.shape), range(len(batch)), order)


_PLANS = {transposed: functools.partial(_plan, transposed) for transposed in (False, True)}


def _factor(transposed: bool, systems: System, columns: Array) -> Array:
    def one(system: System, columns: Array) -> Array:
        return resolvent.by_factoring(system.chain(), system.discount, columns.T, transposed).T

    return each(one)(systems, columns)


def _eliminate(transposed: bool, systems: System, columns: Array) -> Array:
    chains = each(System.chain)(systems)
    matrices = (chains if transposed else chains.mT).T
    return resolvent.by_elimination(matrices, systems.discount, columns.T).T


def _iterate(
    transposed: bool, systems: System, vectors: Array, batch: tuple[int, ...], platform: str
) -> Array:
    states, dtype = vectors.shape[-1], vectors.dtype
    chunker = Chunker(batch, scratch_budget(platform, systems))
    count = math.prod(batch)
    attempts = _Attempt(jnp.zeros((count, states), dtype), jnp.full(count, jnp.inf, dtype))
    fused = fused_path(platform, states)
    by_position = systems._replace(transitions=chunker.positions(systems.transitions))
    tables = chunker.flatten(systems.transitions)
    if fused is Path.KERNEL:
        stage, scratch = functools.partial(_launch, transposed, tables), 0
    else:
        stage = each(functools.partial(_sweep, transposed, platform, tables))
        scratch = chunker.budget if platform == "cpu" else 5 * states**2 * dtype.itemsize // 4
    attempts = chunker.update(stage, (by_position, vectors), attempts, None, scratch)

    target = jnp.broadcast_to(systems.target(), batch).ravel()
    pending = attempts.misfit > jnp.maximum(target, _NOISE * roundoff(dtype))
    by_squaring = fused is None and platform != "cpu"
    stage = each(functools.partial(_finish, transposed, by_squaring))
    attempts = chunker.update(
        stage, (systems, vectors), attempts, pending, 4 * states**2 * dtype.itemsize
    )
    reached = attempts.misfit <= jnp.maximum(target, _FAILURE * roundoff(dtype))
    return jnp.where(reached[:, None], attempts.x, jnp.nan)


def _launch(
    transposed: bool, tables: Array, inputs: tuple[System, Array], blank: _Attempt
) -> _Attempt:
    from jaxrl_tab._kernels import linear

    systems, vectors = jax.tree.map(
        lambda x: jnp.broadcast_to(x, (len(blank.x), *x.shape[1:])), inputs
    )
    x, misfit = linear.solve(tables, *systems, vectors, systems.target(), transposed=transposed)
    return _Attempt(x, jnp.where(jnp.isnan(misfit), jnp.inf, misfit))


def _sweep(
    transposed: bool, platform: str, tables: Array, inputs: tuple[System, Array], blank: _Attempt
) -> _Attempt:
    system, vector = inputs
    system = system._replace(transitions=resolvent.look_up(tables, system.transitions))
    matrix, states = system.chain(), len(vector)
    refine = functools.partial(_refine, system, vector, transposed)
    stride, budget = sparse_effort(platform, states)

    def on_successors() -> _Attempt:
        state = jnp.arange(states, dtype=jnp.int32)
        rows = compress.compress(
            compress.pack(matrix),
            ~system.terminal,
            lambda column: resolvent.look_up(matrix, (state, column)),
            states,
            matrix.dtype,
        )

        def apply(x: Array) -> Array:
            return rows.with_width(lambda *chain: resolvent.multiply_sparse(*chain, x, transposed))

        def invert(x: Array) -> Array:
            sums = rows.with_width(
                lambda *chain: resolvent.sparse_partial_sums(
                    *chain, system.discount, x, stride, transposed
                )
            )
            return resolvent.extrapolate(x, sums, up_to_constant=False)

        attempt = refine(apply, invert, blank, lambda rounds, _: rows.fits & (rounds < budget))
        return attempt._replace(misfit=jnp.where(rows.fits, attempt.misfit, jnp.inf))

    def on_matrix() -> _Attempt:
        apply = functools.partial(resolvent.multiply, matrix, transposed=transposed)

        def invert(x: Array) -> Array:
            sums = resolvent.partial_sums(lambda y: system.discount * apply(y), x, stride=2)
            return resolvent.extrapolate(x, sums, up_to_constant=False)

        return refine(apply, invert, blank, lambda _, factor: factor < 0.25)

    return lax.cond(anywhere(~compress.looks_sparse(matrix)), on_matrix, on_successors)


def _finish(
    transposed: bool, by_squaring: bool, inputs: tuple[System, Array], attempt: _Attempt
) -> _Attempt:
    system, vector = inputs
    matrix = system.chain()
    apply = functools.partial(resolvent.multiply, matrix, transposed=transposed)
    attempt = _Attempt(jnp.zeros_like(attempt.x), attempt.misfit)
    if by_squaring:
        invert = functools.partial(
            resolvent.by_squaring, matrix, system.discount, transposed=transposed
        )
        attempt = _refine(
            system, vector, transposed, apply, invert, attempt, lambda _, factor: factor < 0.5
        )

    def exact() -> _Attempt:
        x = resolvent.by_factoring(matrix, system.discount, vector, transposed)
        return _measure(system, vector, transposed, apply, x)[0]

    pending = attempt.misfit > jnp.maximum(system.target(), _NOISE * roundoff(vector.dtype))
    return lax.cond(anywhere(pending), exact, lambda: attempt)


def _measure(
    system: System, vector: Array, transposed: bool, apply: Callable[[Array], Array], x: Array
) -> tuple[_Attempt, Array]:
    residual = vector + (system.discount * apply(x) - x)
    left, size = resolvent.norm(residual, transposed), resolvent.norm(x, transposed)
    misfit = jnp.where(left == 0, 0, left / size)
    return _Attempt(x, jnp.where(jnp.isnan(misfit), jnp.inf, misfit)), residual


def _refine(
    system: System,
    vector: Array,
    transposed: bool,
    apply: Callable[[Array], Array],
    invert: Callable[[Array], Array],
    attempt: _Attempt,
    patience: Callable[[Array, Array], Array],
) -> _Attempt:
    """Correct x by an approximate inverse of its residual, to the target or the rounding floor."""

    def proceed(now: _Attempt, before: _Attempt, rounds: Array) -> Array:
        factor = jnp.where(rounds < 2, 0, now.misfit / before.misfit)
        at_floor = (now.misfit <= _NOISE * roundoff(vector.dtype)) & (factor > 0.5)
        return (now.misfit > system.target()) & ~at_floor & patience(rounds, factor)

    return iterate(
        lambda x, _: _measure(system, vector, transposed, apply, x),
        proceed,
        lambda x, residual, _: x + invert(residual),
        attempt.x,
        attempt,
    )[1]
