"""Map a function of one problem over leading axes, without copying shared arrays."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array


def map_leading_axes(function: Callable[..., Any], arguments: tuple[Any, ...], ranks: Any) -> Any:
    """Call `function(*arguments)` for each problem, broadcasting batch shapes as NumPy does.

    `ranks` mirrors `arguments`, and gives the number of axes that each leaf has in one problem.
    """
    leaves, structure = jax.tree.flatten(arguments)
    shapes = [x.shape[: x.ndim - n] for x, n in zip(leaves, jax.tree.leaves(ranks), strict=True)]
    batch = np.broadcast_shapes(*shapes)

    def mapped(*leaves: Array) -> Any:
        return function(*jax.tree.unflatten(structure, leaves))

    for axis in range(-1, -len(batch) - 1, -1):
        in_axes = [0 if len(shape) >= -axis and shape[axis] != 1 else None for shape in shapes]
        mapped = jax.vmap(mapped, in_axes=in_axes, axis_size=batch[axis])
    shared = [[axis for axis, size in enumerate(shape) if size == 1] for shape in shapes]
    return mapped(*map(jax.lax.squeeze, leaves, shared))
