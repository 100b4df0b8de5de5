"""Options and Bayesian learning. A row's name carries the return on the five-state chain."""

import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_tab as tab
from benchmarks.timing import Row, best_peer, jitted_seconds, median_seconds
from jaxrl_tab import learn
from jaxrl_tab.learn import bayes

_KEY = jax.random.key(0)
_CHAIN_STEPS = 1000


def _numpy_rewards(mdp: tab.MDP, options: tab.mdp.Options) -> np.ndarray:
    """One solve for each option, for its rewards and its model, of which only the first is kept."""
    moves, paid, policy, stopping = map(
        np.asarray, (mdp.transitions, mdp.rewards, options.policy, options.stopping)
    )
    states, found = np.arange(paid.shape[1]), []
    for rows, rewards in zip(moves, paid, strict=True):
        for actions, stops in zip(policy, stopping, strict=True):
            step = np.float32(mdp.discount) * rows[states, actions]
            known = np.column_stack([rewards[states, actions], step * stops])
            found.append(
                np.linalg.solve(np.eye(len(step), dtype="f") - step * (1 - stops), known)[:, 0]
            )
    return np.reshape(found, (len(moves), len(policy), -1)).swapaxes(1, 2)


def _options() -> Iterator[Row]:
    for batch, states in ((1000, 16), (4, 512)):
        mdps = tab.problems.garnet(_KEY, states=states, actions=4, batch=batch, discount=0.95)
        policy = jax.random.randint(_KEY, (8, states), 0, 4)
        options = tab.mdp.Options(policy >= 0, policy, jnp.full(policy.shape, 0.1))
        ours, semi = jitted_seconds(tab.mdp.semi_mdp, mdps, options)
        theirs = "NumPy", *median_seconds(lambda m=mdps, x=options: _numpy_rewards(m, x))
        size = f"{batch:,} × {states} states, 8 options"
        yield f"semi_mdp, {size}", ours, *best_peer([theirs], semi.rewards, 1e-3)
        yield f"solve it, {size}", jitted_seconds(tab.solve, semi)[0], "", math.nan
    rooms = tab.problems.four_rooms()
    hallways = tab.problems.hallway_options(rooms)
    for kind in learn.SMDPQLearning, learn.IntraOptionQLearning:
        for runs in (1, 256):
            keys, agent = jax.random.split(_KEY, runs), kind(hallways)
            seconds = _trained(keys, agent, rooms, 10_000)[0]
            yield f"{kind.__name__}, {runs} × 10,000 steps", seconds, "", math.nan


def _trained(keys: jax.Array, agent: learn.Agent, mdp: tab.MDP, steps: int) -> tuple[float, float]:
    def total(keys: jax.Array) -> jax.Array:
        options = {"episode_length": steps, "record_every": steps, "exact": False}
        return steps * learn.train(keys, agent, mdp, steps=steps, **options).curves.reward

    seconds, returns = jitted_seconds(total, keys)
    return seconds, float(returns.mean())


def _chain_priors() -> dict[str, bayes.Dirichlet]:
    forward = np.minimum(np.arange(5) + 1, 4)
    ways = np.stack([forward, 0 * forward], 1)
    successors = np.stack([ways, ways[:, ::-1]], 1)
    return {
        "tied": bayes.Dirichlet(np.ones((1, 2)), np.zeros((5, 2), int), successors),
        "tied by action": bayes.Dirichlet(np.ones((2, 2)), np.indices((5, 2))[1], successors),
        "untied": bayes.Dirichlet.untied(np.ones((5, 2, 5))),
    }


def _bayes() -> Iterator[Row]:
    chain, keys = tab.problems.five_state_chain(discount=0.95), jax.random.split(_KEY, 500)
    for name, prior in _chain_priors().items():
        seconds, plan = jitted_seconds(lambda x: bayes.plan_beetle(_KEY, x, chain), prior)
        yield f"plan_beetle, {name}", seconds, "", math.nan
        for agent in plan.agent, bayes.PosteriorSampling(prior, chain):
            seconds, earned = _trained(keys, agent, chain, _CHAIN_STEPS)
            label = f"{type(agent).__name__}, {name}, {len(keys)} runs earn {earned:.0f}"
            yield label, seconds, "", math.nan
    for count in (2, 64):
        chains = tab.problems.five_state_chain(discount=0.95, slip=jnp.linspace(0.1, 0.9, count))
        seconds, _ = jitted_seconds(bayes.hidden_model, chains)
        yield f"hidden_model, {count} chains", seconds, "", math.nan


def rows() -> Iterator[Row]:
    yield from _options()
    yield from _bayes()
