"""Loops that are fast under `vmap`, and have the derivative of their plain form."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import Chunker, anywhere, each, spread
from jaxrl_tab._core.implicit import own_value, partial_jvp
from jaxrl_tab._core.whole_batch import call_on_whole_batch
from jaxrl_tab.learn._walk import _Packing

T = TypeVar("T")

_LANES, _FEWEST_LANES, _LANE_BYTES = 64, 16, 2**19
"""A CPU is twice as fast with searches in vector lanes, if there are enough and they are small."""
_ACCELERATOR_BYTES = 2**31


def while_any(going: Callable[[T], Array], body: Callable[[Array, T], T], carry: T, most: int) -> T:
    """Apply `body(i, carry)` while any search of a batch is `going`, which is `most` times at most.

    In a search that has stopped, the body must change nothing that is read later. A plain
    `while_loop` would see to that by copying every tree. `going` closes over no array.
    """
    step, constants = _lift(body, jnp.int32(0), carry)

    def fast(arguments: Any) -> Any:
        constants, carry = arguments
        return lax.while_loop(
            lambda x: anywhere(going(x[1])),
            lambda x: (x[0] + 1, step(constants, *x)),
            (jnp.int32(0), carry),
        )[1]

    def plain(arguments: Any) -> Any:
        constants, carry = arguments
        counts = jnp.arange(most, dtype=jnp.int32)
        return lax.scan(lambda x, i: (step(constants, i, x), None), carry, counts)[0]

    return _either(fast, plain, (constants, carry))


def in_groups(function: Callable[[], T], scratch: int) -> T:
    """`function()`, which uses `scratch` bytes. Under `vmap`, only one group's exist at a time."""
    whole, constants = _lift(function)

    def plan(constants: list[Array], batch: tuple[int, ...], platform: str) -> Any:
        count = math.prod(batch)
        size = _group_size(count, scratch, platform)
        blank = jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), whole.results)
        results = Chunker(batch, 0).advance(
            lambda x, _: spread(each(whole)(x), size), constants, blank, size
        )
        return jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), results)

    return _either(lambda x: call_on_whole_batch(plan, x, whole.results), whole, constants)


def _group_size(count: int, scratch: int, platform: str) -> int:
    if platform != "cpu":
        return math.ceil(count / math.ceil(count / max(1, _ACCELERATOR_BYTES // scratch)))
    if count < _FEWEST_LANES or scratch > _LANE_BYTES:
        return 1
    # `put` writes four lanes at a time, and for a remainder XLA would copy every tree.
    groups = max(math.ceil(count / _LANES), 2 if count % 4 else 1)
    return 4 * math.ceil(count / (4 * groups))


@dataclasses.dataclass(frozen=True, eq=False)
class _Lifted:
    """A traced function, whose first argument is all that it closed over."""

    jaxpr: Any
    closure: _Packing
    results: Any

    def __call__(self, constants: list[Array], *arguments: Any) -> Any:
        given = self.closure.unpack(constants)
        leaves = jax.core.eval_jaxpr(self.jaxpr, given, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(self.results), leaves)


def _lift(function: Callable[..., Any], *arguments: Any) -> tuple[_Lifted, list[Array]]:
    traced, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
    closure = _Packing.of(traced.consts)
    return _Lifted(traced.jaxpr, closure, results), closure.pack(traced.consts)


@functools.partial(jax.custom_jvp, nondiff_argnums=[0, 1])
def _either(fast: Callable[[Any], Any], plain: Callable[[Any], Any], arguments: Any) -> Any:
    return fast(arguments)


@functools.partial(_either.defjvp, symbolic_zeros=True)
def _(fast: Any, plain: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
    return own_value(_either, primals, fast, plain), partial_jvp(plain, *primals, *tangents)
