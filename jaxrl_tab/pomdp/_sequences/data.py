"""What the recursions take and give, and the rules for a user's sequences."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.status import Status
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.pomdp import POMDP
from jaxrl_tab.models.tasks import Given
from jaxrl_tab.pomdp._tables import Tables

REMEDIES = {Status.IMPOSSIBLE_OBSERVATION: "has an observation to which the model gives no chance"}


class Model(NamedTuple):
    """The tables, with the axes that a step looks up first.

    In lanes, either may have a first axis of N, with a table for each sequence.
    """

    transitions: Array
    """`[A, S, S]`."""
    observations: Array
    """`[A, Z, S]`."""

    @classmethod
    def of(cls, tables: Tables) -> "Model":
        return cls(tables.transitions.swapaxes(0, 1), tables.observations.swapaxes(1, 2))

    @property
    def sizes(self) -> tuple[int, ...]:
        """A, Z and S."""
        return self.observations.shape[-3:]

    def own(self) -> "Model":
        """The tables that are not shared, and None for the others."""
        return Model(*(x if x.ndim > 3 else None for x in self))  # type: ignore[arg-type]

    def with_own(self, own: "Model") -> "Model":
        return Model(*(x if y is None else y for x, y in zip(self, own, strict=True)))


class Sequences(NamedTuple):
    """One sequence, or N along a first axis."""

    start: Array
    """`[S]`. The first belief is start·2^−underflow."""
    underflow: Array
    actions: Array
    """`[T]`."""
    observations: Array
    lengths: Array

    @classmethod
    def of(cls, start: Array, given: Mapping[str, Array]) -> "Sequences":
        """From `given_sequences`. One step is a sequence too."""
        actions, observations = jnp.atleast_1d(given["the actions"], given["the observations"])
        whole = jnp.full(actions.shape[:-1], actions.shape[-1], jnp.int32)
        underflow = jnp.zeros_like(start, jnp.int32)
        return cls(start, underflow, actions, observations, given.get("the lengths", whole))

    def steps(self, model: Model) -> tuple[Array, Array, Array]:
        """The actions and observations, in range even in the padding, and which are live."""
        num_actions, num_observations, _ = model.sizes
        return (
            self.actions.clip(0, num_actions - 1),
            self.observations.clip(0, num_observations - 1),
            live_steps(self.actions.shape[-1], self.lengths),
        )


class Found(NamedTuple):
    """The answer for each sequence."""

    log_likelihood: Array
    beliefs: Any = None
    underflow: Any = None


class Counts(NamedTuple):
    """How often each entry of a `Model`, and each first state, is expected to have been used."""

    transitions: Array
    observations: Array
    initial: Array


class Mode(NamedTuple):
    """How the work is compiled."""

    platform: str
    differentiable: bool = False
    mapped: bool = False
    """Whether it may run under `vmap`."""


def given_sequences(
    actions: Any, observations: Any, lengths: Any, axes: tuple[str, ...] = ("step",)
) -> dict[str, Given]:
    """The arguments of `run`, under names that no field of a POMDP has."""
    if actions is None or observations is None:
        raise TypeError("actions and observations must be arrays of integers, not None")
    return {
        "the actions": Given(actions, axes, False, "indices"),
        "the observations": Given(observations, axes, False, "indices"),
        "the lengths": Given(lengths, axes[:-1], False, "indices"),
    }


def live_steps(steps: int, lengths: Array) -> Array:
    """`[..., T]` whether each step is part of its sequence."""
    return (
        jnp.arange(steps, dtype=jnp.int32).reshape((1,) * lengths.ndim + (-1,)) < lengths[..., None]
    )


def index_faults(pomdp: POMDP, given: Mapping[str, Array]) -> list[Fault]:
    """The rules for one step, one sequence or N of them."""
    actions, observations = given["the actions"], given["the observations"]
    axes, faults, live = ("sequence", "step")[2 - actions.ndim :], [], jnp.bool_(True)
    if (lengths := given.get("the lengths")) is not None:
        steps, where = actions.shape[-1], " of {place}" * lengths.ndim
        message = f"the length{where} is {{value}}, but must be from 0 to {steps}"
        faults.append(Fault((lengths < 0) | (lengths > steps), message, lengths, axes))
        live = live_steps(steps, lengths)
    for noun, indices, count in (
        ("action", actions, pomdp.num_actions),
        ("observation", observations, pomdp.num_observations),
    ):
        where = " at {place}" * bool(axes)
        message = f"the {noun}{where} is {{value}}, but the {noun}s are 0 to {count - 1}"
        faults.append(Fault(live & ((indices < 0) | (indices >= count)), message, indices, axes))
    return faults


def status_of(log_likelihood: Array) -> Array:
    impossible = log_likelihood == -jnp.inf
    codes = Status.IMPOSSIBLE_OBSERVATION.value, Status.CONVERGED.value
    return jnp.where(impossible, *codes).astype(jnp.int8)
