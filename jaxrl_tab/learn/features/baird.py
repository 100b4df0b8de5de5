"""The features with which semi-gradient methods diverge on `tab.problems.baird_star`."""

import numpy as np

from jaxrl_tab.learn.features.numbered import StateActionTable, StateTable


def baird_states() -> StateTable:
    """Eight weights: outer state i is worth 2wᵢ + w₈, and the hub w₇ + 2w₈ (Baird, 1995)."""
    return StateTable(_star())


def baird_state_actions() -> StateActionTable:
    """Fifteen weights: those eight for the solid action, then one for each state's dashed one."""
    dashed, solid = np.eye(7, 15, 8), np.pad(_star(), ((0, 0), (0, 7)))
    return StateActionTable(np.stack([dashed, solid], 1))


def _star() -> np.ndarray:
    return np.column_stack([np.diag([2.0] * 6 + [1.0]), [1.0] * 6 + [2.0]])
