"""The reference matches the docstrings, and every link leads somewhere."""

import re
from pathlib import Path

import pytest

from docs import build_api

ROOT = Path(__file__).parents[1]


def test_the_api_reference_is_up_to_date():
    pytest.importorskip("matplotlib")
    written = {x.name: x.read_text(encoding="utf-8") for x in build_api.FOLDER.glob("*.md")}
    stale = {name for name, _ in written.items() ^ build_api.pages().items()}
    assert not stale, "run python docs/build_api.py"


def test_links_between_pages_lead_to_a_file_and_heading():
    broken, count = [], 0
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target, count = page.parent / file if file else page, count + 1
            if target.exists() and anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.M)
                if anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles]:
                    continue
            if anchor or not target.exists():
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken
    assert count > 50
