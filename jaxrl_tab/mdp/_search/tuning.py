"""The sizes at which one method gives way to another, as measured by the benchmarks."""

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


def sparse_effort(platform: str, states: int) -> tuple[int, int]:
    """Sweeps in one stride, and the steps that cost about as much as solving by dense algebra."""
    return (6, max(16, states // 4)) if platform == "cpu" else (16, 64)
