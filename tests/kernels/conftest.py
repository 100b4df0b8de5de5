import pytest

from jaxrl_tab import _kernels
from tests import support
from tests.kernels import emulation


@pytest.fixture
def jit(monkeypatch):
    """Compile with the kernels, which are interpreted if there is no GPU."""
    launch = pytest.importorskip("jaxrl_tab._kernels.launch", exc_type=ImportError)
    if not _kernels.available():
        monkeypatch.setattr(launch, "launch", emulation.interpret)
        monkeypatch.setattr(_kernels, "available", lambda: True)
    with support.tuned_for("cuda") as jit:
        yield jit
