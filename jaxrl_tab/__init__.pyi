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
from .scale.chunked import iter_chunks, map_chunks
from .scale.host import on_host
from .scale.placement import shard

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
    "iter_chunks",
    "map_chunks",
    "mdp",
    "on_host",
    "pad",
    "problems",
    "shard",
    "solve",
    "stack",
]
