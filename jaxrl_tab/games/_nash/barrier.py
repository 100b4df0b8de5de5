"""Follow the equilibria of a game with a logarithmic barrier, as the barrier fades.

If each player also earns μ·Σ w(a)·log σ(a), an equilibrium has u(a) + μ·w(a)/σ(a) equal across the
player's actions, and its regret in the real game is below μ. For almost all weights w, those
equilibria form a smooth curve from σ = w to a Nash equilibrium (Harsanyi, 1973). The curve may turn
back in μ, so it is followed by its length, in the coordinates (log σ, log μ).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrl_tab._core.driver import select
from jaxrl_tab._core.in_chunks import in_chunks
from jaxrl_tab._core.precision import roundoff
from jaxrl_tab.games._nash.support import Found, by_player, interactions, jacobian, membership
from jaxrl_tab.games.incentives import Arrays, Incentives

_CORRECTIONS = 3
_AIM = 0.25
"""The distance from the curve at which a prediction should land."""
_SHORTEST = 1e-3
_PATIENCE = 20
"""Steps for each action before other weights are tried. Each later curve gets as many more."""


class _Curve(NamedTuple):
    point: Array
    """`[ΣAi + 1]` log σ and log μ."""
    tangent: Array
    orientation: Array
    """The sign of a determinant, which changes if a step lands on another curve. 0 at the start."""
    stride: Array
    weights: Array
    steps: Array


def find(game: Incentives, tol: Array | None, max_steps: Array) -> Found:
    """The point of least regret in one game, with no derivative. Batch it with `vmap`."""
    table = game.tables[0]
    scratch = 32 * (table.size + sum(table.shape) ** 2) * table.dtype.itemsize
    return in_chunks(trace, (game, tol, max_steps), like=Found.blank(table), scratch=scratch)


def trace(argument: tuple[Incentives, Array | None, Array]) -> Found:
    """`find`, for a caller that makes its own chunks."""
    game, tol, max_steps = argument
    counts = game.legal.shape

    def one_step(carry: tuple[_Curve, Found]) -> tuple[_Curve, Found]:
        curve, found = carry
        curve = _advance(game, curve)
        chances = _normalised(game, jnp.exp(curve.point[:-1]))
        support = chances**2 > jnp.exp(curve.point[-1]) * curve.weights
        found = found.improved(game, by_player(chances, counts), by_player(support, counts), tol)
        lost = ~(curve.stride > _SHORTEST) | (curve.steps > patience * (found.attempts + 1))
        found = found._replace(steps=found.steps + 1, attempts=found.attempts + lost)
        return select(lost, _start(game, found.attempts), curve), found

    patience, curve = _PATIENCE * sum(counts) + 100, _start(game, jnp.int32(0))
    found = Found.blank(game.tables[0])
    found = found.improved(game, by_player(curve.weights, counts), game.masks, tol)
    _, found = lax.while_loop(
        lambda x: (x[1].error > 1) & (x[1].steps < max_steps), one_step, (curve, found)
    )
    return found.improved(game, _polished(game, found), found.supports, tol)


def _player_totals(game: Incentives, terms: Array) -> Array:
    """`[ΣAi]` for each action, the sum over its player's legal actions."""
    parts = zip(by_player(terms, game.legal.shape), game.masks, strict=True)
    return jnp.concatenate([jnp.full_like(x, jnp.where(legal, x, 0).sum()) for x, legal in parts])


def _normalised(game: Incentives, chances: Array) -> Array:
    return jnp.where(jnp.concatenate(game.masks), chances, 0) / _player_totals(game, chances)


def _start(game: Incentives, number: Array) -> _Curve:
    """Uneven weights keep a symmetric game's curve from forking."""
    counts, dtype = game.legal.shape, game.units.dtype
    draws = np.concatenate([np.random.default_rng(i).random(n) for i, n in enumerate(counts)])
    weights = _normalised(game, 1 + jnp.asarray(draws, dtype) * (1 + 7 * number).astype(dtype) % 1)
    point = jnp.append(jnp.log(jnp.where(weights > 0, weights, 1)), jnp.asarray(3, dtype))
    tangent, zero = jnp.zeros_like(point).at[-1].set(-1), jnp.zeros_like(point[0])
    return _Curve(point, tangent, zero, zero + 1, weights, jnp.zeros_like(number))


