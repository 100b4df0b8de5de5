"""Monte Carlo tree search on an MDP or a simulator: once from given states, or as an agent."""

from jaxrl_tab.learn.search.agent import UCT
from jaxrl_tab.learn.search.planner import Search, uct

__all__ = ["UCT", "Search", "uct"]
