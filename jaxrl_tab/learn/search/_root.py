"""One search: grow a tree from a state, and read its root."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.chunks import anywhere, total_bytes
from jaxrl_tab.learn._dice import Dice
from jaxrl_tab.learn._tables import after_reading, row
from jaxrl_tab.learn._walk import walker
from jaxrl_tab.learn._worlds.base import Breach
from jaxrl_tab.learn._worlds.markov import MarkovWorld
from jaxrl_tab.learn.search._index import Index
from jaxrl_tab.learn.search._loops import in_groups
from jaxrl_tab.learn.search._luck import Luck
from jaxrl_tab.learn.search._simulation import Episode, Progress, Simulator
from jaxrl_tab.learn.search._tree import Tree
from jaxrl_tab.models.faults import none_broken

_ROOT = 1
_MOST_EDGES = 2**28


class Root(NamedTuple):
    q_values: Array
    visits: Array
    nodes: Array
    breach: Array


def search_from(simulator: Simulator, key: Array, state: Any, allowed: Array) -> Root:
    """Only the `allowed [A]` actions count at the root. Q is -inf for any that was not tried."""
    world, count = simulator.world, simulator.tuning.simulations
    start, worth = _start(world, state)
    allowed &= world.observe(start.state)[1]
    words, valid = Dice.before_first_step(key).words, none_broken(world.faults)

    def simulate(now: Progress) -> Progress:
        luck = after_reading(Luck.of(words, now.simulations))
        return simulator.simulate(now, start._replace(breach=now.breach), allowed, luck)

    def grow() -> Root:
        seed = _seed(simulator)
        needed = jnp.where(anywhere(valid), jnp.int32(count), jnp.int32(0))
        end = walker(simulate, seed, count, None)(seed, needed)
        q_values, visits = end.tree.at(_ROOT)
        return Root(q_values, visits.astype(jnp.int32), end.nodes, end.breach)

    root = in_groups(grow, total_bytes(jax.eval_shape(lambda: _seed(simulator))))
    q_values = jnp.where(start.alive, root.q_values, worth)
    return root._replace(
        q_values=jnp.where(allowed & ((root.visits > 0) | ~start.alive), q_values, -jnp.inf),
        breach=root.breach | start.breach | Breach.STUCK.unless(allowed.any()),
    )


def _start(world: Any, state: Any) -> tuple[Episode, Any]:
    """The first place of every simulation, and its value if it is terminal."""
    zero = jnp.int32(0)
    if not isinstance(world, MarkovWorld):
        return Episode(world._typed(state), zero, jnp.bool_(True), zero), 0
    model = world.prepared
    own = jnp.clip(jnp.asarray(state, jnp.int32), 0, len(model.terminal) - 1)
    start = Episode(own, zero, ~row(model.terminal, own), Breach.OBSERVATION.unless(own == state))
    return start, row(model.rewards, own)


def _seed(simulator: Simulator) -> Progress:
    """An empty tree, with room for all that the simulations can add."""
    world, tuning, zero = simulator.world, simulator.tuning, jnp.int32(0)
    states = world.task.observations if isinstance(world, MarkovWorld) else None
    nodes = min(tuning.simulations, (states or tuning.simulations) * tuning.horizon)
    if (edges := nodes * world.task.actions) > _MOST_EDGES:
        raise ValueError(
            f"the tree could have {edges:,} edges, but the limit is {_MOST_EDGES:,}; "
            "use fewer simulations"
        )
    tree = Tree.empty(tuning, nodes + 1, world.task.actions, simulator.dtype)
    return Progress(tree, Index.empty(tuning.simulations, tuning.horizon, states), zero, zero, zero)
