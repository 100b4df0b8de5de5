"""One simulation: descend the tree, roll out, add a node, and back up."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab.learn._dice import Stream
from jaxrl_tab.learn._tables import after_reading, put, row
from jaxrl_tab.learn._worlds.base import Breach, World
from jaxrl_tab.learn.search._index import ABSENT, Index, Place
from jaxrl_tab.learn.search._loops import while_any
from jaxrl_tab.learn.search._luck import Luck
from jaxrl_tab.learn.search._rollouts import IDLE
from jaxrl_tab.learn.search._tree import Step, Tree
from jaxrl_tab.learn.search._tuning import Tuning


class Episode(NamedTuple):
    state: Any
    """The last that was not terminal, which is safe to step from."""
    depth: Array
    alive: Array
    breach: Array


class Progress(NamedTuple):
    tree: Tree
    listed: Index
    nodes: Array
    simulations: Array
    breach: Array


class Simulator:
    """A world made ready for simulations. `final_values [S]` are paid at the horizon."""

    def __init__(self, world: World, tuning: Tuning, final_values: Array | None) -> None:
        self.world, self.tuning, self.final_values = world, tuning, final_values
        self.policy, self.dtype = tuning.policy.prepared(world), world.task.dtype

    def simulate(self, now: Progress, start: Episode, allowed: Array, dice: Luck) -> Progress:
        leaf, place, path = self._descend(now, start, allowed, dice)
        end, first, value = self._roll_out(leaf, dice)
        # The rollout is the first trial of its first action, so a good policy guides the tree.
        new, nodes = self._goes_on(leaf), now.nodes + self._goes_on(leaf)
        path = _recorded(path, leaf.depth, Step(nodes, first, value, jnp.zeros_like(value)))
        tree = self._back_up(now.tree, path, leaf.depth + new, value)
        index = now.listed.listing(place._replace(node=nodes), new)
        return Progress(tree, index, nodes, now.simulations + 1, end.breach)

    def _goes_on(self, episode: Episode) -> Array:
        return episode.alive & (episode.depth < self.tuning.horizon)

    def _step(
        self, episode: Episode, moving: Array, action: Array, dice: Luck
    ) -> tuple[Episode, Array, Array]:
        """The episode after a step if it is `moving`, and the step's reward and discount."""
        outcome = self.world.step(episode.state, action, dice)
        lasts = moving & ~jnp.asarray(outcome.terminated)
        after = Episode(
            jax.tree.map(lambda x, y: lax.select(lasts, x, y), outcome.place, episode.state),
            episode.depth + moving,
            jnp.where(moving, lasts, episode.alive),
            episode.breach | jnp.where(moving, outcome.breach, jnp.int32(0)),
        )
        reward, discount = jnp.where(moving, outcome.reward, 0), outcome.discount
        return jax.tree.map(after_reading, after), reward, jnp.where(moving, discount, 1)

    def _descend(
        self, now: Progress, start: Episode, allowed: Array, dice: Luck
    ) -> tuple[Episode, Place, Step]:
        """Follow the tree, drawing each outcome afresh, to a state that has no node."""
        horizon = self.tuning.horizon

        def inside(carry: Any) -> Array:
            return self._goes_on(carry[0]) & (carry[1].node != ABSENT)

        def down(depth: Array, carry: Any) -> Any:
            episode, place, path = carry
            own = dice.at(depth)
            legal = jnp.where(depth == 0, allowed, self.world.observe(episode.state)[1])
            uniform = own.uniform(Stream.AGENT, 0, self.dtype)
            action = now.tree.select(self.tuning, place.node, legal, uniform)
            action = after_reading(self.world.clipped(action))
            episode, *paid = self._step(episode, inside(carry), action, own)
            path = _recorded(path, depth, Step(place.node, action, *paid))
            return episode, now.listed.find(episode.state, episode.depth, horizon), path

        indices, numbers = jnp.zeros(horizon + 1, jnp.int32), jnp.zeros(horizon + 1, self.dtype)
        place = now.listed.find(start.state, start.depth, horizon)
        path = Step(indices, indices, numbers, numbers)
        return while_any(inside, down, (start, place, path), horizon)

    def _roll_out(self, leaf: Episode, dice: Luck) -> tuple[Episode, Array, Array]:
        """The end of the episode, its first action from the leaf, and its return from there."""

        def onward(count: Array, carry: Any) -> Any:
            episode, option, first, earned, weight = carry
            own, moving = dice.at(episode.depth), self._goes_on(episode)
            option, action = after_reading(self.policy(option, episode.state, own))
            breach = episode.breach | Breach.ACTION.unless((action >= 0) | ~moving)
            episode = episode._replace(breach=breach)
            action = self.world.clipped(action)
            episode, reward, discount = self._step(episode, moving, action, own)
            first = jnp.where(count == 0, action, first)
            return episode, option, first, earned + weight * reward, weight * discount

        zero = jnp.zeros((), self.dtype)
        start = leaf, jnp.int32(IDLE), jnp.int32(0), zero, zero + 1
        end, _, first, earned, weight = while_any(
            lambda x: self._goes_on(x[0]), onward, start, self.tuning.horizon
        )
        if self.final_values is not None:
            earned += weight * jnp.where(end.alive, row(self.final_values, end.state), 0)
        return end, first, earned

    def _back_up(self, tree: Tree, path: Step, length: Array, value: Array) -> Tree:
        # A level's writes wait for the next. If they followed its reads, XLA might copy the tree.
        def up(_: Array, carry: Any) -> Any:
            tree, (writes, length, child, value) = carry
            tree = tree.after(writes)  # A search that has stopped repeats its last.
            step = jax.tree.map(lambda x: row(x, jnp.maximum(length - 1, 0)), path)
            writes, value = tree.backup(step, child, value)
            above = writes, length - 1, step.node, value
            return tree, jax.tree.map(lambda x, y: jnp.where(length > 0, x, y), above, carry[1])

        start = tree, (tree.no_writes(), length, jnp.int32(ABSENT), value)
        tree, (writes, *_) = while_any(lambda x: x[1][1] > 0, up, start, self.tuning.horizon)
        return tree.after(writes)


def _recorded(path: Step, depth: Array, edge: Step) -> Step:
    return jax.tree.map(lambda x, y: put(x, (depth,), y), path, edge)
