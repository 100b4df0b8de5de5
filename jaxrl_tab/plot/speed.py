"""Ratios from benchmarks."""

from collections.abc import Mapping

import numpy as np

from jaxrl_tab.plot._canvas import PLAIN, Axes, axes, name_ticks

_MOST_BARS = 100


def ratios(
    ratios: Mapping[str, float], *, label: str = "times as fast", ax: Axes | None = None
) -> Axes:
    """Draw a bar from 1 to each ratio, on a logarithmic axis, so that 2 and ½ look alike in size.

    Args:
        ratios: For each case, a positive number, such as a peer's time divided by ours.
        label: That of the axis.
        ax: The axes to draw on; by default those of a new figure.
    """
    if not 0 < len(ratios) <= _MOST_BARS:
        raise ValueError(f"expected from 1 to {_MOST_BARS} ratios, not {len(ratios)}")
    for case, ratio in ratios.items():
        if not 0 < ratio < np.inf:
            raise ValueError(f"the ratio of {case!r} is {ratio}, but must be positive and finite")
    ax, sizes = axes(ax), np.array(list(ratios.values()), float)
    bars = ax.barh(range(len(sizes)), sizes - 1, left=1, color=np.where(sizes < 1, "C1", "C0"))
    ax.bar_label(bars, [f"{x:.2g}×" if x < 10 else f"{x:,.0f}×" for x in sizes], padding=3)
    ax.axvline(1, color="black", lw=1)
    low, high = min(sizes.min(), 1), max(sizes.max(), 1)
    margin = max(high / low, 2) ** 0.17
    ax.set(xscale="log", xlim=(low / margin if low < 1 else 1, high * margin))
    ax.set_ylim(len(sizes) - 0.4, -0.6)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.set_xlabel(label, **PLAIN)
    name_ticks(ax.yaxis, len(sizes), list(ratios), _MOST_BARS)
    return ax
