"""One run: a step of it, and its course through the intervals that are recorded."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.wide import Wide
from jaxrl_tab.learn import _progress
from jaxrl_tab.learn._dice import Dice
from jaxrl_tab.learn._worlds.base import Breach, Exact, World
from jaxrl_tab.learn.protocol import Agent, Transition
from jaxrl_tab.learn.results import Curves, RunState

BLOCK = 1024
"""The most steps between flushes of the sums, and between the checkpoints of a gradient."""


class Sums(NamedTuple):
    """Totals over a block of steps."""

    reward: Any
    returns: Any
    regret: Any
    episodes: Array


Walker = tuple[RunState, Sums]
Walk = Callable[[Walker, Array], Walker]


class Rules(NamedTuple):
    """What the runner adds to a world."""

    words: tuple[Array, Array]
    episode_length: Array | int
    reward_noise: Array | None
    regrets: Any


def step(agent: Agent, world: World, rules: Rules, walker: Walker) -> Walker:
    run, sums = walker
    dice = Dice(rules.words, run.steps)
    observation, legal = world.observe(run.place)
    chosen = jnp.asarray(agent.act(run.agent, dice.agent_key(), observation, legal))
    if chosen.shape != run.episode_reward.shape or jnp.issubdtype(chosen.dtype, jnp.floating):
        raise TypeError(f"act must return one integer, not {chosen.dtype}{list(chosen.shape)}")
    chosen = lax.optimization_barrier(world.taken(run.place, chosen.astype(jnp.int32)))
    action = world.clipped(chosen)
    outcome = world.step(run.place, action, dice)
    outcome = outcome._replace(place=lax.optimization_barrier(outcome.place))
    reward = outcome.reward
    if rules.reward_noise is not None:
        reward += rules.reward_noise * world.noise(dice)
    terminated = jnp.asarray(outcome.terminated)
    truncated = ~terminated & (outcome.truncated | (run.episode_steps + 1 >= rules.episode_length))
    following, next_legal = world.observe(outcome.place)
    transition = Transition(
        observation,
        action,
        reward,
        following,
        outcome.discount,
        terminated,
        truncated,
        legal,
        next_legal,
    )
    ended, earned = transition.ended, run.episode_reward + reward
    breach = outcome.breach | Breach.ACTION.unless(world.allows(legal, chosen))
    learned = agent.update(run.agent, transition)
    if _shapes(learned) != _shapes(run.agent):
        raise TypeError("update must return a state of the same structure and shapes as init's")
    run_after = run._replace(
        agent=learned,
        steps=run.steps + 1,
        place=world.next_place(outcome, ended, dice),
        episode_steps=jnp.where(ended, 0, run.episode_steps + 1),
        episode_reward=jnp.where(ended, 0, earned),
        largest_reward=jnp.maximum(run.largest_reward, lax.stop_gradient(jnp.abs(reward).max())),
        breach=run.breach | breach | Breach.REFUSED.unless(agent.accepts(transition)),
    )
    regret = sums.regret
    if rules.regrets is not None:
        regret += world.regret(rules.regrets, run.place, action)
    returns = sums.returns + jnp.where(ended, earned, 0)
    return run_after, Sums(sums.reward + reward, returns, regret, sums.episodes + ended)


def _shapes(state: Any) -> Any:
    return jax.tree.structure(state), [jnp.shape(x) for x in jax.tree.leaves(state)]


def course(
    walk: Walk,
    measure: Callable[[Any], dict[str, Any]],
    run: RunState,
    steps: int,
    interval: int,
    progress: bool,
) -> tuple[RunState, Curves]:
    """Take the steps, and `measure` the agent's state after each interval."""
    blocks = -(-interval // BLOCK)
    length = block_length(interval)
    zero = jnp.zeros_like(run.episode_reward)
    nothing = Sums(zero, zero, jnp.zeros_like(run.regret.high), jnp.zeros_like(run.steps))

    def record(run: RunState, done: Array) -> tuple[RunState, Curves]:
        count = jnp.minimum(steps - done, interval)

        @jax.checkpoint
        def block(walker: Walker, first: Array) -> tuple[Walker, None]:
            run, totals = walker
            run, sums = walk((run, nothing), jnp.clip(count - first, 0, length))
            # A plain total would stop growing in a long interval.
            added = (x - Wide.of(-y) for x, y in zip(totals[:3], sums[:3], strict=True))
            return (run, Sums._make([*added, totals.episodes + sums.episodes])), None

        start = Sums(Wide.of(zero), Wide.of(zero), run.regret, nothing.episodes)
        firsts = length * jnp.arange(blocks, dtype=jnp.int32)
        (run, totals), _ = lax.scan(block, (run, start), firsts)
        if progress:
            _progress.report(done + count, steps)
        ended = jnp.maximum(totals.episodes, 1).astype(zero.dtype)
        return run._replace(regret=totals.regret), Curves(
            steps=run.steps,
            reward=totals.reward.high / count.astype(zero.dtype),
            episodes=totals.episodes,
            returns=jnp.where(totals.episodes > 0, totals.returns.high / ended, jnp.nan),
            regret=totals.regret.high,
            **measure(run.agent),
        )

    if progress:
        _progress.report(jnp.int32(0), steps)
    return lax.scan(record, run, interval * jnp.arange(-(-steps // interval), dtype=jnp.int32))


def block_length(interval: int) -> int:
    return -(-interval // -(-interval // BLOCK))


def measurer(agent: Agent, world: World, exact: Exact | None) -> Callable[[Any], dict[str, Any]]:
    if exact is None:
        return lambda _: {}
    counted = world.counted()

    def measure(state: Any) -> dict[str, Any]:
        errors = world.errors(world.estimates(agent, state), exact, counted)
        return dict(zip(("error", "rms_error"), errors, strict=True))

    return measure