def _advance(game: Incentives, curve: _Curve) -> _Curve:
    """Predict along the tangent, and correct across it (Allgower and Georg, 1990)."""

    def correct(point: Array, _: None) -> tuple[Array, tuple[Array, Array, Array]]:
        change, tangent, orientation = _newton(game, curve, point)
        return point + change, (jnp.abs(change).max(), tangent, orientation)

    guess = curve.point + curve.stride * curve.tangent
    point, (moves, tangents, signs) = lax.scan(correct, guess, length=_CORRECTIONS)
    secant = jnp.sqrt((tangents[-1] ** 2).sum())  # 1 / cos of the angle that the curve turned by.
    noise = 8 * roundoff(point.dtype) * jnp.exp(-point[-1])
    sound = (moves[0] < 3 * _AIM) & (moves[-1] < 0.005 + noise) & (secant < 1.3)
    sound &= signs[-1] * curve.orientation >= 0
    growth = jnp.clip(jnp.sqrt(_AIM / moves[0]), 0.5, 2)
    ahead = curve._replace(
        point=point,
        tangent=tangents[-1] / secant,
        orientation=signs[-1],
        stride=jnp.minimum(curve.stride * growth, 2 / jnp.abs(tangents[-1, -1] / secant)),
    )
    curve = select(sound, ahead, curve._replace(stride=curve.stride / 2))
    return curve._replace(steps=curve.steps + 1)


def _newton(game: Incentives, curve: _Curve, point: Array) -> tuple[Array, Array, Array]:
    """The step from `point` to the curve, and the tangent and orientation there."""
    counts, legal = game.legal.shape, jnp.concatenate(game.masks)
    chances = jnp.where(legal, jnp.exp(point[:-1]), 0)
    strategies, members = by_player(chances, counts), membership(counts, point)
    pulls = curve.weights * jnp.exp(point[-1] - point[:-1])
    slopes = interactions(game.tables, strategies) * chances[None] - jnp.diag(pulls)
    residual = _imbalance(game, chances, pulls, legal)
    size, spare = len(legal), (0, len(counts))
    bordered = jnp.block(
        [
            [jacobian(slopes, members * chances[None], legal), jnp.pad(pulls, spare)[:, None]],
            [jnp.pad(curve.tangent[:-1], spare)[None], curve.tangent[None, -1:]],
        ]
    )
    targets = jnp.stack([jnp.pad(-residual, (0, 1)), jnp.zeros_like(bordered[0]).at[-1].set(1)], 1)
    factors, swaps = jax.scipy.linalg.lu_factor(bordered)
    solved = jax.scipy.linalg.lu_solve((factors, swaps), targets)
    change, tangent = jnp.concatenate([solved[:size], solved[-1:]]).T
    flips = (swaps != jnp.arange(len(swaps), dtype=swaps.dtype)) != (jnp.diag(factors) < 0)
    return change, tangent, jnp.where(flips, -1, jnp.ones_like(point[0])).prod()


def _imbalance(game: Incentives, chances: Array, pulls: Array | float, active: Array) -> Array:
    """How far each `active` action's worth is from its player's mean, and each total from 1."""
    strategies = by_player(chances, game.legal.shape)
    worth = jnp.concatenate(game.action_values(strategies)) + pulls
    worth -= _player_totals(game, _normalised(game, chances) * worth)
    return jnp.append(jnp.where(active, worth, 0), jnp.stack([x.sum() for x in strategies]) - 1)


def _polished(game: Incentives, found: Found) -> Arrays:
    """Newton's method on the support, without the barrier."""
    counts, support = game.legal.shape, jnp.concatenate(found.supports)
    members = membership(counts, found.error)
    # Where equilibria form a continuum, this keeps the step short.
    damping = 64 * roundoff(members.dtype) * jnp.eye(len(support), dtype=members.dtype)

    def newton(_: Array, chances: Array) -> Array:
        slopes = interactions(game.tables, by_player(chances, counts)) - damping
        matrix = jacobian(slopes, members, support)
        change = jnp.linalg.solve(matrix, _imbalance(game, chances, 0.0, support))[: len(support)]
        return _normalised(game, jnp.where(support, jnp.maximum(chances - change, 0), 0))

    start = jnp.where(support, jnp.concatenate(found.strategies), 0)
    return by_player(lax.fori_loop(0, _CORRECTIONS, newton, start), counts)
