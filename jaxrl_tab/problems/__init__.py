"""Random and textbook MDPs, POMDPs and games.

Sizes are plain integers. Every other parameter may have leading batch axes, which broadcast, and
the models are differentiable in them.
"""

from jaxrl_tab.problems.dilemmas import chicken, prisoners_dilemma
from jaxrl_tab.problems.economics import bus_engine, savings
from jaxrl_tab.problems.episodic import four_by_three, gambler
from jaxrl_tab.problems.football import soccer
from jaxrl_tab.problems.grid import grid_world
from jaxrl_tab.problems.grid_games import chicken_grid, coordination_grid
from jaxrl_tab.problems.hidden import maze, random_pomdp, tiger
from jaxrl_tab.problems.learning import (
    baird_star,
    bandit,
    cliff_walking,
    five_state_chain,
    random_walk,
    river_swim,
)
from jaxrl_tab.problems.operations import forest, inventory, queue
from jaxrl_tab.problems.random import dense_random, garnet, ring, sparse_garnet
from jaxrl_tab.problems.random_games import (
    random_game,
    random_stochastic_game,
    random_zero_sum_game,
)
from jaxrl_tab.problems.rental import car_rental
from jaxrl_tab.problems.rocks import rock_sample
from jaxrl_tab.problems.rooms import four_rooms, hallway_options
from jaxrl_tab.problems.teams import dec_tiger, random_dec_pomdp

__all__ = [
    "baird_star",
    "bandit",
    "bus_engine",
    "car_rental",
    "chicken",
    "chicken_grid",
    "cliff_walking",
    "coordination_grid",
    "dec_tiger",
    "dense_random",
    "five_state_chain",
    "forest",
    "four_by_three",
    "four_rooms",
    "gambler",
    "garnet",
    "grid_world",
    "hallway_options",
    "inventory",
    "maze",
    "prisoners_dilemma",
    "queue",
    "random_dec_pomdp",
    "random_game",
    "random_pomdp",
    "random_stochastic_game",
    "random_walk",
    "random_zero_sum_game",
    "ring",
    "river_swim",
    "rock_sample",
    "savings",
    "soccer",
    "sparse_garnet",
    "tiger",
]
