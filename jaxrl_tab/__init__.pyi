from . import games, learn, mdp, plot, pomdp, problems
from ._core.status import ConvergenceWarning, InvalidModelError, Status
from ._dispatch import evaluate, solve
from .io.conversions import from_mdptoolbox, from_quantecon
from .io.exports import to_frame
from .io.files import load, save
from .io.gymnasium import from_gymnasium, to_gymnasium
from .io.table_reader import from_table
from .mdp.solution import Evaluation, Path, Solution
from .models.base import Model
from .models.decpomdp import DecPOMDP
from .models.mdp import MDP
from .models.names import GameNames, Names
from .models.normal_form import NormalFormGame
from .models.operator import OperatorMDP
from .models.pomdp import POMDP
from .models.sparse import SparseMDP
from .models.stacking import pad, stack
from .models.stochastic_games import StochasticGame, ZeroSumGame
from .models.time_varying import TimeVarying
from .scale.chunked import iter_chunks, map_chunks
from .scale.host import on_host
from .scale.placement import shard

__all__ = [
    "MDP",
    "POMDP",
    "ConvergenceWarning",
    "DecPOMDP",
    "Evaluation",
    "GameNames",
    "InvalidModelError",
    "Model",
    "Names",
    "NormalFormGame",
    "OperatorMDP",
    "Path",
    "Solution",
    "SparseMDP",
    "Status",
    "StochasticGame",
    "TimeVarying",
    "ZeroSumGame",
    "evaluate",
    "from_gymnasium",
    "from_mdptoolbox",
    "from_quantecon",
    "from_table",
    "games",
    "iter_chunks",
    "learn",
    "load",
    "map_chunks",
    "mdp",
    "on_host",
    "pad",
    "plot",
    "pomdp",
    "problems",
    "save",
    "shard",
    "solve",
    "stack",
    "to_frame",
    "to_gymnasium",
]
