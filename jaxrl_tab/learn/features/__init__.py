"""Features of numbered states and of float vectors, for the methods of `tab.learn.approx`."""

from jaxrl_tab.learn.features.baird import baird_state_actions, baird_states
from jaxrl_tab.learn.features.base import Computed, Features
from jaxrl_tab.learn.features.numbered import (
    Aggregation,
    Averager,
    OneHot,
    StateActionTable,
    StateTable,
)
from jaxrl_tab.learn.features.spatial import (
    DistanceWeighted,
    NearestNeighbours,
    Radial,
    Tiles,
)

__all__ = [
    "Aggregation",
    "Averager",
    "Computed",
    "DistanceWeighted",
    "Features",
    "NearestNeighbours",
    "OneHot",
    "Radial",
    "StateActionTable",
    "StateTable",
    "Tiles",
    "baird_state_actions",
    "baird_states",
]
