from .bounds import blind_bound, informed_bound, qmdp_bound
from .evaluation import Evaluation
from .exact import value_iteration
from .graphs import policy_graph
from .optimization import Ascent, optimize_policy
from .pbvi import point_based
from .policies import AlphaVectors, Bound, Controller, Planned, Solution, act, value
from .psr import PSR
from .psr_conversion import to_psr
from .psr_filtering import FilteredPSR, filter_psr, predict_psr
from .psr_learning import learn_psr
from .simulation import Episodes, simulate

__all__ = [
    "PSR",
    "AlphaVectors",
    "Ascent",
    "Bound",
    "Controller",
    "Episodes",
    "Evaluation",
    "FilteredPSR",
    "Planned",
    "Solution",
    "act",
    "blind_bound",
    "filter_psr",
    "informed_bound",
    "learn_psr",
    "optimize_policy",
    "point_based",
    "policy_graph",
    "predict_psr",
    "qmdp_bound",
    "simulate",
    "to_psr",
    "value",
    "value_iteration",
]
