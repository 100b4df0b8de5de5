"""Exact values in float64, by NumPy policy iteration that shares no code with the library."""

import numpy as np


def policy_values(
    transitions: np.ndarray, rewards: np.ndarray, discount: float, weights: np.ndarray
) -> np.ndarray:
    """The values of `[S, A]` action probabilities. Rows sum to 1, or to 0 where an episode ends."""
    chain = np.einsum("sa,sat->st", weights, transitions)
    earned = (weights * np.where(weights > 0, rewards, 0)).sum(1)
    return np.linalg.solve(np.eye(len(chain)) - discount * chain, earned)


def normalised(transitions: np.ndarray) -> np.ndarray:
    table = np.asarray(transitions, np.float64)
    total = table.sum(-1, keepdims=True)
    return table / np.where(total > 0, total, 1)


def optimal_values(transitions: np.ndarray, rewards: np.ndarray, discount: float) -> np.ndarray:
    """The optimum of one model, in which an illegal action has the reward -inf."""
    table, rewards = normalised(transitions), np.asarray(rewards, np.float64)
    states = np.arange(len(table))
    policy = rewards.argmax(1)
    while True:
        values = policy_values(table, rewards, discount, np.eye(rewards.shape[1])[policy])
        q_values = rewards + discount * table @ values
        better = q_values.max(1) > q_values[states, policy] + 1e-14 * np.abs(values).max()
        if not better.any():
            return values
        policy = np.where(better, q_values.argmax(1), policy)
