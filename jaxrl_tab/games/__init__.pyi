from . import repeated, trees
from .cooperation import Coco, coco
from .correlated import Correlated, Weights, correlated_equilibrium
from .exploitation import best_response_mdp, exploitability
from .matrix import Minimax, minimax
from .nash import Equilibrium, approximate_equilibrium, lemke_howson
from .security import Security, security_levels
from .solutions import GameEvaluation, GameSolution, ZeroSumSolution

__all__ = [
    "Coco",
    "Correlated",
    "Equilibrium",
    "GameEvaluation",
    "GameSolution",
    "Minimax",
    "Security",
    "Weights",
    "ZeroSumSolution",
    "approximate_equilibrium",
    "best_response_mdp",
    "coco",
    "correlated_equilibrium",
    "exploitability",
    "lemke_howson",
    "minimax",
    "repeated",
    "security_levels",
    "trees",
]
