"""The pieces that a tree is written with."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jax.typing import ArrayLike

from jaxrl_tab._core.status import InvalidModelError


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """What `decision`, `chance` and `leaf` return. One may be used in several places of a tree."""

    children: Mapping[str, "Node"] = dataclasses.field(repr=False)
    numbers: tuple[Any, ...] = ()
    """A leaf's payoffs, or the probabilities of chance's moves."""
    player: int | str | None = None
    knows: str | None = None
    size: int = 1
    """The number of nodes from here down, with each use counted."""


def leaf(*payoffs: ArrayLike) -> Node:
    """The end of a game, with a `[...]` payoff for each player.

    Example:
        >>> trees = tab.games.trees
        >>> trees.build(trees.leaf(1, jnp.array([2, 3]))).payoffs.tolist()
        [[[1.0, 2.0]], [[1.0, 3.0]]]
    """
    if not payoffs or any(isinstance(x, list | tuple) for x in payoffs):
        raise InvalidModelError("a leaf takes a number or array for each player, as in leaf(1, -1)")
    return Node({}, payoffs)


def decision(player: int | str, actions: Mapping[Any, Node], *, knows: Any = None) -> Node:
    """A choice by one player, given by index or by name, among named actions.

    `knows` names the information set: a player cannot tell apart their nodes with the same name,
    which must offer the same actions. By default, the player knows all that has happened. Names of
    actions and of information sets are turned into strings.

    Example:
        >>> from jaxrl_tab.games.trees import build, decision, leaf
        >>> def guess(coin):
        ...     sides = {x: leaf(-1, 1) if x == coin else leaf(1, -1) for x in "HT"}
        ...     return decision(1, sides, knows="nothing")
        >>> build(decision(0, {x: guess(x) for x in "HT"})).leaves
        ('/H/H', '/H/T', '/T/H', '/T/T')
    """
    if player is None:
        raise InvalidModelError("a decision needs a player's index or name, not None")
    return _inner(actions, player=player, knows=None if knows is None else str(knows))


def chance(moves: Mapping[Any, Node | tuple[ArrayLike, Node]]) -> Node:
    """A random move. Each name maps to `([...] probability, node)`, or all to equally likely nodes.

    Example:
        >>> from jaxrl_tab.games.trees import build, chance, leaf
        >>> print(build(chance({"win": (0.25, leaf(8)), "lose": (0.75, leaf(0))})).probabilities)
        [0.25 0.75]
    """
    given: list[Any] = list(_checked(moves).values())
    if all(isinstance(x, Node) for x in given):
        given = [(1 / len(given), x) for x in given]
    for name, pair in zip(moves, given, strict=True):
        if not (isinstance(pair, list | tuple) and len(pair) == 2):
            raise InvalidModelError(f"chance's move {name!r} must be a pair (probability, node)")
    probabilities, children = zip(*given, strict=True)
    return _inner(dict(zip(moves, children, strict=True)), numbers=probabilities)


def _checked(moves: Mapping[Any, Any]) -> Mapping[Any, Any]:
    if not isinstance(moves, Mapping) or not moves:
        raise InvalidModelError("a node needs a dict from the names of its moves to what follows")
    return moves


def _inner(moves: Mapping[Any, Node], **fields: Any) -> Node:
    children = {str(name): child for name, child in _checked(moves).items()}
    if len(children) < len(moves):
        raise InvalidModelError(f"the moves {list(moves)} do not have distinct names as strings")
    for name, child in children.items():
        if not isinstance(child, Node):
            raise InvalidModelError(
                f"the move {name!r} must lead to a decision(...), chance(...) or leaf(...), "
                f"not a {type(child).__name__}"
            )
    return Node(children, size=1 + sum(x.size for x in children.values()), **fields)
