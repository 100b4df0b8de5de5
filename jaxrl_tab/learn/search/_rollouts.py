"""The policies that finish a simulation beyond the tree.

Each is prepared once for a world, and gives `(option, state, dice) -> (option, action)`, where
`option` is the one that is running, or `IDLE`. An action that is not legal becomes -1.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.pytree import STATIC
from jaxrl_tab.learn import _actions
from jaxrl_tab.learn._dice import Dice, Stream
from jaxrl_tab.learn._settings import Settings, setting
from jaxrl_tab.learn._tables import row
from jaxrl_tab.learn._worlds.base import World
from jaxrl_tab.learn.protocol import Task
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.options import Options, option_faults
from jaxrl_tab.models.sampling import Actor, Flat, Lottery
from jaxrl_tab.models.validation import policy_faults

IDLE = -1
Policy = Callable[[Array, Any, Dice], tuple[Array, Array]]


class Uniform(Settings):
    """Any legal action."""

    def faults(self, task: Task) -> list[Fault]:
        return []

    def prepared(self, world: World) -> Policy:
        dtype, actions = world.task.dtype, world.task.actions

        def act(option: Array, state: Any, dice: Dice) -> tuple[Array, Array]:
            def drawn() -> Array:
                legal = world.observe(state)[1].astype(dtype)
                return _actions.draw(legal, dice.uniform(Stream.NOISE, 1, dtype))

            # A guess that is legal needs no pass over the mask, and is as likely as any other.
            def guessed() -> Array:
                guess = (dice.uniform(Stream.AGENT, 0, dtype) * actions).astype(jnp.int32)
                sound = row(world.observe(state)[1], guess)
                return lax.cond(
                    anywhere(~sound), lambda: jnp.where(sound, guess, drawn()), lambda: guess
                )

            return option, lax.platform_dependent(cpu=guessed, default=drawn)

        return act


class Function(Uniform):
    function: Callable[[Array, Any, Array], Any] = dataclasses.field(metadata=STATIC)

    def prepared(self, world: World) -> Policy:
        def act(option: Array, state: Any, dice: Dice) -> tuple[Array, Array]:
            legal = world.observe(state)[1]
            action = jnp.asarray(self.function(dice.key(Stream.AGENT), state, legal))
            if action.ndim or jnp.issubdtype(action.dtype, jnp.floating):
                kind = f"{action.dtype}{list(action.shape)}"
                raise TypeError(f"rollout must return one integer, not {kind}")
            action = action.astype(jnp.int32)
            return option, jnp.where(world.allows(legal, action), action, -1)

        return act


class Table(Uniform):
    policy: Any = setting(axes="S", floating=False)

    def axes_of(self, field: str, declared: tuple[str, ...]) -> tuple[str, ...]:
        mixed = field == "policy" and jnp.issubdtype(jnp.result_type(self.policy), jnp.floating)
        return (*declared, "A") if mixed else declared

    def faults(self, task: Task) -> list[Fault]:
        legal = _legal(task)
        return [x.about("the rollout") for x in policy_faults(self.policy, legal, ~legal.any(1))]

    def prepared(self, world: World) -> Policy:
        actor = Actor.of(self.policy)

        def act(option: Array, state: Any, dice: Dice) -> tuple[Array, Array]:
            uniform = dice.uniform(Stream.AGENT, 0, world.task.dtype)
            return option, actor.act(uniform, world.observe(state)[0])

        return act


class Chained(Table):
    """Options, each drawn from those that may begin. Where none may, one random action."""

    policy: Any = setting(axes=("option", "S"), floating=False)
    initiation: Any = setting(axes=("option", "S"), floating=False)
    stopping: Any = setting(axes=("option", "S"), low=0, high=1)

    def faults(self, task: Task) -> list[Fault]:
        found = option_faults(self.initiation, self.policy, self.stopping, _legal(task))
        return [x.about("the rollout") for x in found]

    def prepared(self, world: World) -> Policy:
        dtype, wander = world.task.dtype, Uniform().prepared(world)
        actor, stopping = Actor.of(self.policy), Flat.of(self.stopping)
        starts = Lottery.of(self.initiation.T.astype(dtype))
        possible = Flat.of(self.initiation.any(0))

        def act(option: Array, state: Any, dice: Dice) -> tuple[Array, Array]:
            seen = world.observe(state)[0]
            stops = dice.uniform(Stream.AGENT, 1, dtype) < stopping[jnp.maximum(option, 0), seen]
            fresh = starts.draw(dice.uniform(Stream.NOISE, 0, dtype), seen)
            fresh = jnp.where(possible[seen,], fresh, IDLE)
            option = jnp.where(stops | (option == IDLE), fresh, option)
            own = actor.act(dice.uniform(Stream.AGENT, 0, dtype), jnp.maximum(option, 0), seen)
            return option, jnp.where(option == IDLE, wander(option, state, dice)[1], own)

        return act


def as_rollout(given: Any) -> Uniform:
    if isinstance(given, Uniform):
        return given
    if isinstance(given, Options):
        return Chained(given.policy, given.initiation, given.stopping)
    if callable(given):
        return Function(given)
    if not (hasattr(given, "__array__") or isinstance(given, list | tuple)):
        kind = type(given).__name__
        raise TypeError(f"rollout must be a table, a function or Options, not {kind}")
    return Table(given)


def _legal(task: Task) -> Array:
    if task.observations is None:
        raise ValueError("a table or Options as the rollout needs numbered observations")
    return task.live()
