"""The sizes at which one method gives way to another."""

from typing import NamedTuple

from jaxrl_tab import _kernels
from jaxrl_tab.mdp.solution import Path

LANES = 64
"""With fewer problems side by side, the CPU compiler does not vectorise the elimination."""


def fused_path(platform: str, states: int) -> Path | None:
    """The fused search that suits a size, if any."""
    if states <= (32 if platform == "cpu" else 6):
        return Path.LANES
    if platform == "cuda" and states <= _kernels.MAX_STATES and _kernels.available():
        return Path.KERNEL
    return Path.LANES if states <= 16 else None


class SparseEffort(NamedTuple):
    """How to sweep compressed rows."""

    widths: tuple[int, ...]
    """The numbers of successors to compile for. Beyond the last, dense products are faster."""
    stride: int
    """A step takes three strides of this many sweeps, and then a backup."""
    unroll: int
    budget: int
    """The steps that cost about as much as solving by dense algebra."""


def sparse_effort(platform: str, states: int) -> SparseEffort:
    widest = 4 if states < 96 else 8 if states < 192 else 16 if states < 512 else 32
    if platform == "cpu":
        widths = tuple(width for width in (1, 3, 4, 8, 16, 32) if width <= widest)
        return SparseEffort(widths, stride=6, unroll=1, budget=max(16, states // 4))
    # Launches cost more than the sweeps themselves, so padding is cheap and loops are dear.
    return SparseEffort(tuple(sorted({1, 4, widest})), stride=12, unroll=6, budget=64)


def linear_effort(platform: str, states: int) -> SparseEffort:
    """With no policy to improve between steps, long strides extrapolate better."""
    effort = sparse_effort(platform, states)
    return effort._replace(stride=18, budget=max(8, effort.budget // 3))
