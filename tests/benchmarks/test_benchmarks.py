import json

import pytest
import typer

from benchmarks import __main__ as command
from benchmarks import cells, large, peers, timing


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


def test_a_suite_reports_its_fastest_peer_that_agrees(tmp_path, monkeypatch, capsys):
    runs = [("wrong", 1.0, [9.0]), ("slow", 8.0, [1.0]), ("fast", 6.0, [1.01])]
    row = ("a job", 2.0, *timing.best_peer(runs, [1.0, 5.0], allowed=0.1))
    monkeypatch.setattr(large, "rows", lambda: [row])
    command.main("^large", output=tmp_path / "report.json")
    assert "| a job | 2,000.0 | fast | 6,000.0 | 3.0x |" in capsys.readouterr().out
    with pytest.raises(RuntimeError, match="agree with none"):
        timing.best_peer(runs[:1], [1.0], allowed=0.1)
