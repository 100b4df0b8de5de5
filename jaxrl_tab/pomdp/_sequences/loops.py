"""The loop over time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.one_kernel import can_fuse, repeat
from jaxrl_tab.pomdp._sequences.data import Mode

_FEWEST_FUSED_STEPS = 16
_LARGEST_FUSED_CARRY = 1024


def scan(step: Callable[..., Any], carry: Any, xs: Any, mode: Mode, reverse: bool = False) -> Any:
    """`lax.scan`, which on a CPU is one kernel if the step is small."""
    length = len(jax.tree.leaves(xs)[0])
    small = max(x.size for x in jax.tree.leaves(carry)) <= _LARGEST_FUSED_CARRY
    if mode != Mode("cpu") or length < _FEWEST_FUSED_STEPS or not small:
        return lax.scan(step, carry, xs, reverse=reverse)
    step = jax.jit(step)
    traced = step.trace(carry, jax.tree.map(lambda x: x[0], xs))
    if not can_fuse(traced.jaxpr):
        return lax.scan(step, carry, xs, reverse=reverse)
    outputs = traced.out_info[1]
    blank = jax.tree.map(lambda y: jnp.zeros(length * y.size, y.dtype), outputs)
    state, structure = jax.tree.flatten((jnp.int32(length - 1 if reverse else 0), carry, blank))

    def advance(*state: Array) -> list[Array]:
        time, carry, ys = jax.tree.unflatten(structure, state)

        def read(x: Array) -> Array:
            return lax.dynamic_index_in_dim(x, time, 0, False, allow_negative_indices=False)

        def write(ys: Array, y: Array) -> Array:
            place = [time * y.size]
            return lax.dynamic_update_slice(ys, y.ravel(), place, allow_negative_indices=False)

        carry, y = step(carry, jax.tree.map(read, xs))
        return jax.tree.leaves((time + (-1 if reverse else 1), carry, jax.tree.map(write, ys, y)))

    closed = jax.make_jaxpr(advance)(*state)
    state = repeat(
        lambda constants, state: jax.core.eval_jaxpr(closed.jaxpr, constants, *state),
        jnp.int32(length),
        [jnp.asarray(x) for x in closed.consts],
        state,
        mode.platform,
    )
    _, carry, ys = jax.tree.unflatten(structure, state)
    return carry, jax.tree.map(lambda x, y: x.reshape(length, *y.shape), ys, outputs)
