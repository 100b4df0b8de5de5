from .bounds import blind_bound, informed_bound, qmdp_bound
from .evaluation import Evaluation
from .exact import value_iteration
from .graphs import policy_graph
from .optimization import Ascent, optimize_policy
from .pbvi import point_based
from .policies import AlphaVectors, Bound, Controller, Planned, Solution, act, value
from .simulation import Episodes, simulate

__all__ = [
    "AlphaVectors",
    "Ascent",
    "Bound",
    "Controller",
    "Episodes",
    "Evaluation",
    "Planned",
    "Solution",
    "act",
    "blind_bound",
    "informed_bound",
    "optimize_policy",
    "point_based",
    "policy_graph",
    "qmdp_bound",
    "simulate",
    "value",
    "value_iteration",
]
