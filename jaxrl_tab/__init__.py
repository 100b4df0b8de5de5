"""Tabular reinforcement learning in JAX: batched, certified and differentiable."""

import lazy_loader

# The names are listed in __init__.pyi, and load on first use so that `--help` needs no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
