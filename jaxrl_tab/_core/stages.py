"""Loops over time, for trees whose leaves start with an axis of every step or of length 1."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax


def scan_stages(
    step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, stages: Any, length: int, reverse: bool
) -> tuple[Any, Any]:
    """`lax.scan`, in which a leaf of length 1 serves every step and is not copied."""
    leaves, structure = jax.tree.flatten(stages)
    varying = [x if len(x) != 1 else None for x in leaves]
    shared = [x[0] if len(x) == 1 else None for x in leaves]

    def one_step(carry: Any, slices: list[Any]) -> tuple[Any, Any]:
        merged = [x if x is not None else y for x, y in zip(slices, shared, strict=True)]
        return step(carry, jax.tree.unflatten(structure, merged))

    return lax.scan(one_step, carry, varying, length=length, reverse=reverse)
