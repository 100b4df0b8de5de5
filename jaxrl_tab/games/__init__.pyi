from . import repeated, trees
from .exploitation import best_response_mdp, exploitability
from .matrix import Minimax, minimax
from .security import Security, security_levels
from .solutions import GameEvaluation, GameSolution, ZeroSumSolution

__all__ = [
    "GameEvaluation",
    "GameSolution",
    "Minimax",
    "Security",
    "ZeroSumSolution",
    "best_response_mdp",
    "exploitability",
    "minimax",
    "repeated",
    "security_levels",
    "trees",
]
