import json

import pytest
import typer

from benchmarks import __main__ as command
from benchmarks import cells, peers, timing


def test_a_row_reports_accuracy_for_every_peer(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        command,
        "cells",
        lambda *_: [cells.Cell("small", "grid", 4, 6), cells.Cell("other", "ring", 4, 6)],
    )
    monkeypatch.setattr(timing, "_MOST_REPEATS", 1)
    command.main("grid", output=tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    (row,) = report["rows"]
    assert row["error"] <= 1e-4
    assert len(row["peers"]) >= len(peers.INSTALLED)
    assert all(run["accurate"] for run in row["peers"].values())
    assert "small/grid/4x6x4/0.99" in capsys.readouterr().out


def test_a_filter_that_matches_nothing_is_refused():
    with pytest.raises(typer.BadParameter, match="no cell matches"):
        command.main("nothing")
