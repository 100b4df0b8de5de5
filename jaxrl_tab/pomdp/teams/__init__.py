"""Planning for a `DecPOMDP`: a team whose agents each act on their own observations."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
