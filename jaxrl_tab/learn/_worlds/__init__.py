"""The kinds of model that an agent can be trained on."""

from typing import Any

from jaxrl_tab.learn._worlds.base import World
from jaxrl_tab.learn._worlds.markov import MarkovWorld
from jaxrl_tab.models.base import Model
from jaxrl_tab.models.normal_form import NormalFormGame
from jaxrl_tab.models.stochastic_games import MarkovGame


def world_for(model: Any) -> type[World]:
    if isinstance(model, Model):
        return MarkovWorld
    if isinstance(model, MarkovGame | NormalFormGame):
        from jaxrl_tab.learn._worlds.game import GameWorld  # The game solvers load slowly.

        return GameWorld
    raise TypeError(
        f"expected a model or a tab.learn.Environment, not {type(model).__name__}; "
        "for a Gymnasium environment see tab.from_gymnasium"
    )
