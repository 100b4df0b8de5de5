"""Models whose arrays stay in host memory or on disk."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

Built = TypeVar("Built")


def on_host(kind: Callable[..., Built], /, *arguments: Any, **options: Any) -> Built:
    """`kind(*arguments, **options)`, but with its NumPy arrays neither copied nor read.

    A constructor copies each array to the device. This model keeps the arrays themselves, which may
    be `np.memmap`s, for `map_chunks`, `iter_chunks` and `shard` to read piece by piece. Its shapes
    are checked as usual. Changing an array changes the model.

    Args:
        kind: `MDP`, `SparseMDP` or `OperatorMDP`; not a named constructor, which computes.
        *arguments: Its arguments.
        **options: Its optional ones.

    Example:
        >>> import numpy as np
        >>> rewards = np.zeros((1000, 2, 1))
        >>> tab.on_host(tab.MDP, [[[0, 1]], [[1, 0]]], rewards, 0.9).rewards is rewards
        True
    """
    if not isinstance(kind, type):
        raise TypeError(f"on_host takes a model's class first, such as tab.MDP, not {kind!r}")
    originals = {}

    def stand_in(value: Any) -> Any:
        if not isinstance(value, np.ndarray) or isinstance(value, np.ma.MaskedArray):
            return value
        shape = jax.ShapeDtypeStruct(value.shape, value.dtype)
        originals[id(shape)] = value
        return shape

    # A list is one array, which the constructor converts.
    arguments, options = jax.tree.map(
        stand_in, (arguments, options), is_leaf=lambda x: isinstance(x, list)
    )
    return jax.tree.map(lambda x: originals.get(id(x), x), kind(*arguments, **options))
