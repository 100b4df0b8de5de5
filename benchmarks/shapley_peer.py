"""Numba loops around QuantEcon's `minmax`."""

import numba
import numpy as np
from quantecon.optimize import minmax


@numba.njit
def matrix_values(payoffs: np.ndarray) -> np.ndarray:
    values = np.empty(len(payoffs))
    for i in range(len(payoffs)):
        values[i] = minmax(payoffs[i])[0]
    return values


@numba.njit
def _compress(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    ends, count = np.zeros(len(table) + 1, np.int64), 0
    columns, entries = np.empty(table.size, np.int32), np.empty(table.size)
    for row in range(len(table)):
        for column in range(table.shape[1]):
            if table[row, column] != 0:
                columns[count], entries[count] = column, table[row, column]
                count += 1
        ends[row + 1] = count
    return ends, columns, entries


@numba.njit
def shapley(
    transitions: np.ndarray,
    rewards: np.ndarray,
    discount: float,
    tolerance: float,
    by_span: bool,
    sparse: bool,
) -> np.ndarray:
    """Each game's values, to a `tolerance` of the largest. Terminal states must be absorbing."""
    results, horizon = np.zeros(rewards.shape[:2]), discount / (1 - discount)
    for game in range(len(rewards)):
        values, paid = np.zeros(rewards.shape[1]), rewards[game]
        table = transitions[game].reshape(paid.size, -1)
        ends, columns, entries = _compress(table if sparse else table[:0])
        while True:
            expected = np.zeros(len(table)) if sparse else table @ values
            for row in range(len(ends) - 1):
                for k in range(ends[row], ends[row + 1]):
                    expected[row] += entries[k] * values[columns[k]]
            new = matrix_values(paid + discount * expected.reshape(paid.shape))
            high, low = (new - values).max(), (new - values).min()
            if not by_span:
                high, low = max(high, -low), min(low, -high)
            values, results[game] = new, new + horizon * (high + low) / 2
            if horizon * (high - low) / 2 <= tolerance * np.abs(results[game]).max():
                break
    return results
