"""Random POMDPs with every optional field, and plain NumPy answers for them."""

import numpy as np

import jaxrl_tab as tab


def random_pomdp(seed, states=3, actions=2, observations=2, discount=0.9, dtype=np.float64):
    """The last state is terminal. Rows are a little off, and some entries are 0."""
    rng = np.random.default_rng(seed)

    def rows(*shape):
        weights = rng.exponential(size=shape) * (rng.random(shape) > 0.2)
        weights[..., -1] += 0.05
        return weights / weights.sum(-1, keepdims=True) * (1 + 1e-5 * rng.random((*shape[:-1], 1)))

    arrays = {
        "transitions": rows(states, actions, states),
        "observations": rows(actions, states, observations),
        "rewards": rng.normal(size=(states, actions)),
        "discount": np.array(discount),
        "initial": rng.dirichlet(np.ones(states)),
        "transition_rewards": rng.normal(size=(states, actions, states)),
        "terminal_values": rng.normal(size=states),
    }
    arrays["transitions"][-1] = np.nan
    terminal = np.arange(states) == states - 1
    return tab.POMDP(**{k: x.astype(dtype) for k, x in arrays.items()}, terminal=terminal)


def random_controller(seed, nodes, actions=2, observations=2, dtype=np.float64):
    rng = np.random.default_rng(seed)
    shapes = ((actions, nodes), (nodes, (nodes, observations)), (nodes, None))
    return tab.pomdp.Controller(*(rng.dirichlet(np.ones(n), x).astype(dtype) for n, x in shapes))


def unit(rows):
    rows = np.asarray(rows, float)
    return rows / rows.sum(-1, keepdims=True)


def plain(pomdp):
    """Transitions, observations, rewards, discount, initial belief and final values."""
    ended, final = np.asarray(pomdp.terminal), np.asarray(pomdp.terminal_values, float)
    moves = np.where(ended[:, None, None], 0, unit(pomdp.transitions))
    rewards = np.asarray(pomdp.rewards) + (moves * np.asarray(pomdp.transition_rewards)).sum(2)
    rewards = np.where(ended[:, None], final[:, None], rewards)
    discount = float(pomdp.discount)
    return moves, unit(pomdp.observations), rewards, discount, unit(pomdp.initial), final


def controller_values(pomdp, actions, successors, horizon=None):
    """`[N, S]`, from the full chain. Over a horizon, `actions` may start with an axis for time."""
    moves, seen, rewards, discount, _, final = plain(pomdp)
    size = len(successors) * len(final)

    def system(actions):
        chain = np.einsum("na,sat,atz,nzm->nsmt", unit(actions), moves, seen, unit(successors))
        return discount * chain.reshape(size, size), (unit(actions) @ rewards.T).ravel()

    if horizon is None:
        chain, earned = system(actions)
        return np.linalg.solve(np.eye(size) - chain, earned).reshape(-1, len(final))
    values = np.tile(final, len(successors))
    for now in np.broadcast_to(actions, (horizon, *np.shape(actions)[-2:]))[::-1]:
        chain, earned = system(now)
        values = earned + chain @ values
    return values.reshape(-1, len(final))


def last_observation(observations):
    """The successors of a policy without memory."""
    return np.tile(np.eye(observations + 1)[:-1], (observations + 1, 1, 1))


def optimal_value(model, belief, horizon):
    """By expanding every history."""
    moves, seen, rewards, discount, _, final = model
    if horizon == 0:
        return belief @ final
    return max(
        belief @ rewards[:, action]
        + discount
        * sum(
            optimal_value(model, (belief @ moves[:, action]) * x, horizon - 1)
            for x in seen[action].T
        )
        for action in range(len(seen))
    )
