"""The game tree as a pytree of arrays."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_tab._core.arrays import as_array
from jaxrl_tab._core.pytree import STATIC, pytree
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.games.trees.structure import CHANCE, Structure
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.mass import is_unit
from jaxrl_tab.models.structured import Declared, Structured


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class GameTree(Structured):
    """A game in extensive form, or a batch with one structure. `build` makes one.

    Attributes:
        payoffs: `[..., L, n]` for each of the `leaves` and each player.
        probabilities: `[..., C]` for each of the `chance_moves`, or None if there are none. Those
            of one node must sum to 1 within 1e-4, and are divided by their sum.
        structure: The nodes, information sets and names, which are static.

    Example:
        >>> import dataclasses
        >>> from jaxrl_tab.games.trees import build, decision, leaf
        >>> tree = build(decision(0, {"left": leaf(1), "right": leaf(2)}))
        >>> dataclasses.replace(tree, payoffs=jnp.zeros((100, 2, 1))).batch_shape
        (100,)
    """

    payoffs: Array
    probabilities: Array | None
    structure: Structure = dataclasses.field(metadata=STATIC)

    def __post_init__(self) -> None:
        for field in ("payoffs", "probabilities"):
            vars(self)[field] = as_array(field, vars(self)[field], floating=True)
        self.check()

    @property
    def players(self) -> tuple[str, ...]:
        return self.structure.players

    @property
    def leaves(self) -> tuple[str, ...]:
        """The path to each leaf, in the order that they were written."""
        return tuple(map(self.structure.path, self.structure.leaves.tolist()))

    @property
    def chance_moves(self) -> tuple[str, ...]:
        """The path through each move of chance, node by node."""
        return tuple(map(self.structure.path, self.structure.chance_moves.tolist()))

    def axes(self) -> dict[str, Declared]:
        return {"payoffs": ("L", "n"), "probabilities": ("C",)}

    def check(self) -> None:
        super().check()
        if not hasattr(self.payoffs, "dtype"):
            return
        moves = len(self.structure.chance_moves)
        for field, sizes in {
            "payoffs": (len(self.structure.leaves), len(self.players)),
            "probabilities": (moves,) if moves else (),
        }.items():
            if (shape := np.shape(vars(self)[field]))[-len(sizes) :] != sizes:
                wanted = f"end in the axes {list(sizes)}" if sizes else "be None"
                raise InvalidModelError(f"this tree's {field} must {wanted}, not {list(shape)}")

    def faults(self) -> list[Fault]:
        structure, payoffs, chances = self.structure, self.payoffs, self.probabilities

        def fault(broken: Array, message: str, value: Array, nodes: np.ndarray) -> Fault:
            return _NodeFault(broken, message, value, path=lambda i: structure.path(nodes[i]))

        message = "the leaf {place} pays {value} to player {index[1]}"
        faults = [fault(~jnp.isfinite(payoffs), message, payoffs, structure.leaves)]
        if chances is not None:
            moves, totals = structure.chance_moves, self._totals()
            negative = "the move {place} has the probability {value:g}"
            unbalanced = "the probabilities at the chance node {place} sum to {value:g}, not 1"
            faults += [
                fault(~(chances >= 0), negative, chances, moves),
                fault(~is_unit(totals), unbalanced, totals, np.take(structure.parents, moves)),
            ]
        return faults

    def _totals(self) -> Array:
        """`[C]` for each move of chance, the sum over its node."""
        assert self.probabilities is not None
        nodes = self.structure.nodes(CHANCE)
        parents = np.take(self.structure.parents, self.structure.chance_moves)
        groups = np.searchsorted(nodes, parents).astype(np.int32)
        return jax.ops.segment_sum(self.probabilities, groups, len(nodes))[groups]

    def weights(self) -> Array:
        """For one tree, the probability of the move into each node: 1 unless it is chance's."""
        weights = jnp.ones(len(self.structure.parents), self.payoffs.dtype)
        if self.probabilities is None:
            return weights
        totals = self._totals()
        shares = self.probabilities / jnp.where(totals > 0, totals, 1)
        return weights.at[self.structure.chance_moves].set(shares)


def as_tree(tree: Any) -> GameTree:
    if not isinstance(tree, GameTree):
        raise TypeError(f"expected a GameTree from build(root), not a {type(tree).__name__}")
    return tree


def leaf_products(structure: Structure, weights: Array) -> Array:
    """`[L]` the product of the nodes' `weights` on the way to each leaf. The root's must be 1.

    Each step doubles the stretch of path that a node has covered, so depth D takes log D steps.
    """
    ancestors = [np.array(structure.parents, np.int32)]
    while (further := ancestors[-1][ancestors[-1]]).any():
        ancestors.append(further)
    products, _ = jax.lax.scan(lambda x, above: (x * x[above], None), weights, np.stack(ancestors))
    return products[structure.leaves]


@pytree
@dataclasses.dataclass(frozen=True)
class _NodeFault(Fault):
    """A fault whose first axis counts nodes, which `path` names."""

    path: Callable[[int], str] = dataclasses.field(default=str, metadata=STATIC)

    def explain(self, names: Any) -> str:
        index = tuple(np.argwhere(self.broken)[0].tolist())
        place = repr(self.path(index[0]))
        return self.message.format(place=place, index=index, value=self.value[index].item())
