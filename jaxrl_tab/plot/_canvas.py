"""Axes, and users' text on them. Import this before Matplotlib, so that the extra is named."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

try:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.ticker import EngFormatter, MaxNLocator
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'pictures need Matplotlib; install this package with its extra: pip install ".[plot]"',
        name=error.name,
    ) from error

__all__ = ["Axes", "EngFormatter"]

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""The properties that keep text as it was written."""
GREY = "0.45"
_LONGEST = 32


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # Which picks a back end, so it waits until it is needed.

        ax = pyplot.subplots(layout="constrained")[1]
    return ax


def short(name: object, most: int = _LONGEST) -> str:
    """One line, with its middle left out if it is long, since names often differ at the end."""
    text = "".join(x if x.isprintable() else " " for x in str(name))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - (most + 1) // 2 :]}"


def named(names: Sequence[str] | None, index: int) -> str:
    return short(index if names is None else names[index])


def name_ticks(axis: Axis, count: int, names: Sequence[str] | None, most: int) -> None:
    """Label up to about `most` of the positions from 0 to `count` - 1."""
    places = np.arange(count)
    if count > most:
        spread = MaxNLocator(most, integer=True, steps=[1, 2, 5, 10]).tick_values(0, count - 1)
        places = places[np.isin(places, spread)]
    labels = [named(names, x) for x in places.tolist()]
    crowded = axis.axis_name == "x" and len(labels) * max(map(len, labels)) > 56  # type: ignore[attr-defined]
    slant = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    small = {"size": "x-small"} if max(map(len, labels)) > _LONGEST // 2 else {}
    style: dict[str, Any] = PLAIN | slant | small
    axis.set_ticks(places, labels, **style)


def add_legend(ax: Axes, entries: Iterable[tuple[Artist, str]], **options: Any) -> None:
    """Extend the legend. Its text is set afterwards, or a name with a first "_" may be dropped."""
    old = ax.get_legend()
    kept = zip(old.legend_handles, (x.get_text() for x in old.texts), strict=True) if old else ()
    if not (pairs := [*kept, *entries]):
        return
    handles: list[Any] = [handle for handle, _ in pairs]
    legend = ax.legend(handles, [""] * len(pairs), fontsize="small", **options)
    for text, (_, label) in zip(legend.texts, pairs, strict=True):
        text.set(text=label, **PLAIN)


def require_one(batch: tuple[int, ...], noun: str) -> None:
    if batch:
        index = ", ".join("0" * len(batch))
        raise ValueError(
            f"this picture shows one {noun}, not a batch of shape {list(batch)}; "
            f"pick one with jax.tree.map(lambda x: x[{index}], {noun})"
        )
