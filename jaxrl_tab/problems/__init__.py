"""Random and textbook MDPs.

Sizes are plain integers. Every other parameter may have leading batch axes, which broadcast, and
the models are differentiable in them.
"""

from jaxrl_tab.problems.economics import bus_engine, savings
from jaxrl_tab.problems.episodic import four_by_three, gambler
from jaxrl_tab.problems.grid import grid_world
from jaxrl_tab.problems.operations import forest, inventory, queue
from jaxrl_tab.problems.random import dense_random, garnet, ring, sparse_garnet
from jaxrl_tab.problems.rental import car_rental

__all__ = [
    "bus_engine",
    "car_rental",
    "dense_random",
    "forest",
    "four_by_three",
    "gambler",
    "garnet",
    "grid_world",
    "inventory",
    "queue",
    "ring",
    "savings",
    "sparse_garnet",
]
