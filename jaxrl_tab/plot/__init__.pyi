from .games import payoff_region
from .grids import grid
from .hidden import alpha_vectors, beliefs
from .progress import convergence, curves
from .speed import ratios
from .states import values

__all__ = [
    "alpha_vectors",
    "beliefs",
    "convergence",
    "curves",
    "grid",
    "payoff_region",
    "ratios",
    "values",
]
