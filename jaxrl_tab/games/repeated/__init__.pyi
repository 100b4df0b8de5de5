from .automaton import Automaton, stack
from .bargaining import Agreement, littman_stone
from .equilibria import Verdict, check_nash, check_subgame_perfect
from .payoffs import Outcome, average_payoffs, evaluate
from .regions import Polygon, enforceable_region, feasible_region
from .responses import best_response_mdp
from .round_robin import Standings, tournament
from .strategies import always, grim, memory_one, pavlov, tit_for_tat
from .thresholds import Threshold, least_discount

__all__ = [
    "Agreement",
    "Automaton",
    "Outcome",
    "Polygon",
    "Standings",
    "Threshold",
    "Verdict",
    "always",
    "average_payoffs",
    "best_response_mdp",
    "check_nash",
    "check_subgame_perfect",
    "enforceable_region",
    "evaluate",
    "feasible_region",
    "grim",
    "least_discount",
    "littman_stone",
    "memory_one",
    "pavlov",
    "stack",
    "tit_for_tat",
    "tournament",
]
