"""From a tree to its normal form, and from a mixed strategy there back to the tree."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl_tab._core.arrays import as_array
from jaxrl_tab._core.precision import contract
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.games.trees.behaviour import Behaviour
from jaxrl_tab.games.trees.strategies import Strategies, strategies_of
from jaxrl_tab.games.trees.structure import Structure, player_index
from jaxrl_tab.games.trees.tree import GameTree, as_tree, leaf_products
from jaxrl_tab.models.faults import Fault, distribution_faults
from jaxrl_tab.models.names import GameNames
from jaxrl_tab.models.normal_form import NormalFormGame, joint
from jaxrl_tab.models.tasks import Given, Task, run

MOST_ENTRIES = 2**25


def to_normal_form(tree: GameTree, *, reduced: bool = True) -> NormalFormGame:
    """The expected `[..., A0, A1, …]` payoffs of every profile of pure strategies.

    A strategy's label lists its actions. A `reduced` strategy leaves out the information sets that
    its own actions rule out, which only merges strategies that are equal against every opponent.
    A player with imperfect recall always has the full strategies. The payoffs are differentiable in
    the tree's payoffs and probabilities. The construction is that of Kuhn (1953).

    Raises:
        ValueError: A player has over 2¹⁶ strategies, or a table would have over 2²⁵ entries.

    Example:
        >>> from jaxrl_tab.games.trees import build, decision, leaf, to_normal_form
        >>> reply = decision(1, {"fight": leaf(-1, -1), "yield": leaf(1, 1)})
        >>> game = to_normal_form(build(decision(0, {"out": leaf(0, 2), "in": reply})))
        >>> game.names.actions, game.payoffs[0].tolist()
        ((('out', 'in'), ('fight', 'yield')), [[0.0, 0.0], [-1.0, 1.0]])
    """
    structure = as_tree(tree).structure
    players = _all_strategies(structure, reduced)
    counts = [x.count for x in players]
    size = len(counts) * math.prod(counts)
    _check_size(players, size, size // max(counts) * len(structure.leaves))
    names = GameNames(structure.players, [x.labels for x in players])
    return NormalFormGame(run(Task(_expected_payoffs, (reduced,)), tree=tree), names=names)


def _all_strategies(structure: Structure, reduced: bool) -> list[Strategies]:
    return [strategies_of(structure, i, reduced) for i in range(len(structure.players))]


def _check_size(players: Sequence[Strategies], *sizes: int) -> None:
    own = (x.count * max(len(x.structure.leaves), len(x.sequences)) for x in players)
    if (size := max([*own, *sizes])) > MOST_ENTRIES:
        raise ValueError(
            f"{' × '.join(f'{x.count:,}' for x in players)} strategies need a table of {size:,} "
            f"entries in this tree, and the limit is {MOST_ENTRIES:,}"
        )


def _as_numbers(mask: np.ndarray, like: Array) -> Array:
    # Without the barrier, the compiler would slowly convert the constant itself.
    return jax.lax.optimization_barrier(mask).astype(like.dtype)


def _expected_payoffs(reduced: bool, tree: GameTree) -> tuple[Array, ...]:
    """Σ over leaves of payoff × chance's probability × whether each player's strategy allows it."""
    structure = tree.structure
    weighted = tree.payoffs * leaf_products(structure, tree.weights())[:, None]
    allowed = [
        _as_numbers(x.realisations()[np.take(x.histories, structure.leaves)], weighted)
        for x in _all_strategies(structure, reduced)
    ]
    # The player with the most strategies joins last, so that no table has both them and leaves.
    widest = int(np.argmax([x.shape[1] for x in allowed]))
    last = allowed.pop(widest)
    table = contract("l...,lk->...k", joint([weighted, *allowed]), last)
    return tuple(jnp.moveaxis(table, -1, 1 + widest))


def to_behaviour(
    tree: GameTree, strategy: ArrayLike, *, player: int | str, reduced: bool = True
) -> Behaviour:
    """The behaviour at each information set that is equivalent to a player's mixed strategy.

    `strategy` is `[..., A]` probabilities over the player's strategies in `to_normal_form(tree,
    reduced=reduced)`. An action's probability is the weight of the strategies that reach its set
    and take it, over that of all that reach the set. Where none does, the behaviour is uniform.
    Against any play of the others, each leaf is then as likely as under `strategy` (Kuhn, 1953).
    The result is differentiable in `strategy`, and has only its batch axes.

    Raises:
        InvalidModelError: The player has imperfect recall, so there may be no such behaviour.

    Example:
        >>> from jaxrl_tab.games.trees import build, decision, leaf, to_behaviour, to_normal_form
        >>> later = decision(0, {"c": leaf(1), "d": leaf(2)})
        >>> tree = build(decision(0, {"a": leaf(0), "b": later}))
        >>> to_normal_form(tree).names.actions
        (('a', 'b, c', 'b, d'),)
        >>> print(to_behaviour(tree, [0.2, 0.2, 0.6], player=0))
        /: a 0.2, b 0.8
        /b: c 0.25, d 0.75
    """
    structure = as_tree(tree).structure
    player = player_index(player, structure.players)
    own = strategies_of(structure, player, reduced)
    if own.forgetting is not None:
        index, *nodes = own.forgetting
        paths = " and ".join(repr(structure.path(node)) for node in nodes)
        raise InvalidModelError(
            f"recall is imperfect: {structure.describe(index)} holds {paths}, which that player "
            "reaches by different moves of their own, or knowing different things"
        )
    _check_size([own])
    if (shape := np.shape(as_array("strategy", strategy, floating=True)))[-1:] != (own.count,):
        raise InvalidModelError(
            f"strategy must have shape [..., {own.count}] for player {structure.players[player]} "
            f"with reduced={reduced}, not {list(shape)}"
        )
    task = Task(_conditioned, (structure, player, reduced), _strategy_rules)
    return run(task, strategy=Given(strategy, ("A",)))


def _strategy_rules(*_: object, strategy: Array) -> list[Fault]:
    return distribution_faults("the strategy", strategy, "A")


def _conditioned(structure: Structure, player: int, reduced: bool, strategy: Array) -> Behaviour:
    own = strategies_of(structure, player, reduced)
    sets = tuple(structure.sets[index] for index in own.sets)
    # With perfect recall, each move ends exactly one sequence.
    by_move = [own.sequences[step] for step in sorted(own.sequences, key=lambda step: step[1])]
    weights = contract("mk,k->m", _as_numbers(own.realisations()[by_move], strategy), strategy)
    widths = np.array([len(x.actions) for x in sets], np.int32)
    groups = np.repeat(np.arange(len(sets), dtype=np.int32), widths)
    totals = jax.ops.segment_sum(weights, groups, len(sets))[groups]
    uniform = (1 / widths[groups]).astype(strategy.dtype)
    return Behaviour(
        jnp.where(totals > 0, weights / jnp.where(totals > 0, totals, 1), uniform), sets
    )
