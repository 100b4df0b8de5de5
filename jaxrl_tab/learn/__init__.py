"""Agents that learn from experience, and the runner that trains thousands of them at once."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
