"""The linear program of a mediator, whose advice p must tempt no player: T·p ≤ 0.

That program starts at a vertex where every constraint is tight, so its dual is solved instead:
maximise Σλ subject to goalsᵀ·λ − Tᵀ·y ≤ 1, whose origin is feasible and not degenerate.

Where payoffs nearly tie, the equilibria may fill a sliver too thin for rounding to resolve. If the
exact program fails its check, later attempts allow each temptation a little of the tolerance.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrl_tab._core.driver import select
from jaxrl_tab._core.in_chunks import in_chunks
from jaxrl_tab._core.precision import contract
from jaxrl_tab._core.simplex import Program, Vertex, find_vertex, follow_vertex
from jaxrl_tab.games.incentives import Incentives, regret_tolerance

_ATTEMPTS = 12


class Advice(NamedTuple):
    chances: Array
    """`[joint actions]`."""
    regret: Array
    """`[n]` in the game's units."""
    error: Array
    """The largest ratio of a regret, or of the objective's shortfall, to its tolerance."""
    steps: Array


class _Attempt(NamedTuple):
    vertex: Vertex
    number: Array
    advice: Advice


def best_advice(game: Incentives, goals: Array, coarse: bool) -> Advice:
    """Maximise the least expectation of the positive `[G, joint actions]` goals in one game."""
    search = _Search(coarse)
    like = jax.eval_shape(search.attempt, game, goals, jnp.int32(0), jnp.bool_(True))
    scratch = 16 * (like.vertex.basis.size + 4) * like.vertex.dual.size * goals.dtype.itemsize
    vertex, number, advice = in_chunks(search, (game, goals), like=like, scratch=scratch)
    gains, matrix, limits, *_ = _program(_temptations(game, coarse), game, goals, number).cleaned()[
        0
    ]
    _, weights = follow_vertex(
        vertex, gains, limits, functools.partial(contract, "mn,m->n", matrix)
    )
    return advice._replace(chances=_normalised(weights, game))


def _temptations(game: Incentives, coarse: bool) -> list[Array]:
    """For each player, `[K, D, joint actions]` the gain from D deviations in K situations.

    A situation is the advice received, or with `coarse` the one of not having heard it yet.
    """

    def of_player(player: int, table: Array, legal: Array) -> Array:
        instead = jnp.expand_dims(jnp.moveaxis(table, player, 0), player + 1)
        gains = jnp.where(legal[:, None], (instead - table[None]).reshape(len(legal), -1), 0)
        if coarse:
            return gains[None]
        advised = np.indices(table.shape)[player].ravel() == np.arange(len(legal))[:, None, None]
        others = np.nonzero(~np.eye(len(legal), dtype=bool))[1].reshape(len(legal), -1)
        return jnp.where(advised, gains[others], 0)

    return list(map(of_player, range(len(game.masks)), game.tables, game.masks))


def _program(temptations: list[Array], game: Incentives, goals: Array, number: Array) -> Program:
    # Allowances in general position also break the ties between the constraints.
    shares = np.concatenate([np.full(x.shape[:2], 0.4 / len(x)).ravel() for x in temptations])
    draws = jnp.asarray(np.random.default_rng(0).random(len(shares)), goals.dtype)
    allowed = jnp.asarray(shares, goals.dtype) * (1 + draws * number.astype(goals.dtype) % 1)
    allowed = jnp.where(number > 0, allowed * regret_tolerance(goals) * game.focus.min(), 0)
    rows = jnp.concatenate([x.reshape(-1, goals.shape[1]) for x in temptations])
    return Program(
        gains=jnp.pad(jnp.ones_like(goals[:, 0]), (0, len(rows))),
        matrix=jnp.concatenate([goals, allowed[:, None] - rows]).T,
        limits=jnp.where(game.legal.ravel(), jnp.ones_like(goals[0]), jnp.inf),
    )


def _normalised(weights: Array, game: Incentives) -> Array:
    weights = jnp.where(weights.sum() > 0, weights, game.legal.ravel())
    return weights / weights.sum()


def _as_given(program: Program) -> Program:
    return program


@dataclasses.dataclass(frozen=True)
class _Search:
    coarse: bool

    def __call__(self, argument: tuple[Incentives, Array]) -> _Attempt:
        def unsolved(carry: Any) -> Array:
            return ~(carry[0].advice.error <= 1) & (carry[1] < _ATTEMPTS)

        def retry(carry: Any) -> Any:
            best, number = carry
            new = self.attempt(*argument, number, unsolved(carry))
            steps = best.advice.steps + new.advice.steps
            best = select((number == 0) | (new.advice.error < best.advice.error), new, best)
            return best._replace(advice=best.advice._replace(steps=steps)), number + 1

        like = jax.eval_shape(self.attempt, *argument, jnp.int32(0), jnp.bool_(True))
        blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), like)
        blank = blank._replace(advice=blank.advice._replace(error=blank.advice.error + jnp.inf))
        return lax.while_loop(unsolved, retry, (blank, jnp.int32(0)))[0]

    def attempt(self, game: Incentives, goals: Array, number: Array, wanted: Array) -> _Attempt:
        temptations = _temptations(game, self.coarse)
        program = _program(temptations, game, goals, number)
        most = jnp.where(wanted, 1000 + 20 * sum(program.matrix.shape), 0)
        vertex = find_vertex(_as_given, program, most)
        chances = _normalised(vertex.dual, game)
        gains = (contract("kda,a->kd", x, chances) for x in temptations)
        regret = jnp.stack([x.max(1, initial=0).sum() for x in gains])
        # Any multipliers at all bound the objective of every exact equilibrium.
        exact = _program(temptations, game, goals, jnp.zeros_like(number)).matrix
        worth = jnp.where(game.legal.ravel(), contract("mn,n->m", exact, vertex.primal), 0)
        gap = worth.max() / vertex.primal[: len(goals)].sum()
        gap -= contract("ga,a->g", goals, chances).min()
        losses = jnp.stack([(x.ravel() * chances).sum() for x in game.tables])
        error = (regret / game.tolerances(losses)).max()
        error = jnp.maximum(error, gap / 10 / regret_tolerance(goals))
        error = jnp.where(jnp.isnan(error), jnp.inf, error)
        return _Attempt(vertex, number, Advice(chances, regret, error, vertex.steps))
