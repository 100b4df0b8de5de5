"""Learning curves, and the convergence of solvers."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl_tab.learn.results import Training
from jaxrl_tab.plot._canvas import Axes, EngFormatter, add_legend, axes, named, short

_MOST_LINES = 20
_QUANTITIES = {
    "reward": "mean reward for a step",
    "episodes": "episodes in the interval",
    "returns": "return of an episode",
    "regret": "total regret",
    "error": "largest error",
    "rms_error": "root mean square error",
}


def curves(
    training: Training | Mapping[str, Training],
    field: str = "reward",
    *,
    labels: Sequence[str] | None = None,
    band: float = 0.8,
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean of a curve over the seeds, in a band that holds the middle share of the runs.

    The seeds are the last batch axis. Each entry of the axes before it gets a line, and so does
    each player of a game. A line ends where one of its runs overflows.

    Args:
        training: What `train` returned, or a mapping from labels to such results.
        field: "reward", "returns", "episodes", "regret", "error" or "rms_error".
        labels: One for each line, in order.
        band: The share of the runs in the band, from 0 to 1.
        ax: The axes to draw on; by default those of a new figure.
    """
    if field not in _QUANTITIES:
        raise ValueError(f"field must be one of {', '.join(_QUANTITIES)}, not {field!r}")
    if not 0 <= band <= 1:
        raise ValueError(f"band must be from 0 to 1, not {band}")
    lines = [x for item in _labelled(training) for x in _lines(*item, field)]
    if len(lines) > _MOST_LINES:
        raise ValueError(
            f"that is {len(lines)} lines, and the limit is {_MOST_LINES}; put the seeds on the "
            "last batch axis, or pick some with jax.tree.map(lambda x: x[:3], training)"
        )
    if labels is not None:
        if isinstance(labels, str) or len(labels) != len(lines):
            raise ValueError(f"labels must be a list of {len(lines)}, one for each line")
        lines = [(short(x), *line[1:]) for x, line in zip(labels, lines, strict=True)]

    ax, entries = axes(ax), []
    for label, steps, runs in lines:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            # Only in the returns does NaN mean that there is nothing to count.
            mean = np.nanmean(runs, 0) if field == "returns" else runs.mean(0)
            low, high = np.nanquantile(runs, [(1 - band) / 2, (1 + band) / 2], axis=0)
        kept = np.isfinite(mean)
        (line,) = ax.plot(steps[kept], mean[kept], marker="o" if kept.sum() == 1 else "")
        if len(runs) > 1 and band:
            ax.fill_between(steps[kept], low[kept], high[kept], fc=line.get_color(), alpha=0.2)
        entries += [(line, label)] * bool(label)
    seeds = {len(runs) for *_, runs in lines}
    count = f"{min(seeds):,}" if len(seeds) == 1 else "the"
    spread = {0.0: "", 1.0: " and range"}.get(band, f" and middle {band:.0%}")
    note = f"\nmean{spread} of {count} runs" * (max(seeds) > 1)
    ax.set(xlabel="steps", ylabel=_QUANTITIES[field] + note)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    add_legend(ax, entries)
    return ax


def _lines(label: str, training: Any, field: str) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """For each line its label, `[T]` steps and `[seeds, T]` measurements."""
    if not isinstance(training, Training):
        raise TypeError(f"expected what tab.learn.train returns, not {type(training).__name__}")
    if (measured := getattr(training.curves, field)) is None:
        have = [x for x in _QUANTITIES if getattr(training.curves, x) is not None]
        raise ValueError(f"this training has no {field} curve; it has {', '.join(have)}")
    steps, measured = np.asarray(training.curves.steps), np.asarray(measured, float)
    by_player = measured.ndim > steps.ndim
    measured = measured if by_player else measured[..., None]
    if steps.ndim == 1:
        steps, measured = steps[None], measured[None]
    players, lines = getattr(training.names, "players", None), []
    for *index, player in np.ndindex(*steps.shape[:-2], measured.shape[-1]):
        who = named(players, player) if players else f"player {player}"
        parts = [label, str(index) * bool(index), who * by_player]
        runs = measured[*index, ..., player]
        lines.append((", ".join(filter(None, parts)), steps[*index, 0], runs))
    return lines


def convergence(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a solver's progress against its steps.

    Args:
        result: A result with a `history`, which gets a line for each member of its batch; or one
            with an `error_bound`, solved with a batch of `max_steps` along its last axis; or a
            mapping from labels to either.
        ax: The axes to draw on; by default those of a new figure.
    """
    series = [(label, *_progress(x)) for label, x in _labelled(result)]
    if len(quantities := {quantity for _, quantity, *_ in series}) > 1:
        raise ValueError("histories and error bounds cannot share one axis")
    ax, entries = axes(ax), []
    for label, _, steps, heights in series:
        marker = "." if steps.shape[1] <= 40 else ""
        style: dict[str, Any] = {"marker": marker, "alpha": max(0.2, len(steps) ** -0.3)}
        (line,) = ax.plot(steps[0], heights[0], **style)
        ax.plot(steps[1:].T, heights[1:].T, color=line.get_color(), **style)
        entries += [(line, label)] * bool(label)
    ax.set(xlabel="steps", ylabel=(quantity := quantities.pop()))
    if quantity == "error bound":
        ax.set_yscale("log")
    add_legend(ax, entries)
    return ax


def _progress(result: Any) -> tuple[str, np.ndarray, np.ndarray]:
    """The quantity, and its `[lines, T]` steps and heights."""
    if (history := getattr(result, "history", None)) is not None:
        heights = np.asarray(history, float).reshape(-1, history.shape[-1])
        # A history repeats its last entry once the work has stopped.
        moving = np.logical_or.accumulate((heights != heights[:, -1:])[:, ::-1], 1)[:, ::-1]
        heights = np.where(np.arange(heights.shape[1]) <= moving.sum(1)[:, None], heights, np.nan)
        return "history", np.indices(heights.shape)[1], heights
    if not np.ndim(getattr(result, "error_bound", 0)):
        raise ValueError(
            "expected a result with a history, or a batch of error bounds such as that of "
            "tab.mdp.value_iteration(mdp, max_steps=jnp.arange(100))"
        )
    size = result.steps.shape[-1]
    steps, bounds = (np.asarray(x).reshape(-1, size) for x in (result.steps, result.error_bound))
    order = steps.argsort(1)
    return "error bound", np.take_along_axis(steps, order, 1), np.take_along_axis(bounds, order, 1)


def _labelled(results: Any) -> list[tuple[str, Any]]:
    if not isinstance(results, Mapping):
        return [("", results)]
    if not results:
        raise ValueError("the mapping of results is empty")
    return [(short(label), result) for label, result in results.items()]
