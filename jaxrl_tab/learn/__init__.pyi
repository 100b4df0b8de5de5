from . import approx, bandits, bayes, features, games, search
from .control import DoubleQLearning, ExpectedSarsa, QLearning, Sarsa
from .environment import Environment
from .exploration import UCB1, Boltzmann, Choice, EpsilonGreedy, Exploration, Optimism
from .fixed import FixedPolicy
from .logs import collect, replay
from .model_based import CertaintyEquivalence, RMax
from .options import IntraOptionQLearning, SMDPQLearning
from .prediction import TD, KStepTD, MonteCarlo, TDLambda, batch_td
from .protocol import Agent, Task, Transition
from .rates import ByVisits, Harmonic, InverseSqrt, Polynomial
from .results import Curves, Training
from .traces import QLambda, SarsaLambda
from .training import train

__all__ = [
    "TD",
    "UCB1",
    "Agent",
    "Boltzmann",
    "ByVisits",
    "CertaintyEquivalence",
    "Choice",
    "Curves",
    "DoubleQLearning",
    "Environment",
    "EpsilonGreedy",
    "ExpectedSarsa",
    "Exploration",
    "FixedPolicy",
    "Harmonic",
    "IntraOptionQLearning",
    "InverseSqrt",
    "KStepTD",
    "MonteCarlo",
    "Optimism",
    "Polynomial",
    "QLambda",
    "QLearning",
    "RMax",
    "SMDPQLearning",
    "Sarsa",
    "SarsaLambda",
    "TDLambda",
    "Task",
    "Training",
    "Transition",
    "approx",
    "bandits",
    "batch_td",
    "bayes",
    "collect",
    "features",
    "games",
    "replay",
    "search",
    "train",
]
