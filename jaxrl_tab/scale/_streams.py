"""Read an iterable of models as batches."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxrl_tab._core.pytree import unchecked_replace
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.models.base import Model
from jaxrl_tab.models.operator import OperatorMDP


def peek(source: Any) -> tuple[Model, Iterator[Model]]:
    """The first model, and a stream of them all."""
    models = map(_checked, source if isinstance(source, Iterable) else [source])
    if (first := next(models, None)) is None:
        raise ValueError("there are no models")
    return first, itertools.chain(iter([first]), models)


def stacks(first: Model, models: Iterator[Model], size: int) -> Iterator[Model]:
    """Join models like `first` on the host, where `tab.stack` would compile for each of them."""

    def join(path: Any, original: Any, *arrays: Any) -> Any:
        shared = path[0].name != "rewards" and size > 1 and all(x is original for x in arrays)
        return original if shared else np.stack(arrays)

    wanted, seen = form(first), itertools.count()

    def alike(model: Model) -> Model:
        index = next(seen)
        if form(model) != wanted:
            raise InvalidModelError(
                f"model {index} differs from the first in its type, shapes, fields or names"
            )
        return model

    while group := list(map(alike, itertools.islice(models, size))):
        stacked = jax.tree.map_with_path(join, first, *group)
        group.clear()
        if isinstance(first, OperatorMDP):
            ranks = tuple(jax.tree.leaves(first.ranks().parameters))
            stacked = unchecked_replace(stacked, parameter_ranks=ranks)
        yield stacked


def form(tree: Any, skip: int = 0) -> tuple[Any, list[tuple[int, ...]]]:
    """What trees must agree on to be joined: the structure, and the shapes after `skip` axes."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, [np.shape(x)[skip:] for x in leaves]


def _checked(item: Any) -> Model:
    if not isinstance(item, Model):
        raise TypeError(f"expected an MDP or an iterable of them, not {type(item).__name__}")
    return item
