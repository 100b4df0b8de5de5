"""Hand blocks of steps to the Triton kernel, for the agents and models that it serves."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab import _kernels
from jaxrl_tab._core.chunks import Chunker
from jaxrl_tab.learn._run import Rules, Sums, Walker
from jaxrl_tab.learn._worlds.base import World
from jaxrl_tab.learn._worlds.markov import MarkovWorld
from jaxrl_tab.learn.control import ExpectedSarsa, Pending, QLearning, Sarsa
from jaxrl_tab.learn.exploration import EpsilonGreedy
from jaxrl_tab.learn.rates import Harmonic, InverseSqrt, Polynomial, Rate
from jaxrl_tab.models.sampling import Flat, Lottery

_RULES = (QLearning, Sarsa, ExpectedSarsa)
_RATES = (None, Harmonic, InverseSqrt, Polynomial)
_MOST_ACTIONS = 8
_CACHE_BYTES = 2**25
_FEWEST_PROGRAMS = 512
"""About four warps for each multiprocessor of an H100."""


class Inputs(NamedTuple):
    indices: list[Array]
    numbers: list[Array]
    tables: list[Array | None]


class Shortcut(NamedTuple):
    """The kernel's constants."""

    constants: tuple[tuple[str, int], ...]

    def reaches(self, inputs: Inputs) -> bool:
        """Whether 32 bits address the model's tables."""
        return all(x.size < 2**31 for x in jax.tree.leaves(inputs))

    def __call__(
        self, inputs: Inputs, walker: Walker, count: Array, batch: tuple[int, ...]
    ) -> Walker:
        """The inputs start with the batch axes, and the walker with one axis for the runs."""
        from jaxrl_tab._kernels import launch, learning

        run, sums = walker
        table, chunker, runs = run.agent, Chunker(batch, 0), math.prod(batch)
        actions, padded = table.q_values.shape[2], -(-runs // learning.LANES) * learning.LANES

        def whole(array: Array) -> Array:
            """The spare lanes repeat the last run."""
            return jnp.pad(array, [(0, padded - runs)] + [(0, 0)] * (array.ndim - 1), "edge")

        def rows(*fields: Array) -> Array:
            flat = (x if x.shape == (runs,) else jnp.broadcast_to(x, batch).ravel() for x in fields)
            return jnp.stack([whole(x) for x in flat])

        none, zero = jnp.zeros_like(run.steps), jnp.zeros_like(run.largest_reward)
        last = table.memory or Pending(none, none, none, zero, zero)
        waiting, pair = last.waiting.astype(jnp.int32), last.observation * actions + last.action
        state = [
            whole(table.q_values),
            whole(table.tries),
            rows(run.steps, run.place, run.episode_steps, sums.episodes, waiting, pair),
            rows(run.episode_reward, run.largest_reward, *sums[:3], last.partial, last.weight),
        ]
        starts = [none if x is None else chunker.positions(x) * x.shape[-1] for x in inputs.tables]
        tables = [zero if x is None else x for x in inputs.tables]
        # So few runs go at once that their tables stay in the cache, if that can fill the device.
        fitting = _CACHE_BYTES // (
            learning.LANES * (table.q_values[0].nbytes + table.tries[0].nbytes)
        )
        groups = padded // learning.LANES
        q_values, tries, counters, amounts = launch.launch(
            learning.kernel,
            [*state, count[None], rows(*inputs.indices, *starts), rows(*inputs.numbers), *tables],
            [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in state],
            programs=min(groups, fitting) if fitting >= _FEWEST_PROGRAMS else groups,
            input_output_aliases={i: i for i in range(len(state))},
            num_warps=1,
            RUNS=padded,
            LANES=learning.LANES,
            **dict(self.constants),
        )
        steps, place, age, episodes, waiting, pair = counters[:, :runs]
        earned, peak, reward, returns, regret, partial, weight = amounts[:, :runs]
        table = table._replace(
            q_values=q_values[:runs],
            tries=tries[:runs],
            outlook=table.outlook._replace(steps=table.outlook.steps + count),
            memory=table.memory
            and Pending(waiting != 0, pair // actions, pair % actions, partial, weight),
        )
        run = run._replace(
            agent=table,
            steps=steps,
            place=place,
            episode_steps=age,
            episode_reward=earned,
            largest_reward=peak,
        )
        return run, Sums(reward, returns, regret, episodes)


def shortcut(agent: Any, world: World, rules: Rules) -> tuple[Shortcut, Inputs] | None:
    """What the kernel needs to know of one run, or None if it cannot serve."""
    if not (type(agent) in _RULES and type(agent.exploration) is EpsilonGreedy):
        return None
    rates = (agent.step_size, agent.exploration.epsilon)
    kinds = [type(x) if isinstance(x, Rate) else None for x in rates]
    if type(world) is not MarkovWorld or rules.reward_noise is not None or set(kinds) - set(_RATES):
        return None
    dynamics, task, sampler = world.dynamics, world.task, world.dynamics.sampler
    if not (
        isinstance(sampler.source, Lottery)
        and task.actions <= _MOST_ACTIONS
        and _kernels.available()
    ):
        return None

    def numbers(rate: Any) -> list[Array]:
        scale = getattr(rate, "scale", None)
        given = getattr(rate, "initial", rate), task.horizon if scale is None else scale
        return [jnp.asarray(x, task.dtype) for x in (*given, getattr(rate, "power", 1))]

    terminal = None if dynamics.terminal is None else dynamics.terminal.astype(jnp.int32)
    optional = {
        "SPARSE": sampler.successors,
        "PAID": sampler.transition_rewards,
        "CONTINUES": dynamics.continuation,
        "ENDS": terminal,
        "WORTH": dynamics.terminal_values,
        "REGRETS": rules.regrets,
    }
    successors, *others = optional.values()
    initial, thresholds = dynamics.initial.thresholds, sampler.source.thresholds
    tables: list[Any] = [
        world.masks.table,
        initial,
        thresholds,
        successors,
        sampler.rewards,
        *others,
    ]
    constants = {
        "S": task.shape[0],
        "A": task.actions,
        "WIDTH": task.shape[0] if sampler.successors is None else sampler.successors.shape[-1],
        "LEVELS": thresholds.shape[-1].bit_length() - 1,
        "START_LEVELS": initial.shape[-1].bit_length() - 1,
        "RULE": _RULES.index(type(agent)),
        "STEP_SIZE": _RATES.index(kinds[0]),
        "EPSILON": _RATES.index(kinds[1]),
        **{name: x is not None for name, x in optional.items()},
    }
    words = [lax.bitcast_convert_type(x, jnp.int32) for x in rules.words]
    return Shortcut(tuple(constants.items())), Inputs(
        [*words, jnp.asarray(rules.episode_length, jnp.int32)],
        [dynamics.discount, *numbers(rates[0]), *numbers(rates[1])],
        [x.entries if isinstance(x, Flat) else x for x in tables],
    )
