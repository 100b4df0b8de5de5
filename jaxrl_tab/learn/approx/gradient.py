"""Rules that descend a true gradient, and so are stable off-policy.

Each rule serves `TD` and `QLearning`. In the equations φ is ∇V(s), and φ′ is ∇V(s′).
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_tab.learn.approx.base import Change, Errors, GradientAgent, Learning
from jaxrl_tab.learn.approx.pace import Relative, in_units, stepped
from jaxrl_tab.learn.approx.semi_gradient import TD, QLearning
from jaxrl_tab.learn.protocol import Task
from jaxrl_tab.learn.rates import Clock, Polynomial, rate


class _Residual(GradientAgent):
    def change(self, state: Learning, errors: Errors) -> Change:
        error, gradient = jax.value_and_grad(errors.error)(state.weights)
        direction = optax.tree.scale(jax.lax.optimization_barrier(-errors.ratio * error), gradient)
        return Change(direction, None, state.pace and state.pace.use(gradient, errors.ratio))


class ResidualGradient(_Residual, TD):
    """w ← w + α·ρ·δ·(φ - γφ′), which descends δ²/2 (Baird, 1995). `TD` describes the fields.

    It converges to the least mean square TD error. That is the Bellman error plus the variance of
    the target, so where transitions are random its values are too smooth, even in a table.
    """


class ResidualQLearning(_Residual, QLearning):
    """The rule of `ResidualGradient`, with its bias, for the δ and the fields of `QLearning`."""


class _Patient(Polynomial):
    """Its scale is in squares of the horizon, as the error of these rules fades by (1-γ)²."""

    def age(self, clock: Clock) -> Array:
        return super().age(clock._replace(visits=clock.visits / clock.horizon**2))


class TwoTimescale(GradientAgent):
    """The base of the agents with auxiliary weights u, which estimate the expected TD update.

    For a linear function they converge to the fixed point of TD, on- or off-policy. They need
    about 1/(1-γ) times as many steps as TD does where it is stable.

    Attributes:
        auxiliary_step_size: β, in the forms of `step_size`. By default relative and falling.
    """

    _: dataclasses.KW_ONLY
    auxiliary_step_size: Any = rate(Relative(_Patient(0.25, 1.0, 0.55)))

    DEFAULT_STEP = Relative(_Patient(0.5, 1.0, 0.6))

    def step_sizes(self) -> list[Any]:
        return [*super().step_sizes(), self.auxiliary_step_size]

    def init(self, key: Array, task: Task) -> Learning:
        state = super().init(key, task)
        return dataclasses.replace(state, auxiliary=jax.tree.map(jnp.zeros_like, state.weights))

    def objective(self, error: Array, expected: Array) -> Array:
        """What w descends and u ascends, given δ and φ·u."""
        return (error - expected / 2) * expected

    def change(self, state: Learning, errors: Errors) -> Change:
        def saddle(weights: Any, auxiliary: Any) -> Array:
            expected = jax.jvp(errors.estimate, [weights], [auxiliary])[1]
            scalars = jax.lax.optimization_barrier((errors.error(weights), expected))
            return errors.ratio * self.objective(*scalars)

        descent, ascent = jax.grad(saddle, (0, 1))(state.weights, state.auxiliary)
        use = super().change(state, errors).use
        return Change(optax.tree.scale(-1, descent), ascent, use)

    def auxiliary_direction(self, state: Learning, scaled: Any) -> Any:
        """From the ascent, in the units of the step size."""
        return scaled

    def changed(self, state: Learning, change: Change) -> Learning:
        pace, size = state.pace and state.pace.stretched(change.use), self.auxiliary_step_size
        direction = self.auxiliary_direction(state, in_units(size, pace, change.auxiliary))
        auxiliary = stepped(state.auxiliary, direction, size, pace, state.outlook)
        return dataclasses.replace(super().changed(state, change), auxiliary=auxiliary)


class GTD(TwoTimescale, TD):
    """w ← w + α·ρ·(φ - γφ′)·(φ·u), and u ← u + β·(ρ·δ·φ - u) (Sutton et al., 2008).

    It descends |E[δφ]|², and is the slowest of the three. `TD` and `TwoTimescale` have the fields.
    """

    _: dataclasses.KW_ONLY
    auxiliary_step_size: Any = rate(Relative(_Patient(0.05, 100.0, 0.55)))

    DEFAULT_STEP = Relative(_Patient(0.5, 100.0, 0.6))

    def objective(self, error: Array, expected: Array) -> Array:
        return error * expected

    def auxiliary_direction(self, state: Learning, scaled: Any) -> Any:
        return optax.tree.sub(scaled, state.auxiliary)


class GTD2(TwoTimescale, TD):
    """w ← w + α·ρ·(φ - γφ′)·(φ·u), and u ← u + β·ρ·(δ - φ·u)·φ (Sutton et al., 2009).

    It descends the projected Bellman error. For a network it has the further term of Maei et al.
    (2009), as `TDC` does. `TD` and `TwoTimescale` describe the fields.
    """


class _Corrected(TwoTimescale):
    def change(self, state: Learning, errors: Errors) -> Change:
        change = super().change(state, errors)  # The two directions of GTD2 add up to that of TDC.
        return change._replace(weights=optax.tree.add(change.weights, change.auxiliary))


class TDC(_Corrected, TD):
    """w ← w + α·ρ·[δ·φ - γφ′·(φ·u)], with u as in `GTD2` (Sutton et al., 2009).

    This is TD with a correction. `TD` and `TwoTimescale` describe the fields.
    """


class GreedyGQ(_Corrected, QLearning):
    """The rule of `TDC`, for the δ and the fields of `QLearning` (Maei et al., 2010).

    Under a fixed `policy` it converges to a stationary point of the projected Bellman error.
    """
