from .equilibrium import jesp
from .policies import act
from .results import Equilibrium, Evaluation, Solution

__all__ = ["Equilibrium", "Evaluation", "Solution", "act", "jesp"]
