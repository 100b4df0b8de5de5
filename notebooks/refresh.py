"""Run notebooks and store their outputs, without timings: python notebooks/refresh.py FILE..."""

import sys
from pathlib import Path

import nbclient
import nbformat


def executed(path):
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, timeout=300, record_timing=False, coalesce_streams=True)
    notebook.metadata.language_info = {"name": "python"}
    return notebook


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        nbformat.write(executed(path), path)
