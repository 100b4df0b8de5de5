"""The Markov decision process."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl_tab._core.arrays import as_array
from jaxrl_tab._core.precision import working_dtype
from jaxrl_tab._core.pytree import STATIC, axes, declared_axes, pytree
from jaxrl_tab._core.shapes import Shape, check_shapes
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.models.names import Names, describe

_MASKS = ("legal", "terminal")
_HINTS = {
    "transitions": "for other layouts see MDP.from_action_first and MDP.from_successors",
    "rewards": "for other layouts see MDP.from_state_rewards and MDP.from_transition_rewards",
    "policy": "integers are read as actions, and floats as probabilities",
}


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class MDP:
    """A finite Markov decision process, or a batch of them.

    `...` is any number of batch axes. They broadcast between fields as in NumPy, and an array
    without them is shared by the batch. The constructor checks shapes; the solvers check values.

    Attributes:
        transitions: `[..., S, A, S]` probabilities of the next state. Rows must sum to 1 within
            1e-4, and are normalised. Those of illegal actions and terminal states are ignored.
        rewards: `[..., S, A]`. A reward of -inf makes the action illegal.
        discount: `[...]`, at least 0 and below 1.
        legal: `[..., S, A]` bool; by default every action.
        terminal: `[..., S]` bool. Entering such a state ends the episode.
        initial: `[..., S]` distribution of the first state; by default uniform.
        transition_rewards: `[..., S, A, S]`, added to `rewards` for the transition that happens.
        terminal_values: `[..., S]` the worth of each terminal state; by default 0.
        names: Labels for the states and actions.

    Example:
        >>> stay_or_swap = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
        >>> mdp = tab.MDP(stay_or_swap, rewards=[[0, 0], [1, 0]], discount=[0.5, 0.9])
        >>> mdp.batch_shape, mdp.num_states, mdp.num_actions
        ((2,), 2, 2)
    """

    transitions: Array = dataclasses.field(metadata=axes("SAS"))
    rewards: Array = dataclasses.field(metadata=axes("SA"))
    discount: Array = dataclasses.field(metadata=axes(""))
    legal: Array | None = dataclasses.field(metadata=axes("SA"))
    terminal: Array | None = dataclasses.field(metadata=axes("S"))
    initial: Array | None = dataclasses.field(metadata=axes("S"))
    transition_rewards: Array | None = dataclasses.field(metadata=axes("SAS"))
    terminal_values: Array | None = dataclasses.field(metadata=axes("S"))
    names: Names | None = dataclasses.field(metadata=STATIC)

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        discount: Any,
        *,
        legal: Any = None,
        terminal: Any = None,
        initial: Any = None,
        transition_rewards: Any = None,
        terminal_values: Any = None,
        names: Names | None = None,
    ) -> None:
        given = locals()
        for field in declared_axes(self):
            vars(self)[field] = as_array(field, given[field], floating=field not in _MASKS)
        vars(self)["names"] = names
        # Without arrays this is a tree of the same shape, such as `in_axes=MDP(None, 0, None)`.
        if hasattr(self.transitions, "dtype") or hasattr(self.rewards, "dtype"):
            self.check()

    def check(self, **others: tuple[Any, str]) -> Shape:
        """The batch shape, after checking types and shapes; `others` are `(array, axes)`."""
        arrays = {
            field: (vars(self)[field], letters) for field, letters in declared_axes(self).items()
        }
        shapes = {}
        for field, (array, letters) in (arrays | others).items():
            if array is not None or field in ("transitions", "rewards", "discount"):
                _check_type(field, array)
                shapes[field] = (getattr(array, "shape", ()), letters)
        batch = check_shapes(shapes, _HINTS)
        if self.names is not None:
            if not isinstance(self.names, Names):
                raise InvalidModelError("names must be a Names(states=..., actions=...)")
            for kind, size in (("states", self.num_states), ("actions", self.num_actions)):
                labels = getattr(self.names, kind)
                if labels is not None and len(labels) != size:
                    raise InvalidModelError(f"there are {len(labels)} names for {size} {kind}")
        return batch

    @property
    def num_states(self) -> int:
        return self.rewards.shape[-2]

    @property
    def num_actions(self) -> int:
        return self.rewards.shape[-1]

    @property
    def batch_shape(self) -> Shape:
        return self.check()

    @classmethod
    def from_state_rewards(
        cls, transitions: ArrayLike, rewards: ArrayLike, discount: ArrayLike, **options: Any
    ) -> Self:
        """From rewards R(s) of shape `[..., S]`. A terminal state is worth its own reward."""
        table, rewards = _tables(transitions, rewards)
        check_shapes(
            {"transitions": (jnp.shape(table), "SAS"), "rewards": (jnp.shape(rewards), "S")}
        )
        if options.get("terminal") is not None:
            options.setdefault("terminal_values", rewards)
        return cls(table, rewards[..., None].repeat(table.shape[-2], -1), discount, **options)

    @classmethod
    def from_transition_rewards(
        cls, transitions: ArrayLike, rewards: ArrayLike, discount: ArrayLike, **options: Any
    ) -> Self:
        """From rewards R(s, a, s′) of shape `[..., S, A, S]`."""
        table, paid = _tables(transitions, rewards)
        check_shapes(
            {"transitions": (jnp.shape(table), "SAS"), "rewards": (jnp.shape(paid), "SAS")}
        )
        nothing = jnp.zeros(table.shape[-3:-1], working_dtype(table, paid))
        return cls(table, nothing, discount, transition_rewards=paid, **options)

    @classmethod
    def from_successors(
        cls, successors: ArrayLike, rewards: ArrayLike, discount: ArrayLike, **options: Any
    ) -> Self:
        """From the `[..., S, A]` index of the state to which each action surely leads."""
        index, paid = (
            as_array("successors", successors),
            as_array("rewards", rewards, floating=True),
        )
        check_shapes({"successors": (jnp.shape(index), "SA"), "rewards": (jnp.shape(paid), "SA")})
        if not jnp.issubdtype(index.dtype, jnp.integer):
            raise InvalidModelError(f"successors must be integers, not {index.dtype}")
        table = jax.nn.one_hot(index, index.shape[-2], dtype=working_dtype(paid))
        mdp = cls(table, paid, discount, **options)
        _check_successors(mdp, index)
        return mdp

    @classmethod
    def from_action_first(
        cls, transitions: ArrayLike, rewards: ArrayLike, discount: ArrayLike, **options: Any
    ) -> Self:
        """From `[..., A, S, S]` transitions and `[..., A, S]` rewards.

        `legal` and `transition_rewards` also have their action axis first.
        """
        layouts = {
            "transitions": "ASS",
            "rewards": "AS",
            "legal": "AS",
            "transition_rewards": "ASS",
        }
        options |= {"transitions": transitions, "rewards": rewards}
        given = {
            field: as_array(field, options[field], floating=field not in _MASKS)
            for field in layouts
            if options.get(field) is not None
        }
        check_shapes({field: (jnp.shape(array), layouts[field]) for field, array in given.items()})
        for field, array in given.items():
            options[field] = array.swapaxes(-len(layouts[field]), 1 - len(layouts[field]))
        return cls(discount=discount, **options)


def _tables(transitions: Any, rewards: Any) -> tuple[Array, Array]:
    return as_array("transitions", transitions, floating=True), as_array(
        "rewards", rewards, floating=True
    )


def _check_type(field: str, array: Any) -> None:
    if not (hasattr(array, "dtype") or isinstance(array, int | float)):
        raise InvalidModelError(f"{field} must be an array, not {type(array).__name__}")
    dtype = np.result_type(getattr(array, "dtype", array))
    if field in _MASKS and dtype.kind != "b":
        raise InvalidModelError(f"{field} must be a boolean mask, not {dtype}")
    if dtype.kind not in "biuf" and not jnp.issubdtype(dtype, jnp.floating):
        raise InvalidModelError(f"{field} must hold real numbers, not {dtype}")


def _check_successors(mdp: MDP, successors: Array) -> None:
    """Under `jit` this cannot raise, but the empty row makes the model `INVALID`."""
    masks = (True if mdp.legal is None else mdp.legal, mdp.rewards != -jnp.inf)
    running = True if mdp.terminal is None else ~mdp.terminal[..., None]
    outside = (successors < 0) | (successors >= mdp.num_states)
    wrong = jnp.stack(jnp.broadcast_arrays(outside, running, *masks)).all(0)
    if not isinstance(wrong, jax.core.Tracer) and wrong.any():
        *problem, state, action = index = np.argwhere(wrong)[0].tolist()
        raise InvalidModelError(
            (f"problem {problem}: " if problem else "")
            + f"the successor of {describe(mdp.names, (state, action))} is "
            f"{np.broadcast_to(successors, wrong.shape)[tuple(index)]}, "
            f"but the states are 0 to {mdp.num_states - 1}"
        )
