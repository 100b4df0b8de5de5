"""One Nash equilibrium of each game in a batch."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_tab._core.in_chunks import in_chunks
from jaxrl_tab._core.pytree import pytree
from jaxrl_tab._core.status import Judged, Status
from jaxrl_tab.games._frontend import Given, Task, as_normal_form, run
from jaxrl_tab.games._nash import barrier, pivoting
from jaxrl_tab.games._nash.support import by_player, follow_supports
from jaxrl_tab.games.incentives import (
    Incentives,
    expected_payoffs,
    regret_tolerance,
    require_two_players,
)
from jaxrl_tab.models.normal_form import NormalFormGame, joint


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class Equilibrium(Judged):
    """Independent strategies for n players. `...` stands for the batch axes.

    Attributes:
        strategies: For each player, `[..., Ai]` probabilities.
        distribution: `[..., A0, A1, …]` their product.
        payoffs: `[..., n]` what each player expects.
        regret: `[..., n]` the most that each could gain by deviating alone.
        steps: `[...]` the number of pivots, or of steps along a curve.
        status: `[...]` codes from `Status`.
    """

    strategies: tuple[Array, ...]
    distribution: Array
    payoffs: Array
    regret: Array
    steps: Array
    status: Array


def lemke_howson(
    game: Any, *, label: ArrayLike | None = None, max_steps: ArrayLike | None = None
) -> Equilibrium:
    game = as_normal_form(game)
    require_two_players(game, "lemke_howson", "; use approximate_equilibrium")
    return run(
        Task(_by_pivoting),
        game=game,
        label=Given(label, (), False),
        max_steps=Given(max_steps, (), False),
    )


def approximate_equilibrium(
    game: Any, *, tol: ArrayLike | None = None, max_steps: ArrayLike = 2000
) -> Equilibrium:
    return run(
        Task(_by_barrier),
        game=as_normal_form(game),
        tol=Given(tol),
        max_steps=Given(max_steps, (), False),
    )


def _by_pivoting(game: NormalFormGame, label: Any = 0, max_steps: Any = 10000) -> Equilibrium:
    incentives = Incentives.of(game)
    argument = (incentives, jnp.int32(label), jnp.int32(max_steps))
    like = jax.eval_shape(pivoting.search, argument)
    found = in_chunks(pivoting.search, argument, like=like, scratch=64 * game.payoffs[0].size)
    strategies = follow_supports(jnp.linalg.inv, incentives.tables, found.strategies, found.support)
    solved = found.regret <= regret_tolerance(found.regret)
    status = jnp.where(solved, Status.CONVERGED.value, Status.MAX_STEPS.value)
    return _described(game, incentives, strategies, found.steps, status)


def _by_barrier(game: NormalFormGame, max_steps: Array, tol: Array | None = None) -> Equilibrium:
    incentives, counts = Incentives.of(game), game.num_actions
    like = incentives.units[0]
    tol = jnp.full_like(like, regret_tolerance(like)) if tol is None else tol
    legal = jnp.concatenate(incentives.masks)
    found = in_chunks(
        barrier.trace,
        (incentives, tol, max_steps),
        like=barrier.Traced(legal.astype(like.dtype), legal, like, max_steps),
        scratch=64 * (math.prod(counts) + sum(counts) ** 2) * like.dtype.itemsize,
    )
    strategies = by_player(found.chances, counts)
    strategies = follow_supports(jnp.linalg.pinv, incentives.tables, strategies, found.support)
    status = jnp.where(found.regret <= tol, Status.CONVERGED.value, Status.MAX_STEPS.value)
    return _described(game, incentives, strategies, found.steps, status)


def _described(
    game: NormalFormGame,
    incentives: Incentives,
    strategies: tuple[Array, ...],
    steps: Array,
    status: Array,
) -> Equilibrium:
    distribution = joint(strategies)
    return Equilibrium(
        strategies=strategies,
        distribution=distribution,
        payoffs=expected_payoffs(game, distribution),
        regret=incentives.regret(strategies) * incentives.units,
        steps=steps,
        status=status,
    )
