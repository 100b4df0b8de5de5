"""Inverse reinforcement learning: find rewards that explain what a demonstrator did."""

from jaxrl_tab.learn.inverse._fit import Fit
from jaxrl_tab.learn.inverse.demonstrations import counts
from jaxrl_tab.learn.inverse.estimators import maximum_causal_entropy, maximum_likelihood
from jaxrl_tab.learn.inverse.judging import regret, with_rewards

__all__ = [
    "Fit",
    "counts",
    "maximum_causal_entropy",
    "maximum_likelihood",
    "regret",
    "with_rewards",
]
