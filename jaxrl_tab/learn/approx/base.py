"""What the agents that follow a gradient have in common."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_tab._core.pytree import STATIC, pytree
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.learn import _actions
from jaxrl_tab.learn._dice import uniform
from jaxrl_tab.learn._settings import Settings, setting
from jaxrl_tab.learn.approx._policies import policy_field
from jaxrl_tab.learn.approx.pace import Pace, Relative, in_units, stepped
from jaxrl_tab.learn.exploration import Outlook
from jaxrl_tab.learn.features.base import Features, Function, as_features
from jaxrl_tab.learn.protocol import Agent, Task, Transition
from jaxrl_tab.learn.rates import Polynomial, rate
from jaxrl_tab.models.faults import Fault


@pytree
@dataclasses.dataclass(frozen=True)
class Learning:
    """The state of such an agent."""

    weights: Any
    auxiliary: Any
    """The second weights of a gradient-TD method."""
    optimizer: Any
    pace: Pace | None
    outlook: Outlook
    tries: Any
    """For exploration: `[S, A]` counts, or `[1, A]` if observations are not numbered."""
    observations: int | None = dataclasses.field(metadata=STATIC)
    actions: int = dataclasses.field(metadata=STATIC)


class Errors(NamedTuple):
    """What a rule sees of one step. Its functions take the weights."""

    estimate: Callable[[Any], Array]
    """V(s), or Q(s, a)."""
    error: Callable[[Any], Array]
    """δ, the target less the estimate."""
    ratio: Array
    """ρ, the importance ratio."""


class Change(NamedTuple):
    """What a step asks for, before any step size."""

    weights: Any
    auxiliary: Any
    use: Any
    """A `Use`, if the state has a `Pace`."""


class _Tree(Settings):
    weights: Any = setting(axes=None)


class GradientAgent(Agent):
    """The base of the agents that move the weights of a function.

    Attributes:
        function: Features, for a linear function, or a `Network`.
        step_size: A constant, an optax schedule, a rate that falls with the use of each weight, or
            any of those made `Relative`. It multiplies the optimiser's updates. By default it is
            relative and falls, or is 1 for an optimiser that has its own.
        optimizer: An optax optimiser, or a function that makes one from a learning rate of 1, such
            as `optax.adam`. By default plain gradient steps.
        initial_weights: `[..., F]`, or `[..., A, F]` for action values over features of states; by
            default 0. For a network, a pytree to use in place of `init`.
        policy: How to act: `[..., S]` actions, `[..., S, A]` probabilities, or a function from an
            observation to `[A]` probabilities.
    """

    function: Function
    _: dataclasses.KW_ONLY
    step_size: Any = rate(None)
    optimizer: Any = dataclasses.field(default=None, metadata=STATIC)
    initial_weights: Any = setting(None, axes=("feature",))
    policy: Any = policy_field()

    PER_ACTION: ClassVar[bool]
    DEFAULT_STEP: ClassVar[Relative] = Relative(Polynomial(power=0.7))

    def __post_init__(self) -> None:
        if not isinstance(self.function, Function):
            as_features(self.function)
        wrapped = isinstance(self.initial_weights, _Tree | None)
        if not isinstance(self.function, Features) and not wrapped:
            vars(self)["initial_weights"] = _Tree(self.initial_weights)
        super().__post_init__()
        if callable(self.optimizer) and self.step_size is None:
            raise TypeError("give a step_size for this optimizer, or make it, as optax.adam(1e-3)")

    def axes_of(self, field: str, declared: tuple[str, ...]) -> tuple[str, ...]:
        shared = getattr(self.function, "OF_ACTIONS", False) or not self.PER_ACTION
        return ("A", *declared) if field == "initial_weights" and not shared else declared

    @abc.abstractmethod
    def errors(self, state: Learning, step: Transition) -> Errors: ...

    @abc.abstractmethod
    def chances(self, state: Learning, observation: Any, legal: Array) -> Array:
        """`[A]` weights in proportion to the chances with which the agent acts."""

    def change(self, state: Learning, errors: Errors) -> Change:
        """The rule. This one is the semi-gradient, ρ·δ·∇V."""
        gradient = jax.grad(errors.estimate)(state.weights)
        error = jax.lax.optimization_barrier(errors.ratio * errors.error(state.weights))
        direction = optax.tree.scale(error, gradient)
        return Change(direction, None, state.pace and state.pace.use(gradient, errors.ratio))

    def step_sizes(self) -> list[Any]:
        """That of the weights, and that of any auxiliary ones."""
        if self.step_size is not None:
            return [self.step_size]
        return [self.DEFAULT_STEP if self.optimizer is None else 1.0]

    def faults(self, task: Task) -> list[Fault]:
        return self.function.faults(task)

    def init(self, key: Array, task: Task) -> Learning:
        self.function.faults(task)  # For its errors, in a user's own loop.
        weights = self.function.first_weights(key, task, self.PER_ACTION)
        if (given := self.initial_weights) is not None:
            weights = _in_place_of(weights, getattr(given, "weights", given))
        weights = jax.tree.map(lambda x: jnp.asarray(x, task.dtype), weights)
        pace = Pace.of(weights, self.function.magnitudes(), self.step_sizes())
        memory = as_optimizer(self.optimizer).init(weights)
        outlook = Outlook.of(task)
        return Learning(weights, None, memory, pace, outlook, None, task.observations, task.actions)

    def predict(self, state: Learning, observation: Any) -> Array:
        """The value of one observation, or its `[A]` action values."""
        return self.output(state, state.weights, observation)

    def output(self, state: Learning, weights: Any, observation: Any) -> Array:
        found = self.function.output(weights, observation)
        if found.shape != (wanted := (state.actions,) * self.PER_ACTION):
            raise InvalidModelError(
                f"apply must return the shape {list(wanted)}, not {list(found.shape)}"
            )
        return found

    def table(self, state: Learning) -> Array | None:
        """`predict` for every observation, if they are numbered."""
        if state.observations is None:
            return None
        states = jnp.arange(state.observations, dtype=jnp.int32)
        return jax.vmap(self.predict, (None, 0))(state, states)

    def act(self, state: Learning, key: Array, observation: Any, legal: Any = None) -> Array:
        legal = _actions.all_if_none(legal, state.actions)
        chances = jax.lax.stop_gradient(self.chances(state, observation, legal))
        return _actions.draw(chances, uniform(key, chances.dtype))

    def update(self, state: Learning, step: Transition) -> Learning:
        return self.changed(state, self.change(state, self.errors(state, step)))

    def changed(self, state: Learning, change: Change) -> Learning:
        """The state after a change: that of one step, or the mean over many."""
        pace, size = state.pace and state.pace.stretched(change.use), self.step_sizes()[0]
        gradient = optax.tree.scale(-1, change.weights)
        updates, memory = as_optimizer(self.optimizer).update(
            in_units(size, pace, gradient), state.optimizer, state.weights
        )
        return dataclasses.replace(
            state,
            weights=stepped(state.weights, updates, size, pace, state.outlook),
            optimizer=memory,
            pace=pace and pace.counted(change.use),
            outlook=state.outlook.older(),
        )


def as_optimizer(given: Any) -> optax.GradientTransformation:
    made = optax.sgd(1.0) if given is None else given(1.0) if callable(given) else given
    if not isinstance(made, optax.GradientTransformation):
        raise TypeError(f"optimizer must come from optax, not be a {type(made).__name__}")
    return made


def _in_place_of(weights: Any, given: Any) -> Any:
    wanted, found = (jax.tree.map(lambda x: str(list(jnp.shape(x))), x) for x in (weights, given))
    if wanted != found:
        raise InvalidModelError(f"initial_weights must have the shape {wanted}, not {found}")
    return given
