"""Turn nested nodes into a structure and arrays."""

import numbers
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxrl_tab._core.arrays import as_array, check_kind
from jaxrl_tab._core.precision import requested_dtype, working_dtype
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.games.trees.nodes import Node
from jaxrl_tab.games.trees.structure import (
    CHANCE,
    LEAF,
    InformationSet,
    Structure,
    path_to,
    player_index,
)
from jaxrl_tab.games.trees.tree import GameTree

MOST_NODES = 2**20


def build(
    root: Node, *, players: Sequence[str] | None = None, dtype: DTypeLike | None = None
) -> GameTree:
    """Check a tree of at most 2²⁰ nodes, and gather its numbers into arrays.

    The batch axes of all payoffs and probabilities broadcast, and they may be traced. Their values
    are checked by the functions that use them. Errors name a node by its path, as in "/bet/call".

    Args:
        root: From `decision`, `chance` or `leaf`.
        players: Their names, in the order of the payoffs. Decisions may then name their player.
        dtype: float32 or float64; by default that of the arrays among the numbers.

    Example:
        >>> from jaxrl_tab.games.trees import build, decision, leaf
        >>> reply = decision("Bob", {"fight": leaf(-1, -1), "yield": leaf(1, 1)})
        >>> tree = build(decision("Ann", {"out": leaf(0, 2), "in": reply}), players=["Ann", "Bob"])
        >>> tree.leaves, tree.payoffs.shape
        (('/out', '/in/fight', '/in/yield'), (3, 2))
    """
    if not isinstance(root, Node):
        raise TypeError(f"expected a decision, chance or leaf, not a {type(root).__name__}")
    if root.size > MOST_NODES:
        raise ValueError(f"the tree has more than {MOST_NODES:,} nodes")
    walk = _Walk(_player_names(root, players))
    structure = walk.visit(root)
    paid = _arrays(walk.payoffs, structure, np.repeat(structure.leaves, len(structure.players)))
    chances = _arrays(walk.probabilities, structure, structure.chance_moves)
    scalars = {x.dtype for x in walk.payoffs + walk.probabilities if isinstance(x, np.floating)}
    given = [*paid.values(), *chances.values(), *scalars]
    dtype = working_dtype(*given) if dtype is None else requested_dtype(dtype)
    payoffs = _gathered(walk.payoffs, paid, dtype)
    return GameTree(
        payoffs.reshape(*payoffs.shape[:-1], len(structure.leaves), len(structure.players)),
        _gathered(walk.probabilities, chances, dtype) if walk.probabilities else None,
        structure,
    )


def _player_names(node: Node, players: Sequence[str] | None) -> tuple[str, ...]:
    if players is None:
        while node.children:
            node = next(iter(node.children.values()))
        return tuple(map(str, range(len(node.numbers))))
    names = tuple(map(str, players))
    if len(set(names)) < len(names):
        raise InvalidModelError(f"the players {list(names)} do not have distinct names")
    return names


class _Walk:
    """Visits the nodes in the order they were written, without recursion."""

    def __init__(self, players: tuple[str, ...]) -> None:
        self.players = players
        self.parents: list[int] = []
        self.labels: list[str] = []
        self.sets: list[InformationSet] = []
        self.seen: dict[tuple[int, str], tuple[int, int]] = {}
        """By player and name, an information set's index and first node."""
        self.payoffs: list[Any] = []
        self.probabilities: list[Any] = []

    def visit(self, root: Node) -> Structure:
        branches, kinds, waiting = [], [], [(root, 0, 0, "")]
        while waiting:
            node, parent, branch, label = waiting.pop()
            number = len(self.parents)
            self.parents.append(parent)
            self.labels.append(label)
            branches.append(branch)
            try:
                kinds.append(kind := self._record(node, number))
            except InvalidModelError as error:
                raise InvalidModelError(f"at {self._path(number)!r}: {error}") from None
            moves = self.sets[kind].actions if kind >= 0 else node.children
            waiting += [(node.children[x], number, i, x) for i, x in enumerate(moves)][::-1]
        columns: list[Any] = [self.sets, self.parents, branches, self.labels, kinds]
        return Structure(self.players, *map(tuple, columns))

    def _path(self, number: int) -> str:
        return path_to(number, self.parents, self.labels)

    def _record(self, node: Node, number: int) -> int:
        if node.player is not None:
            return self._information_set(node, number)
        if node.children:
            self.probabilities += node.numbers
            return CHANCE
        if len(node.numbers) != len(self.players):
            count = len(node.numbers)
            raise InvalidModelError(f"there are {count} payoffs for {len(self.players)} players")
        self.payoffs += node.numbers
        return LEAF

    def _information_set(self, node: Node, number: int) -> int:
        player, named = player_index(node.player, self.players), node.knows is not None
        name = self._path(number) if node.knows is None else node.knows
        index, first = self.seen.setdefault((player, name), (len(self.sets), number))
        if first == number:
            self.sets.append(InformationSet(player, name, tuple(node.children), named))
        elif not (named and self.sets[index].named):
            raise InvalidModelError(
                f"{name!r} also names the node at {self._path(first)!r}; give both a knows=..."
            )
        elif node.children.keys() != set(actions := self.sets[index].actions):
            raise InvalidModelError(
                f"the information set {name!r} has the actions {list(node.children)}, but at "
                f"{self._path(first)!r} it has {list(actions)}"
            )
        return index


def _arrays(values: Sequence[Any], structure: Structure, nodes: np.ndarray) -> dict[int, Array]:
    """By identity, the values that are not plain numbers. Each belongs to one of the `nodes`."""
    arrays: dict[int, Array] = {}
    batch: tuple[int, ...] = ()
    for value, node in zip(values, nodes.tolist(), strict=True):
        if isinstance(value, int | float | numbers.Real) or id(value) in arrays:
            continue
        what = f"the number at {structure.path(node)!r}"
        arrays[id(value)] = array = as_array(what, value, floating=True)
        check_kind(what, array, "numbers")
        try:
            batch = np.broadcast_shapes(batch, array.shape)
        except ValueError:
            shapes = f"{list(array.shape)}, which does not broadcast with {list(batch)}"
            raise InvalidModelError(f"{what} has the batch shape {shapes}") from None
    return arrays


def _gathered(values: Sequence[Any], arrays: dict[int, Array], dtype: DTypeLike) -> Array:
    """`[..., len(values)]`, with traced work for each distinct array and none for the numbers."""
    plain = jnp.asarray(np.array([0 if id(x) in arrays else x for x in values], dtype))
    if not arrays:
        return plain
    slots = {identity: slot for slot, identity in enumerate(arrays)}
    index = np.array([slots.get(id(x), -1) for x in values], np.int32)
    stacked = jnp.stack(jnp.broadcast_arrays(*(x.astype(dtype) for x in arrays.values())), -1)
    return _merged(stacked, index, plain)


@jax.jit
def _merged(stacked: Array, index: Array, plain: Array) -> Array:
    chosen = stacked[..., index]
    is_plain, plain, _ = jnp.broadcast_arrays(index < 0, plain, chosen)
    return jnp.where(is_plain, plain, chosen)
