"""A POMDP, of which the agent sees only the last observation."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxrl_tab.learn._dice import Dice, Stream
from jaxrl_tab.learn._worlds.base import Outcome, World
from jaxrl_tab.learn._worlds.markov import MarkovWorld
from jaxrl_tab.models.pomdp import POMDP
from jaxrl_tab.models.sampling import Lottery


class HiddenWorld(World):
    """A place is a state and an observation. Z, one past the last, begins each episode."""

    def __init__(self, model: POMDP) -> None:
        self.inner = MarkovWorld(model.underlying())
        self.faults = [*model.hiding_faults(), *self.inner.faults]
        self.episode_length = self.inner.episode_length
        self.emissions, self.nothing_yet = Lottery.of(model.observations), model.num_observations
        self.task = dataclasses.replace(
            self.inner.task, observations=self.nothing_yet + 1, legal=None
        )

    def start(self, dice: Dice) -> tuple[Array, Array]:
        return self.inner.start(dice), jnp.int32(self.nothing_yet)

    def observe(self, place: tuple[Array, Array]) -> tuple[Array, Array]:
        return place[1], jnp.ones(self.task.actions, bool)

    def step(self, place: tuple[Array, Array], action: Array, dice: Dice) -> Outcome:
        outcome = self.inner.step(place[0], action, dice)
        uniform = dice.uniform(Stream.NOISE, 1, self.task.dtype)
        seen = self.emissions.draw(uniform, action, outcome.place)
        return outcome._replace(place=(outcome.place, seen))
