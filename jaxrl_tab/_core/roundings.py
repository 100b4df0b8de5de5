"""Count the roundings in a linear function that we did not write, from its traced program."""

import math
import re
from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.extend.core import jaxprs_in_params

_EXACT = re.compile(
    r"broadcast_in_dim|concatenate|convert_element_type|copy|dynamic_(update_)?slice|gather|neg|pad"
    r"|reshape|rev|scatter|select_n|slice|split|squeeze|(un)?stack|tile|transpose"
)
_CALLS = frozenset(("jit", "closed_call", "cond", "scan"))
_ONE_ROUNDING = frozenset(("add", "add_any", "sub", "mul", "div"))


def count_roundings(linear: Callable[[Array], Array], point: Array) -> int:
    """At least the roundings that any one term of any entry of the result passes through."""
    return _count(jax.make_jaxpr(jax.linearize(linear, point)[1])(point).jaxpr)


def _count(program: Any) -> int:
    return sum(map(_in_equation, program.eqns))


def _in_equation(equation: Any) -> int:
    name, shapes = equation.primitive.name, [x.aval.shape for x in equation.invars]
    if _EXACT.fullmatch(name):
        return 0
    if name in _ONE_ROUNDING:
        return 2  # A GPU's division may be 2 ulp off.
    if name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        return 1 + math.prod(shapes[0][axis] for axis in contracted)
    if name == "reduce_sum":
        return math.prod(shapes[0][axis] for axis in equation.params["axes"])
    if name == "conv_general_dilated":
        return 1 + min(map(math.prod, shapes))
    if name in _CALLS:
        inner = sum(map(_count, jaxprs_in_params(equation.params)))
        return inner * equation.params.get("length", 1)
    return max(map(math.prod, shapes), default=0)
