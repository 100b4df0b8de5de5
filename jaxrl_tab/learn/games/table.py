"""What a learner of joint actions keeps."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_tab.learn import _actions, _tables
from jaxrl_tab.learn._worlds.base import Estimates
from jaxrl_tab.learn.exploration import Outlook
from jaxrl_tab.learn.games._stages import Play
from jaxrl_tab.learn.games.seats import Seat


class JointTable(NamedTuple):
    """The state of a `JointQ`, with k tables: one for each player, or minimax-Q's for player 0.

    Attributes:
        q_values: `[S, k, A0, A1, …]`.
        values: `[S, k]` the payoffs of each state's stage game.
        distribution: `[S, A0, A1, …]` its play, which `tab.evaluate` accepts.
        solved: `[S]` False where the stage solver last failed, which left those two as they were.
        failures: How often it has failed in all.
        tries: `[S, A0, A1, …]` how often each joint action was taken.
        orders: For each player, `[S, Ai]` the random order in which ties are broken.
    """

    q_values: Array
    values: Array
    distribution: Array
    solved: Array
    failures: Array
    tries: Array
    orders: tuple[Array, ...] | None
    seat: Seat
    outlook: Outlook

    @property
    def play(self) -> Play:
        return Play(self.values, self.distribution, self.solved)

    def of_player(self, player: int) -> Estimates:
        """In one run, a player's `q_values`, `values` (NaN unless `solved`) and `policy`."""
        q_values, values = (share(x.swapaxes(0, 1), player) for x in (self.q_values, self.values))
        others = [1 + i for i in range(len(self.seat.actions)) if i != player]
        values = jnp.where(self.solved, values, jnp.nan)
        return Estimates(q_values, values, self.distribution.sum(others))

    def revised(
        self, here: Any, actions: Array, values: Array, visits: Array, play: Play
    ) -> "JointTable":
        """With each table's new value for a joint action, one more visit, and the state's play."""
        tables, everywhere = jnp.arange(len(values)), np.indices(self.seat.actions)
        return self._replace(
            q_values=_tables.put(self.q_values, (here, tables, *actions), values),
            values=_tables.put(self.values, (here, tables), play.values),
            distribution=_tables.put(self.distribution, (here, *everywhere), play.distribution),
            solved=_tables.put(self.solved, (here,), play.solved),
            failures=self.failures + ~play.solved,
            tries=_tables.put(self.tries, (here, *actions), visits + 1),
            outlook=self.outlook.older(),
        )

    def masks(self, observation: Any, given: Mapping[int, Any]) -> tuple[Array, ...]:
        """Each player's legal actions: those that both the seat and a `given` mask allow."""
        masks = [_actions.all_if_none(given.get(i), n) for i, n in enumerate(self.seat.actions)]
        for player, known in enumerate(self.seat.legal or ()):
            masks[player] &= _tables.row(known, observation)
        return tuple(masks)


def share(payments: Array, player: int) -> Array:
    """A player's entry along a first axis, which in a zero-sum game may hold only player 0's."""
    return payments[player] if player < len(payments) else 0 - payments[0]
