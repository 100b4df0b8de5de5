"""Symmetric games of two players with two actions each."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxrl_tab._core.precision import requested_dtype
from jaxrl_tab.models.names import GameNames
from jaxrl_tab.models.normal_form import NormalFormGame
from jaxrl_tab.problems._parameters import tabulate


def prisoners_dilemma(
    temptation: ArrayLike = 5.0,
    reward: ArrayLike = 3.0,
    punishment: ArrayLike = 1.0,
    sucker: ArrayLike = 0.0,
    *,
    dtype: DTypeLike | None = None,
) -> NormalFormGame:
    """Cooperate (action 0) or defect. The defaults are those of Axelrod (1984).

    Player 0's `[..., 2, 2]` payoffs are [[reward, sucker], [temptation, punishment]], and player
    1's are their transpose. It is a dilemma if the `[...]` arguments fall from first to last. That
    is not checked, so a sweep may cross into other games.

    Example:
        >>> print(tab.problems.prisoners_dilemma().payoffs[0].tolist())
        [[3.0, 0.0], [5.0, 1.0]]
    """
    names = GameNames(actions=[("cooperate", "defect")] * 2, title="Prisoner's dilemma")
    return _symmetric(
        names, dtype, reward=reward, sucker=sucker, temptation=temptation, punishment=punishment
    )


def chicken(
    win: ArrayLike = 7.0,
    tie: ArrayLike = 6.0,
    lose: ArrayLike = 2.0,
    crash: ArrayLike = 0.0,
    *,
    dtype: DTypeLike | None = None,
) -> NormalFormGame:
    """Swerve (action 0) or drive straight on. The defaults are those of Aumann (1974).

    Player 0's `[..., 2, 2]` payoffs are [[tie, lose], [win, crash]], and player 1's are their
    transpose. Each argument is `[...]`.

    Example:
        >>> print(tab.problems.chicken(crash=jnp.array([0, -10])).payoffs[1].tolist())
        [[[6.0, 7.0], [2.0, 0.0]], [[6.0, 7.0], [2.0, -10.0]]]
    """
    names = GameNames(actions=[("swerve", "straight")] * 2, title="Chicken")
    return _symmetric(names, dtype, tie=tie, lose=lose, win=win, crash=crash)


def _symmetric(names: GameNames, dtype: DTypeLike | None, **entries: ArrayLike) -> NormalFormGame:
    """`entries` are player 0's payoffs, in reading order."""

    def matrix(*values: Array) -> Array:
        return jnp.stack(values).reshape(2, 2)

    scalars = {name: (value, "") for name, value in entries.items()}
    payoffs = tabulate(matrix, requested_dtype(dtype), **scalars)
    return NormalFormGame((payoffs, payoffs.mT), names=names)
