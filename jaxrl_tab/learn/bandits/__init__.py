"""Confidence intervals, indices and agents for multi-armed bandits.

The agents run under `tab.learn.train` on `tab.problems.bandit`, or on any model with a discount of
0, in which each observation is a bandit of its own.
"""

from jaxrl_tab.learn.bandits.gittins import Gittins
from jaxrl_tab.learn.bandits.hoeffding import (
    epsilon_best_samples,
    hoeffding_interval,
    hoeffding_samples,
)
from jaxrl_tab.learn.bandits.identification import SuccessiveElimination, UniformSampling
from jaxrl_tab.learn.bandits.indices import GittinsIndex, bernoulli_gittins_index, gittins_indices
from jaxrl_tab.learn.bandits.regret import UCB1, BetaThompson, GaussianThompson

__all__ = [
    "UCB1",
    "BetaThompson",
    "GaussianThompson",
    "Gittins",
    "GittinsIndex",
    "SuccessiveElimination",
    "UniformSampling",
    "bernoulli_gittins_index",
    "epsilon_best_samples",
    "gittins_indices",
    "hoeffding_interval",
    "hoeffding_samples",
]
