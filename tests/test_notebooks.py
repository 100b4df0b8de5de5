import json
import os
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
each_notebook = pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)


def outputs(notebook):
    return [output for cell in notebook["cells"] for output in cell.get("outputs", [])]


def kinds(notebook):
    """A warning or a stray result is a kind of its own."""
    return [x.get("name") or "image/png" in x.get("data", {}) for x in outputs(notebook)]


@each_notebook
def test_notebook_is_stored_small_and_clean_with_its_figures(path):
    text = path.read_text(encoding="utf-8")
    notebook = json.loads(text)
    assert set(kinds(notebook)) == {"stdout", True}
    code = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert not any(cell["metadata"] for cell in code)
    assert not re.search(r"site-packages|\.py:\d", text)
    assert len(text) < 250_000


@pytest.mark.notebook
@each_notebook
def test_notebook_runs_and_draws_what_is_stored(path, monkeypatch):
    from notebooks.refresh import executed

    monkeypatch.delenv("XLA_FLAGS")  # The tests' flags make long runs slow.
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    stored = json.loads(path.read_text(encoding="utf-8"))
    assert kinds(executed(path)).count(True) == kinds(stored).count(True)
