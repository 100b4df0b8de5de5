"""Games that move from state to state."""

import abc
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.arrays import as_array
from jaxrl_tab._core.pytree import STATIC, pytree
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.mdp import MDP
from jaxrl_tab.models.names import GameNames, action_axes
from jaxrl_tab.models.normal_form import explicit_masks, joint
from jaxrl_tab.models.structured import Declared, Structured, per_player, row_players
from jaxrl_tab.models.validation import Prepared, prepare

_PAID = ("rewards", "transition_rewards", "terminal_values")


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class MarkovGame(Structured):
    """The base of `ZeroSumGame` and `StochasticGame`, whose fields mean what they do in an `MDP`.

    Attributes:
        transitions: `[..., S, A0, A1, …, S]`, with an axis for each player's action.
        discount: `[...]`, from 0 to 1.
        legal: For each player, `[..., S, Ai]` bool or None; by default every action.
        terminal: `[..., S]` bool. Entering such a state ends the game.
        initial: `[..., S]` distribution of the first state; by default uniform.
        names: Labels for the players, actions and states.
    """

    transitions: Array
    rewards: Any
    discount: Array
    legal: tuple[Array | None, ...] | None
    terminal: Array | None
    initial: Array | None
    transition_rewards: Any
    terminal_values: Any
    names: GameNames | None = dataclasses.field(metadata=STATIC)

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        discount: Any,
        *,
        legal: Any = None,
        terminal: Any = None,
        initial: Any = None,
        transition_rewards: Any = None,
        terminal_values: Any = None,
        names: GameNames | None = None,
    ) -> None:
        given = locals()
        for field in ("transitions", "discount", "initial"):
            vars(self)[field] = as_array(field, given[field], floating=True)
        vars(self).update({field: self._as_payments(field, given[field]) for field in _PAID})
        vars(self).update(
            legal=per_player("legal", legal), terminal=as_array("terminal", terminal), names=names
        )
        self.check()

    @property
    @abc.abstractmethod
    def num_players(self) -> int: ...

    @abc.abstractmethod
    def _as_payments(self, field: str, value: Any) -> Any: ...

    @abc.abstractmethod
    def payments(self, player: int) -> Mapping[str, Array | None]:
        """One player's `rewards`, `transition_rewards` and `terminal_values`."""

    @property
    def num_states(self) -> int:
        return self.transitions.shape[-1]

    @property
    def num_actions(self) -> tuple[int, ...]:
        return self.transitions.shape[-1 - self.num_players : -1]

    def axes(self) -> dict[str, Declared]:
        actions = action_axes(self.num_players)
        return {
            "transitions": ("S", *actions, "S"),
            "rewards": ("S", *actions),
            "discount": (),
            "legal": [("S", x) for x in actions],
            "terminal": ("S",),
            "initial": ("S",),
            "transition_rewards": ("S", *actions, "S"),
            "terminal_values": ("S",),
        }

    def masks(self) -> tuple[Array, ...]:
        """`legal`, with an array for every player."""
        return explicit_masks(self.legal, (self.num_states,), self.num_actions)

    def prepare(self, player: int, timed: bool = False) -> tuple[Prepared, list[Fault]]:
        """One game as the player's MDP over joint actions, and its rules, apart from the rows'."""
        shape = (self.num_states, math.prod(self.num_actions))
        paid = dict(self.payments(player))
        rewards, extra = paid["rewards"], paid["transition_rewards"]
        assert rewards is not None
        legal = joint(self.masks()).reshape(shape)
        mdp = MDP(
            self.transitions.reshape(*shape, -1),
            rewards.reshape(shape),
            self.discount,
            legal=legal,
            terminal=self.terminal,
            initial=self.initial,
            transition_rewards=None if extra is None else extra.reshape(*shape, -1),
            terminal_values=paid["terminal_values"],
        )
        model, faults = prepare(mdp, None, timed)
        # In an MDP, this reward would mark an illegal action.
        dropped = legal & ~model.terminal[:, None] & ~(model.legal & (mdp.rewards != -jnp.inf))
        faults.insert(0, Fault(dropped, "the reward of {place} is -inf; see legal=", dropped))
        return model, self.by_player(faults)

    def by_player(self, faults: list[Fault]) -> list[Fault]:
        """Faults of the MDP over joint actions, with places that give each player's action."""
        shape, axes = (self.num_states, *self.num_actions), ("S", *action_axes(self.num_players))
        return [
            Fault(x.broken.reshape(shape), x.message, x.value.reshape(shape), axes)
            if x.broken.ndim == 2
            else x
            for x in faults
        ]


@pytree
@dataclasses.dataclass(frozen=True, eq=False, init=False)
class ZeroSumGame(MarkovGame):
    """A stochastic game in which player 0 maximises the rewards and player 1 minimises them.

    Attributes:
        transitions: `[..., S, A, B, S]`.
        rewards: `[..., S, A, B]`, paid by the column player to the row player.
        transition_rewards: `[..., S, A, B, S]`, added for the transition that happens.
        terminal_values: `[..., S]` the worth to the row player of ending in a state.

    `MarkovGame` describes the other fields.

    Example:
        >>> pennies = tab.ZeroSumGame(jnp.ones((1, 2, 2, 1)), [[[1, -1], [-1, 1]]], 0.9)
        >>> pennies.num_states, pennies.num_actions
        (1, (2, 2))
    """

    @property
    def num_players(self) -> int:
        return 2

    def _as_payments(self, field: str, value: Any) -> Any:
        return row_players(field, value, len(self.axes()[field]))

    def payments(self, player: int) -> Mapping[str, Array | None]:
        own = {field: vars(self)[field] for field in _PAID}
        return {field: -x if player and x is not None else x for field, x in own.items()}


@pytree
@dataclasses.dataclass(frozen=True, eq=False, init=False)
class StochasticGame(MarkovGame):
    """A stochastic game of n players, each with their own rewards.

    Attributes:
        transitions: `[..., S, A0, A1, …, S]`.
        rewards: For each player, `[..., S, A0, A1, …]`.
        transition_rewards: For each player, an array shaped like `transitions`.
        terminal_values: For each player, `[..., S]`.

    `MarkovGame` describes the other fields.

    Example:
        >>> dilemma = ([[[3, 0], [5, 1]]], [[[3, 5], [0, 1]]])
        >>> tab.StochasticGame(jnp.ones((1, 2, 2, 1)), dilemma, 0.9).num_players
        2
    """

    @property
    def num_players(self) -> int:
        return len(self.rewards)

    def _as_payments(self, field: str, value: Any) -> Any:
        return per_player(field, value, floating=True)

    def payments(self, player: int) -> Mapping[str, Array | None]:
        return {field: vars(self)[field] and vars(self)[field][player] for field in _PAID}

    def axes(self) -> dict[str, Declared]:
        axes: dict[str, Any] = super().axes()
        return axes | {field: [axes[field]] * self.num_players for field in _PAID}
