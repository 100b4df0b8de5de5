from . import teams
from .beliefs import (
    Belief,
    Beliefs,
    StatePath,
    filter_beliefs,
    log_likelihood,
    most_likely_states,
    smooth_beliefs,
    update_belief,
)
from .bounds import blind_bound, informed_bound, qmdp_bound
from .em import Fit, fit_em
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
    "Belief",
    "Beliefs",
    "Bound",
    "Controller",
    "Episodes",
    "Evaluation",
    "FilteredPSR",
    "Fit",
    "Planned",
    "Solution",
    "StatePath",
    "act",
    "blind_bound",
    "filter_beliefs",
    "filter_psr",
    "fit_em",
    "informed_bound",
    "learn_psr",
    "log_likelihood",
    "most_likely_states",
    "optimize_policy",
    "point_based",
    "policy_graph",
    "predict_psr",
    "qmdp_bound",
    "simulate",
    "smooth_beliefs",
    "teams",
    "to_psr",
    "update_belief",
    "value",
    "value_iteration",
]
