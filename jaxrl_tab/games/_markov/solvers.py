"""The stage solvers that have names."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.status import Status
from jaxrl_tab.games._markov.general_sum import StageSolver
from jaxrl_tab.games.cooperation import coco
from jaxrl_tab.games.correlated import correlated_equilibrium
from jaxrl_tab.games.nash import approximate_equilibrium, lemke_howson
from jaxrl_tab.games.security import secure
from jaxrl_tab.models.normal_form import NormalFormGame, joint


class _Hope(NamedTuple):
    payoffs: Array
    distribution: Array
    status: Array


def _friend(game: NormalFormGame) -> _Hope:
    """Each player expects their own best joint action, and plays their part (Littman, 2001)."""
    legal, counts = joint(game.masks()).ravel(), game.num_actions
    tables = [x.ravel() for x in game.payoffs]
    best = [jnp.where(legal, x, -jnp.inf).argmax() for x in tables]
    parts = [jnp.arange(n) == jnp.unravel_index(best[i], counts)[i] for i, n in enumerate(counts)]
    payoffs = jnp.stack([x[i] for x, i in zip(tables, best, strict=True)])
    return _Hope(payoffs, joint(parts).astype(payoffs.dtype), jnp.int8(Status.CONVERGED.value))


def _nash(game: NormalFormGame) -> Any:
    return lemke_howson(game) if game.num_players == 2 else approximate_equilibrium(game)


_NAMED: dict[str, StageSolver] = {
    "nash": _nash,
    "correlated": correlated_equilibrium,
    "coco": coco,
    "friend": _friend,
    "foe": secure,
}


def stage_solver(stage: str | StageSolver) -> StageSolver:
    if callable(stage):
        return stage
    if stage not in _NAMED:
        raise ValueError(f"stage must be a function or one of {', '.join(_NAMED)}, not {stage!r}")
    return _NAMED[stage]
