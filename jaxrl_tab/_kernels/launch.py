"""The one place where a kernel is called from JAX."""

from collections.abc import Sequence
from typing import Any

import jax
import triton
from jax import Array


def launch(
    kernel: Any,
    inputs: Sequence[Any],
    outputs: Sequence[jax.ShapeDtypeStruct],
    programs: int | None = None,
    **constants: Any,
) -> Sequence[Array]:
    """Run so many programs: by default one for each entry along the first axis of the outputs."""
    import jax_triton

    return jax_triton.triton_call(
        *inputs,
        kernel=kernel,
        out_shape=outputs,
        grid=(programs or outputs[0].shape[0],),
        num_stages=1,
        **constants,
    )


def geometry(tables: Array) -> dict[str, int]:
    """The compile-time sizes for a stack of `[S, A, S]` tables."""
    _, states, actions, _ = tables.shape
    tile = max(16, triton.next_power_of_2(states))  # Tensor cores need 16.
    warps = {16: 1, 32: 1, 64: 4, 128: 8}[tile]
    return {"STATES": states, "ACTIONS": actions, "TILE": tile, "num_warps": warps}
