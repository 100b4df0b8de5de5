from .policies import AlphaVectors, Controller, Solution, act, value

__all__ = [
    "AlphaVectors",
    "Controller",
    "Solution",
    "act",
    "value",
]
