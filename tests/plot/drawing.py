"""Results made without a solver, which would have to compile, and what a picture holds."""

import io

import numpy as np
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from matplotlib.text import Text

import jaxrl_tab as tab


def new_axes():
    return Figure(layout="constrained", dpi=40).subplots()


def solution_of(q_values, **fields):
    q_values, zero = np.asarray(q_values, float), np.zeros(())
    scalars = dict.fromkeys(["start_value", "error_bound", "steps", "status", "path"], zero)
    tables = {"values": q_values.max(-1), "q_values": q_values, "policy": q_values.argmax(-1)}
    return tab.Solution(**scalars | tables | fields)


def texts(ax):
    """What is written when the figure is rendered, with a check that none of it is read as TeX."""
    ax.figure.savefig(io.BytesIO(), format="raw")
    found = [x for x in ax.figure.findobj(Text) if x.get_visible()]
    assert not any("$" in x.get_text() and x.get_parse_math() for x in found)
    return [x.get_text() for x in found]


def arrows(ax):
    """The step (down, right) that is drawn in each cell (row, column)."""
    return {
        (int(y), int(x)): (int(np.sign(v)), int(np.sign(u)))
        for quiver in ax.findobj(Quiver)
        for x, y, u, v in zip(quiver.X, quiver.Y, quiver.U, quiver.V, strict=True)
    }
