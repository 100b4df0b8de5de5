"""Learning with function approximation. `tab.learn.features` has the features."""

from jaxrl_tab.learn.approx.expected import expected_updates
from jaxrl_tab.learn.approx.fitted import fitted_q_iteration, lspi
from jaxrl_tab.learn.approx.fitted_model import fit_model
from jaxrl_tab.learn.approx.gradient import (
    GTD,
    GTD2,
    TDC,
    GreedyGQ,
    ResidualGradient,
    ResidualQLearning,
)
from jaxrl_tab.learn.approx.least_squares import lstd
from jaxrl_tab.learn.approx.network import Network
from jaxrl_tab.learn.approx.pace import Relative
from jaxrl_tab.learn.approx.reduction import reduced_mdp, solve_reduced
from jaxrl_tab.learn.approx.results import Fit
from jaxrl_tab.learn.approx.semi_gradient import TD, QLearning
from jaxrl_tab.learn.approx.softmax import policy_gradient

__all__ = [
    "GTD",
    "GTD2",
    "TD",
    "TDC",
    "Fit",
    "GreedyGQ",
    "Network",
    "QLearning",
    "Relative",
    "ResidualGradient",
    "ResidualQLearning",
    "expected_updates",
    "fit_model",
    "fitted_q_iteration",
    "lspi",
    "lstd",
    "policy_gradient",
    "reduced_mdp",
    "solve_reduced",
]
