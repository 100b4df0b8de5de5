"""Any differentiable function, in place of a linear one."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.pytree import STATIC
from jaxrl_tab.learn._settings import setting
from jaxrl_tab.learn.features.base import Function, as_features
from jaxrl_tab.learn.protocol import Task
from jaxrl_tab.models.faults import Fault


class Network(Function):
    """A function that is given by `init` and `apply`. Each new function object compiles anew.

    Attributes:
        init: `key -> weights`, any pytree of floating arrays.
        apply: `(weights, input) ->` a scalar for an agent that predicts, or `[A]` action values.
        inputs: Features that turn an observation into the input; by default it is the observation.
    """

    init: Callable[[Array], Any] = dataclasses.field(metadata=STATIC)
    apply: Callable[[Any, Any], Array] = dataclasses.field(metadata=STATIC)
    inputs: Any = setting(None, convert=as_features)

    def first_weights(self, key: Array, task: Task, per_action: bool) -> Any:
        return self.init(key)

    def output(self, weights: Any, observation: Any) -> Array:
        dtype = jax.tree.leaves(weights)[0].dtype
        seen = observation if self.inputs is None else self.inputs.stored(observation, dtype)
        with jax.default_matmul_precision("highest"):
            return jnp.asarray(self.apply(weights, seen), dtype)

    def faults(self, task: Task) -> list[Fault]:
        return [] if self.inputs is None else self.inputs.faults(task)
