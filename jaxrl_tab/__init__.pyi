from . import mdp, problems
from ._core.status import ConvergenceWarning, InvalidModelError, Status
from .io.gymnasium import from_gymnasium
from .mdp.planners import evaluate, solve
from .mdp.solution import Evaluation, Path, Solution
from .models.base import Model
from .models.mdp import MDP
from .models.names import Names
from .models.operator import OperatorMDP
from .models.sparse import SparseMDP
from .models.stacking import pad, stack
from .models.time_varying import TimeVarying

__all__ = [
    "MDP",
    "ConvergenceWarning",
    "Evaluation",
    "InvalidModelError",
    "Model",
    "Names",
    "OperatorMDP",
    "Path",
    "Solution",
    "SparseMDP",
    "Status",
    "TimeVarying",
    "evaluate",
    "from_gymnasium",
    "mdp",
    "pad",
    "problems",
    "solve",
    "stack",
]
