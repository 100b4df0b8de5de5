"""The values of given policies in one game, which are those of an MDP for each player."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab.games._markov.players import checked, probabilities, with_time
from jaxrl_tab.games.solutions import GameEvaluation
from jaxrl_tab.mdp._fixed_point import certified_values
from jaxrl_tab.mdp._horizon import horizon_values
from jaxrl_tab.mdp._search.plan import Plan
from jaxrl_tab.models.normal_form import joint
from jaxrl_tab.models.stochastic_games import MarkovGame, ZeroSumGame
from jaxrl_tab.models.validation import Prepared


def evaluate_one(
    horizon: int | None, plan: Plan | None, game: MarkovGame, **arrays: Any
) -> GameEvaluation:
    players = checked(game, horizon, **arrays)
    legal, zero_sum = players.model.legal, isinstance(game, ZeroSumGame)

    def at_each_step(policy: Array, mask: Array) -> Array:
        return jax.vmap(lambda x: probabilities(x, mask, players.model))(with_time(policy))

    if "distribution" in arrays:
        policy = at_each_step(arrays["distribution"].reshape(-1, *legal.shape), legal)
    else:
        own = [at_each_step(*x) for x in zip(arrays["policies"], players.masks, strict=True)]
        policy = joint(own)
        policy = policy.reshape(len(policy), *legal.shape)

    def of_player(model: Prepared, init: Array | None) -> Any:
        if plan is not None:
            limits = arrays.get("tol"), arrays.get("max_steps")
            return certified_values(model._replace(policy=policy[0]), plan, init, *limits)[0]
        stages = jax.tree.map(lambda x: x[None], model)._replace(policy=policy)
        return horizon_values(stages, horizon or 0, arrays.get("tol"))[0]

    init = arrays.get("init")
    found = players.each(of_player, init[None] if zero_sum and init is not None else init)

    def arranged(array: Array, timed: bool) -> Array:
        return array[0] if zero_sum else jnp.moveaxis(array, 0, int(timed))

    return GameEvaluation(
        values=arranged(found.values, plan is None),
        q_values=arranged(players.by_player(found.q_values), plan is None),
        start_value=arranged(found.start_value, False),
        error_bound=found.error_bound.max(),
        steps=found.steps.max(),
        status=found.status.max(),
    )
