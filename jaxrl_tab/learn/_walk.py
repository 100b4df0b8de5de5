"""Take a block of steps in every run of a batch, in the way that suits the device.

The step is traced once, and all that it closes over becomes an argument. So a user's functions may
close over traced arrays, and the batch can still be cut into chunks.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import Chunker, each, spread, total_bytes
from jaxrl_tab._core.implicit import value_and_partial_jvp
from jaxrl_tab._core.one_kernel import can_fuse, repeat
from jaxrl_tab._core.whole_batch import call_on_whole_batch

_FUSED_RUNS = int(__import__("os").environ.get("W", 32))
_CPU_BYTES = 2**19
_LARGE_STATE_BYTES = 2**16
"""Copying more into a chunk and back would cost more than a block of steps."""


def walker(step: Callable[[Any], Any], like: Any, longest: int) -> Callable[[Any, Array], Any]:
    """`(state, count) ->` the state after `count` steps. The runs of a batch share the count."""
    leaves, structure = jax.tree.flatten(like)
    impls = [jax.random.key_impl(x) if _is_key(x) else None for x in leaves]

    def raw(state: Any) -> list[Array]:
        found = structure.flatten_up_to(state)
        return [jax.random.key_data(x) if _is_key(x) else jnp.asarray(x) for x in found]

    def typed(arrays: list[Array]) -> Any:
        pairs = zip(arrays, impls, strict=True)
        return structure.unflatten(
            [x if impl is None else jax.random.wrap_key_data(x, impl=impl) for x, impl in pairs]
        )

    def raw_step(arrays: list[Array]) -> list[Array]:
        return [x.astype(y.dtype) for x, y in zip(raw(step(typed(arrays))), arrays, strict=True)]

    traced = jax.make_jaxpr(raw_step)(raw(like))
    keyed = tuple(jax.random.key_impl(x) if _is_key(x) else None for x in traced.consts)
    constants = [jax.random.key_data(x) if _is_key(x) else jnp.asarray(x) for x in traced.consts]
    program = _Program(traced.jaxpr, keyed, longest)
    return lambda state, count: typed(_walk(program, constants, raw(state), count))


def _is_key(array: Any) -> bool:
    return jnp.issubdtype(getattr(array, "dtype", int), jax.dtypes.prng_key)


@dataclasses.dataclass(frozen=True, eq=False)
class _Program:
    jaxpr: Any
    impls: tuple[Any, ...]
    longest: int

    def step(self, constants: list[Array], state: list[Array]) -> list[Array]:
        pairs = zip(constants, self.impls, strict=True)
        typed = [x if impl is None else jax.random.wrap_key_data(x, impl=impl) for x, impl in pairs]
        return jax.core.eval_jaxpr(self.jaxpr, typed, *state)

    def __call__(self, inputs: Any, batch: tuple[int, ...], platform: str) -> list[Array]:
        constants, state, count = inputs
        runs, count = math.prod(batch), count.max()
        state = [
            jnp.broadcast_to(x, batch + x.shape[len(batch) :]).reshape(runs, *x.shape[len(batch) :])
            for x in state
        ]

        def step(constants: list[Array], state: list[Array]) -> list[Array]:
            return spread(each(self.step)(constants, state), len(state[0]))

        def advance(constants: list[Array], state: list[Array]) -> list[Array]:
            return repeat(step, count, constants, state, platform)

        own = total_bytes(state) // runs
        if platform != "cpu" or own > _LARGE_STATE_BYTES:
            size = runs
        elif can_fuse(self.jaxpr):
            size = _FUSED_RUNS
        else:
            size = max(_FUSED_RUNS, _CPU_BYTES // own)
        state = Chunker(batch, 0).update(advance, constants, state, None, 1, size)
        return [x.reshape(batch + x.shape[1:]) for x in state]


@functools.partial(jax.custom_jvp, nondiff_argnums=[0])
def _walk(program: _Program, constants: list[Array], state: list[Array], count: Array) -> Any:
    return call_on_whole_batch(program, (constants, state, count), like=state)


@functools.partial(_walk.defjvp, symbolic_zeros=True)
def _(program: _Program, primals: Any, tangents: Any) -> tuple[Any, Any]:
    def plain(inputs: Any) -> list[Array]:
        constants, state, count = inputs

        def step(state: list[Array], time: Array) -> tuple[list[Array], None]:
            return lax.cond(time < count, program.step, lambda _, x: x, constants, state), None

        return lax.scan(step, state, jnp.arange(program.longest, dtype=jnp.int32))[0]

    return value_and_partial_jvp(plain, primals, tangents)
