from . import repeated, trees
from .cooperation import Coco, coco
from .correlated import Correlated, Weights, correlated_equilibrium
from .dominance import iterated_dominance
from .enumeration import nash_equilibria
from .exploitation import Exploitability, best_response_mdp, exploitability
from .matrix import Minimax, minimax
from .nash import Equilibrium, approximate_equilibrium, lemke_howson
from .responses import Responses, best_responses, pure_equilibria
from .security import Security, security_levels
from .solutions import GameEvaluation, GameSolution, ZeroSumSolution
from .stochastic import shapley_iteration

__all__ = [
    "Coco",
    "Correlated",
    "Equilibrium",
    "Exploitability",
    "GameEvaluation",
    "GameSolution",
    "Minimax",
    "Responses",
    "Security",
    "Weights",
    "ZeroSumSolution",
    "approximate_equilibrium",
    "best_response_mdp",
    "best_responses",
    "coco",
    "correlated_equilibrium",
    "exploitability",
    "iterated_dominance",
    "lemke_howson",
    "minimax",
    "nash_equilibria",
    "pure_equilibria",
    "repeated",
    "security_levels",
    "shapley_iteration",
    "trees",
]
