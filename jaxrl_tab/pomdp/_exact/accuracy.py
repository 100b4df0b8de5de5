"""Share a tolerance among pruning, the Bellman residual and rounding."""

from typing import Any

import numpy as np

from jaxrl_tab._core.precision import relative_tolerance, roundoff
from jaxrl_tab.mdp._search.certificate import STALL_FRACTION
from jaxrl_tab.pomdp._exact.backups import Plans, prunings
from jaxrl_tab.pomdp._exact.witnesses import Table
from jaxrl_tab.pomdp._tables import Tables


def rounded_down(exact: Any, dtype: np.dtype[Any]) -> Table:
    with np.errstate(over="ignore"):
        nearest = np.asarray(exact).astype(dtype)
        return np.where(nearest > exact, np.nextafter(nearest, dtype.type(-np.inf)), nearest)


class Accuracy:
    """Tolerances that follow the size of the values. An error counts for `duration` steps."""

    def __init__(self, model: Tables, dtype: Any, tol: float | None, duration: float) -> None:
        self.model, self.dtype, self.tol, self.duration = model, dtype, tol, duration
        self.largest_reward = np.abs(model.rewards).max()
        self.largest_value = self.largest_entry = 0.0
        if max(self.largest_reward, np.abs(model.final).max()) > 1e290 / duration:
            raise ValueError("the values may overflow float64; scale the rewards down")

    def see(self, plans: Plans) -> None:
        # A ruinous state that no good plan enters must not loosen the tolerance.
        first = self.model.initial
        beliefs = np.vstack([first, np.eye(len(first))[first > 0]])
        self.largest_value = np.abs((beliefs @ plans.vectors.T).max(1)).max()
        self.largest_entry = max(self.largest_entry, np.abs(plans.vectors).max())

    @property
    def rounding(self) -> float:
        """A bound on that in all backups, with the normalising of rows and the pruning."""
        _, states, observations = self.model.observations.shape
        count = 4 * (states + observations + 4) + prunings(self.model) * (states + 4)
        size = self.largest_entry + self.largest_reward
        return 2 * count * roundoff(np.float64) * size * self.duration

    @property
    def floor(self) -> float:
        return max(16 * self.rounding, 8 * roundoff(self.dtype) * self.largest_value)

    @property
    def allowed(self) -> float:
        """The widest gap that is `CONVERGED`."""
        if self.tol is not None:
            return float(self.tol)
        excused = min(2 * self.floor, STALL_FRACTION * self.largest_value or np.inf)
        return max(relative_tolerance(self.dtype) * self.largest_value, excused)

    @property
    def goal(self) -> float:
        """The gap to aim for, which leaves room for rounding."""
        return max(self.allowed / 2, self.floor)

    def slack(self, gap: float) -> float:
        """The tolerance at which pruning costs at most half of this gap."""
        return gap / (2 * self.duration * prunings(self.model))
