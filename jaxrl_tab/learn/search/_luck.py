"""The random numbers of one simulation."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_tab.learn._dice import Dice, Stream, threefry

GOLDEN = np.uint32(0x9E3779B9)
"""2³² over the golden ratio, whose multiples spread evenly."""


class Luck(Dice):
    """Threefry seeds each simulation, and a light hash of the depth gives each step's words.

    Threefry in every step would take longer than the rest of the step.
    """

    @classmethod
    def of(cls, words: tuple[Array, Array], simulation: Array) -> "Luck":
        return cls(threefry(words, simulation.astype(jnp.uint32), np.uint32(0)), jnp.int32(0))

    def at(self, depth: Array) -> "Luck":
        return Luck(self.words, depth)

    def _roll(self, stream: Stream) -> tuple[Array, Array]:
        count = (self.time * len(Stream) + int(stream)).astype(jnp.uint32) * GOLDEN
        return _mixed(self.words[0] + count), _mixed(self.words[1] + count)


def _mixed(word: Array) -> Array:
    """The finaliser of MurmurHash3."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        word = (word ^ word >> np.uint32(shift)) * np.uint32(factor)
    return word ^ word >> np.uint32(16)
