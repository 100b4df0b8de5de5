"""A table whose states are split over devices."""

from jaxrl_tab.models.rows import Rows, Table


class SplitTable(Table):
    """A `Table` that searches only multiply by. To factor or compress it would gather it."""


def is_whole_table(rows: Rows) -> bool:
    """Whether the rows are a table that one device holds, so that dense algebra suits them."""
    return type(rows) is Table
