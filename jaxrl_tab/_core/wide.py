"""Numbers held as the sum of two floats, for about twice the digits on any device (Dekker, 1971).

Every product that matters is exact, so a compiler may fuse it with a sum and change nothing. The
functions here also take plain arrays, so that one algorithm can run in either precision.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.pytree import pytree


@pytree
@dataclasses.dataclass(frozen=True)
class Wide:
    high: Any
    low: Any

    @staticmethod
    def of(array: Array) -> "Wide":
        return Wide(array, jnp.zeros_like(array))

    def __getitem__(self, index: Any) -> "Wide":
        return Wide(self.high[index], self.low[index])

    def __sub__(self, other: "Wide") -> "Wide":
        leading = _exact_sum(self.high, -other.high)
        return _exact_sum(leading.high, leading.low + (self.low - other.low))

    def __mul__(self, other: "Wide") -> "Wide":
        (a, b), (c, d) = _halves(self.high), _halves(other.high)
        first = _exact_sum(a * c, a * d)
        second = _exact_sum(first.high, b * c)
        rest = b * d + (self.high * other.low + self.low * other.high)
        return _exact_sum(second.high, (first.low + second.low) + rest)


def rounded(number: Any) -> Array:
    return number.high if isinstance(number, Wide) else number


def where(flag: Array, first: Any, second: Any) -> Any:
    if not (isinstance(first, Wide) or isinstance(second, Wide)):
        return jnp.where(flag, first, second)
    lows = (getattr(x, "low", 0) for x in (first, second))
    return Wide(jnp.where(flag, rounded(first), rounded(second)), jnp.where(flag, *lows))


def reciprocal(number: Any) -> Any:
    guess = 1 / rounded(number)
    if not isinstance(number, Wide):
        return guess
    product = number * Wide.of(guess)
    return _exact_sum(guess, -guess * ((product.high - 1) + product.low))


def _exact_sum(a: Array, b: Array) -> Wide:
    total = a + b
    part = total - a
    return Wide(total, (a - (total - part)) + (b - part))


def _halves(array: Array) -> tuple[Array, Array]:
    info = jnp.finfo(array.dtype)
    bits, cut = lax.bitcast_convert_type(array, f"int{info.bits}"), info.nmant // 2 + 1
    leading = lax.bitcast_convert_type(bits >> cut << cut, array.dtype)
    return leading, array - leading
