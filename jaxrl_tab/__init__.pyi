from . import mdp, problems
from ._core.status import ConvergenceWarning, InvalidModelError, Status
from .io.gymnasium import from_gymnasium
from .mdp.planners import evaluate, solve
from .mdp.solution import Evaluation, Path, Solution
from .models.mdp import MDP
from .models.names import Names
from .models.stacking import pad, stack

__all__ = [
    "MDP",
    "ConvergenceWarning",
    "Evaluation",
    "InvalidModelError",
    "Names",
    "Path",
    "Solution",
    "Status",
    "evaluate",
    "from_gymnasium",
    "mdp",
    "pad",
    "problems",
    "solve",
    "stack",
]
