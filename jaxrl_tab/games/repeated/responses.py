"""The problem of a player whose rival follows an automaton."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_tab._core.precision import contract
from jaxrl_tab.games.repeated._machines import Machine, trembling
from jaxrl_tab.games.repeated._match import hidden_state_faults, rules, seated, two_player
from jaxrl_tab.games.repeated.automaton import Automaton
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.mdp import MDP
from jaxrl_tab.models.normal_form import NormalFormGame
from jaxrl_tab.models.tasks import Given, Task, run


def best_response_mdp(
    game: Any,
    rival: Automaton,
    discount: ArrayLike,
    *,
    player: int = 0,
    noise: ArrayLike | None = None,
    sees_state: bool = False,
) -> MDP:
    """The MDP over the rival's states: P(q′|q,a) = Σ_b outputs(b|q)·transitions(q′|q,b,a).

    The player sees every action that is played. That tells the rival's state if its transitions and
    first state are deterministic, whatever its outputs, and then no strategy beats the MDP's best
    policy (Gilboa, 1988). Any other rival is refused, unless `sees_state`.

    Args:
        game: A `NormalFormGame` of two players.
        rival: The other player's automaton.
        discount: `[...]` for the MDP. `tab.mdp.average_reward` ignores it.
        player: Who responds: 0 or 1.
        noise: `[...]` as in `evaluate`. It strikes both players, and the MDP's actions are those
            that the player intends.
        sees_state: Let the player see a state that is drawn at random. The MDP's value is then only
            an upper bound for a player who cannot.

    Example:
        >>> repeated, dilemma = tab.games.repeated, tab.problems.prisoners_dilemma()
        >>> mdp = repeated.best_response_mdp(dilemma, repeated.tit_for_tat(), 0.9)
        >>> print(mdp.rewards.tolist(), mdp.transitions.argmax(-1).tolist())
        [[3.0, 5.0], [0.0, 1.0]] [[0, 1], [0, 1]]
    """
    if player not in (0, 1):
        raise ValueError(f"player must be 0 or 1, not {player!r}")
    game = two_player(game)
    transitions, rewards, initial = run(
        Task(_respond, (player, sees_state), _rules),
        game=game,
        rival=seated(game, rival, 1 - player),
        noise=Given(noise),
    )
    return MDP(transitions, rewards, discount, initial=initial)


def _rules(_: int, sees_state: bool, rival: Automaton, **inputs: Any) -> list[Fault]:
    remedy = "pass sees_state=True if it is shown"
    return rules(**inputs) + (
        [] if sees_state else hidden_state_faults(rival, "the automaton", remedy)
    )


def _respond(
    player: int, _: bool, game: NormalFormGame, rival: Automaton, noise: Array | None = None
) -> tuple[Array, Array, Array]:
    payoffs = game.payoffs[1].T if player else game.payoffs[0]
    machine = Machine.of(rival, noise)
    played = trembling(jnp.eye(len(payoffs), dtype=payoffs.dtype), noise)
    return (
        contract("ia,qb,qbar->qir", played, machine.outputs, machine.transitions),
        contract("ia,qb,ab->qi", played, machine.outputs, payoffs),
        machine.initial,
    )
