"""Learning with a prior over the model: exactly, by posterior sampling, and by BEETLE."""

from jaxrl_tab.learn.bayes.beetle import Beetle, BeetlePlan, plan_beetle
from jaxrl_tab.learn.bayes.dirichlet import Dirichlet
from jaxrl_tab.learn.bayes.finite import hidden_model
from jaxrl_tab.learn.bayes.sampling import PosteriorSampling

__all__ = ["Beetle", "BeetlePlan", "Dirichlet", "PosteriorSampling", "hidden_model", "plan_beetle"]
