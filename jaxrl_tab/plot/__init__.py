"""Pictures of results. Each function draws on `ax`, or else on a new figure, and returns the axes.

They need the `plot` extra. Names are drawn as they are written, never as TeX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
