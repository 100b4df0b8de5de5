"""Solutions as tables with the user's names: a data frame, CSV or JSON."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_tab._core.devices import to_host
from jaxrl_tab._core.status import Status
from jaxrl_tab.io._amounts import written
from jaxrl_tab.io._cells import csv_bytes, guarded
from jaxrl_tab.mdp.average import AverageReward
from jaxrl_tab.mdp.solution import Evaluation
from jaxrl_tab.models.base import Model
from jaxrl_tab.models.names import Names
from jaxrl_tab.models.time_varying import TimeVarying
from jaxrl_tab.pomdp.policies import AlphaVectors, Planned

SOLUTIONS = (Evaluation, AverageReward, Planned, AlphaVectors)
MOST_CELLS = 2**27
_SUMMARY = ("start_value", "lower_bound", "upper_bound", "error_bound", "status")

Columns = dict[str, np.ndarray]


class _Sheet(NamedTuple):
    """Columns that broadcast to `shape`, and `[...]` facts about each problem."""

    shape: tuple[int, ...]
    columns: Columns
    summary: Columns

    def flat(self, with_summary: bool) -> Columns:
        columns = dict(self.columns)
        if with_summary:
            own = self.summary.items()
            columns |= {k: x.reshape(x.shape + (1,) * (len(self.shape) - x.ndim)) for k, x in own}
        return {name: np.broadcast_to(x, self.shape).ravel() for name, x in columns.items()}


def to_frame(solution: Any, *, model: Model | TimeVarying | None = None) -> Any:
    """A solution as a pandas data frame, which needs the extra `pandas`.

    An MDP's solution or evaluation has a row for each state, and a POMDP's for each alpha vector.
    A batch adds the column `problem`, and a horizon `time`. Illegal actions' Q-values are missing.

    Args:
        solution: From `tab.solve`, `tab.evaluate` on an MDP, `tab.mdp.average_reward`, or a planner
            of POMDPs.
        model: The MDP that was solved. With it, terminal states show no action; a solution alone
            cannot tell them from states whose actions tie.

    Example:
        >>> names = tab.Names(["left", "right"], ["stay", "swap"])
        >>> mdp = tab.MDP.from_successors([[0, 1], [1, 0]], [[0, 0], [1, 0]], 0.5, names=names)
        >>> tab.to_frame(tab.solve(mdp))[["state", "action", "value", "q_stay"]].round(2)
           state action  value  q_stay
        0   left   swap    1.0     0.5
        1  right   stay    2.0     2.0
    """
    try:
        import pandas
    except ModuleNotFoundError as error:
        raise ImportError('to_frame needs pandas: pip install "jaxrl_tab[pandas]"') from error
    return pandas.DataFrame(_sheet(solution, model).flat(with_summary=True))


def write_csv(solution: Any, model: Any = None) -> bytes:
    columns = _sheet(solution, model).flat(with_summary=True)
    return csv_bytes({name: _as_text(column) for name, column in columns.items()})


def write_json(solution: Any, model: Any = None) -> bytes:
    sheet = _sheet(solution, model)
    columns = {name: _as_json(x) for name, x in sheet.flat(with_summary=False).items()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    summary = {name: _as_json(x) for name, x in sheet.summary.items()}
    return (json.dumps(summary | {"rows": rows}, allow_nan=False) + "\n").encode()


def _as_text(column: np.ndarray) -> list[Any]:
    if column.dtype.kind != "f":
        return [guarded(x) if isinstance(x, str) else x for x in column.tolist()]
    text, finite = np.full(column.shape, "", object), np.isfinite(column)
    text[finite] = written(column[finite])
    text[column == np.inf], text[column == -np.inf] = "inf", guarded("-inf")
    return text.tolist()


def _as_json(array: np.ndarray) -> Any:
    if array.dtype.kind != "f":
        return array.tolist()
    numbers, finite = np.full(array.shape, None), np.isfinite(array)
    numbers[finite] = written(array[finite]).astype(float)
    return numbers.tolist()


def _sheet(solution: Any, model: Any) -> _Sheet:
    if not isinstance(solution, SOLUTIONS):
        kind = type(solution).__name__
        raise TypeError(f"expected the solution of an MDP or a POMDP, not a {kind}")
    leaves = jax.tree.leaves(solution)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        raise TypeError("nothing can be exported under jit, vmap or grad")
    if (size := sum(map(np.size, leaves))) > MOST_CELLS:
        raise ValueError(f"it has {size:,} numbers, and the limit is {MOST_CELLS:,}; use .npz")
    x = jax.tree.map(to_host, solution)
    names = getattr(x, "names", None) or Names()
    batch = x.batch_shape if isinstance(x, AlphaVectors) else x.status.shape
    if isinstance(x, Planned | AlphaVectors):
        shape = x.actions.shape if isinstance(x, Planned) else (*batch, x.actions.shape[-1])
        columns = {"vector": np.arange(shape[-1]), "action": _named(x.actions, names.actions)}
        columns |= _each("value", x.alpha_vectors, names.states)
    else:
        shape, columns = _by_state(x, names, model)
    keys = ["problem"] if len(batch) == 1 else [f"problem_{i}" for i in range(len(batch))]
    keys += ["time"] * (len(shape) - len(batch) - 1)
    summary = {name: vars(x)[name] for name in _SUMMARY if name in vars(x)}
    if "status" in summary:
        summary["status"] = _named(summary["status"], [status.name for status in Status])
    places = dict(zip(keys, np.indices(shape, sparse=True), strict=False))
    return _Sheet(shape, places | columns, summary)


def _by_state(x: Any, names: Names, model: Any) -> tuple[tuple[int, ...], Columns]:
    worth: dict[str, Any] = (
        {"value": x.values} if isinstance(x, Evaluation) else {"gain": x.gain, "bias": x.bias}
    )
    shape = next(iter(worth.values())).shape
    timed = len(shape) - x.status.ndim == 2
    if (
        model is not None
        and (getattr(getattr(model, "stages", model), "names", names) or names) != names
    ):
        raise ValueError("model is not the one that was solved: its names differ, or their order")
    acting = ~_terminal(model, (*shape[:-2], shape[-2] - 1, shape[-1]) if timed else shape, timed)

    def shown(table: np.ndarray, missing: Any) -> np.ndarray:
        """A `[..., S, A]` table, without terminal states and with a step for the horizon's end."""
        table = np.where(acting[..., None], table, missing)
        widths = [(0, int(timed and axis == len(shape) - 2)) for axis in range(table.ndim)]
        return np.pad(table, widths, constant_values=missing)

    columns = {"state": _named(np.arange(shape[-1]), names.states)}
    tables: Columns = {}
    if isinstance(x, Evaluation):
        legal = np.where(x.q_values == -np.inf, np.nan, x.q_values)
        tables |= _each("q", shown(legal, np.nan), names.actions)
    if (policy := getattr(x, "policy", None)) is not None:
        if policy.dtype.kind == "f":
            tables |= _each("probability", shown(policy, np.nan), names.actions)
            policy = np.where(np.isnan(policy).any(-1), -1, policy.argmax(-1))
        columns["action"] = _named(shown(policy[..., None].astype(int), -1)[..., 0], names.actions)
    return shape, columns | worth | tables


