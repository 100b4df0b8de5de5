"""Small games in extensive form, with chance and hidden information.

Write a tree with `decision`, `chance` and `leaf`, and turn it into arrays with `build`.
"""

from jaxrl_tab.games.trees.behaviour import Behaviour
from jaxrl_tab.games.trees.building import build
from jaxrl_tab.games.trees.conversion import to_behaviour, to_normal_form
from jaxrl_tab.games.trees.induction import Induction, backward_induction
from jaxrl_tab.games.trees.nodes import Node, chance, decision, leaf
from jaxrl_tab.games.trees.tree import GameTree

__all__ = [
    "Behaviour",
    "GameTree",
    "Induction",
    "Node",
    "backward_induction",
    "build",
    "chance",
    "decision",
    "leaf",
    "to_behaviour",
    "to_normal_form",
]
