"""The outcomes of one model's actions as Python lists, which are quick to sample one at a time."""

import itertools
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_tab._core.devices import to_host
from jaxrl_tab.io._saving import checked, legal_actions, terminal_states
from jaxrl_tab.models.operator import OperatorMDP
from jaxrl_tab.models.pomdp import POMDP
from jaxrl_tab.models.sampling import operator_row
from jaxrl_tab.models.sparse import SparseMDP
from jaxrl_tab.models.time_varying import TimeVarying

_MOST_KEPT = 2**21
_row_of = jax.jit(lambda rows, *pair: operator_row(rows.cleaned(), *pair))


class Outcomes(NamedTuple):
    """What can follow an action. `edges` is the running sum of the chances, without its last 1."""

    chances: list[float]
    edges: list[float]
    places: list[int]
    rewards: list[float]
    ends: list[bool]
    discount: float


def edges_of(chances: np.ndarray) -> list[float]:
    """Bisecting these with a uniform number never picks an outcome that has no chance."""
    totals = np.cumsum(chances, dtype=float)
    return (totals[:-1] / totals[-1]).tolist()


class Steps:
    """A place is t·S + s, where t is always 0 unless the model varies in time."""

    def __init__(self, model: Any) -> None:
        self.timed = isinstance(model, TimeVarying)
        self.stages = list(map(checked, _stages(model) if self.timed else [model]))
        first = self.stages[0]
        self.states, self.actions = first.num_states, first.num_actions
        self.terminal = np.concatenate(list(map(terminal_states, self.stages)))
        self.live = np.concatenate(list(map(legal_actions, self.stages))) & ~self.terminal[:, None]
        self.initial = np.zeros(len(self.terminal))
        self.initial[: self.states] = 1 if first.initial is None else first.initial
        self.initial[self.terminal] = 0
        if not self.initial.any():
            raise ValueError("every episode starts in a terminal state")
        self.initial /= self.initial.sum()
        self._kept: dict[tuple[int, int], Outcomes] = {}
        self._size = 0

    def outcomes(self, place: int, action: int) -> Outcomes:
        if (known := self._kept.get((place, action))) is None:
            if self._size > _MOST_KEPT:
                self._kept, self._size = {}, 0
            known = self._kept[place, action] = self._listed(place, action)
            self._size += 8 + len(known.places)
        return known

    def _listed(self, place: int, action: int) -> Outcomes:
        time, state = divmod(place, self.states)
        x = self.stages[time]
        discount = float(x.discount)
        if self.terminal[place]:
            return Outcomes([1.0], [], [place], [0.0], [True], discount)
        pair = state, action if self.live[place, action] else int(self.live[place].argmax())
        if isinstance(x, OperatorMDP):
            row = np.asarray(_row_of(x.rows(), *pair))
        else:
            row = np.asarray(x.probabilities if isinstance(x, SparseMDP) else x.transitions)[pair]
        possible = np.flatnonzero(row > 0)
        chances = row[possible] / row[possible].sum(dtype=float)
        successors = x.successors[pair][possible] if isinstance(x, SparseMDP) else possible
        rewards = np.full(len(possible), x.rewards[pair], float)
        if getattr(x, "transition_rewards", None) is not None:
            rewards += x.transition_rewards[pair][possible]
        if not isinstance(x, POMDP) and x.continuation is not None:
            discount *= float(x.continuation[pair])
        arrival = min(time + 1, len(self.stages) - 1)
        places = arrival * self.states + successors.astype(int)
        ends = self.terminal[places] | (self.timed and arrival == time)
        if (worth := self.stages[arrival].terminal_values) is not None:
            rewards += discount * np.where(ends, worth[successors], 0)
        lists = (places.tolist(), rewards.tolist(), ends.tolist())
        return Outcomes(chances.tolist(), edges_of(chances), *lists, discount)

    def table(self) -> dict[int, dict[int, list[tuple[float, int, float, bool]]]]:
        """Every outcome, as Gymnasium's own tabular environments list them."""
        table: dict[int, Any] = {place: {} for place in range(len(self.live))}
        for place, action in itertools.product(table, range(self.actions)):
            x = self.outcomes(place, action)
            table[place][action] = list(zip(x.chances, x.places, x.rewards, x.ends, strict=True))
        return table


def _stages(model: TimeVarying) -> list[Any]:
    """The model of each step. They share their arrays."""
    if batch := model.check():
        raise ValueError(f"expected one model, not a batch of shape {list(batch)}")
    whole, ranks = jax.tree.map(to_host, model.stages), model.stages.ranks()

    def at(time: int) -> Any:
        return jax.tree.map(lambda x, n: x[time % len(x)] if x.ndim > n else x, whole, ranks)

    return list(map(at, range(model.horizon)))