def _terminal(model: Any, shape: tuple[int, ...], timed: bool) -> np.ndarray:
    if model is None:
        return np.zeros(shape, bool)
    stages = model.stages if isinstance(model, TimeVarying) else model
    if not isinstance(stages, Model):
        raise TypeError(f"model must be the MDP that was solved, not a {type(model).__name__}")
    ended = np.zeros(stages.num_states, bool) if stages.terminal is None else stages.terminal
    ended = to_host(ended)[..., None, :] if timed and stages is model else to_host(ended)
    sizes = zip(ended.shape[::-1], shape[::-1], strict=False)
    if (
        ended.shape[-1] != shape[-1]
        or ended.ndim > len(shape)
        or any(n not in (1, m) for n, m in sizes)
    ):
        raise ValueError(
            f"model is not the one that was solved: its states have the shape {list(ended.shape)}, "
            f"and the solution's {list(shape)}"
        )
    return np.broadcast_to(ended, shape)


def _named(indices: Any, names: Sequence[str] | None) -> np.ndarray:
    """Each index's name, or itself if there are none. -1 is None."""
    if names is None:
        return indices if (indices >= 0).all() else np.where(indices < 0, np.array(None), indices)
    return np.asarray(np.array([*names, None], object)[indices], object)


def _each(prefix: str, table: Any, names: Sequence[str] | None) -> Columns:
    """A column for each entry of the last axis. Names that repeat get their indices too."""
    labels = list(names or map(str, range(table.shape[-1])))
    if len(set(labels)) < len(labels):
        labels = [f"{i}_{label}" for i, label in enumerate(labels)]
    return {f"{prefix}_{label}": table[..., i] for i, label in enumerate(labels)}
