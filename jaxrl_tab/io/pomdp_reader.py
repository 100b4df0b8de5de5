"""Read Cassandra's `.pomdp` files, and their form for MDPs, which has no observations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl_tab.io import _entries
from jaxrl_tab.io._model_file import AXES, ModelFile
from jaxrl_tab.io._notes import read_notes
from jaxrl_tab.io._statements import SETS, Items, Statement, split_words, statements
from jaxrl_tab.io._text import decode
from jaxrl_tab.models.mdp import MDP
from jaxrl_tab.models.names import Names
from jaxrl_tab.models.pomdp import POMDP


def read_pomdp(content: bytes, dtype: np.dtype) -> POMDP | MDP:
    text = decode(content)
    file = _File(text, dtype)
    notes = read_notes(text, file.noted(), dtype)
    transitions = file.distributions("the transitions", file.entries("t"), "ASS")
    observations = np.ones((*transitions.shape[:2], 1))
    if file.hidden:
        seen = file.entries("o")
        observations = file.distributions("the observations' probabilities", seen, "ASZ")
    paid = _entries.transition_rewards(file.words, file.entries("r"), observations)
    fields = file.arrays(transitions, paid, notes)
    fields |= {"observations": observations.astype(dtype)} if file.hidden else {}
    names = Names(*(notes.pop(kind, getattr(file.names, kind)) for kind in SETS))
    return (POMDP if file.hidden else MDP)(
        **fields | notes, names=None if names == Names() else names
    )


class _File(ModelFile):
    ending = "and no colon after them"

    def __init__(self, text: str, dtype: np.dtype) -> None:
        words = split_words(text)
        super().__init__(words, statements(words), dtype)
        self.hidden = "observations" in self.headers or bool(self.tables["o"])
        declared = [Items(self.words, self.header(kind)) for kind in SETS[: 2 + self.hidden]]
        self.items = dict(zip("SAZ", declared, strict=False))
        self.sizes = {"Z": 1} | {axis: x.count for axis, x in self.items.items()}
        self.names = Names(*(x.names for x in declared))
        if cause := _entries.excess(*(self.sizes[axis] for axis in "SAZ")):
            self.words.fail(self.header(max(declared, key=lambda x: x.count).kind).word, cause)

    def axes(self, fields: str) -> Sequence[str]:
        return fields

    def located(self, statement: Statement) -> list[int | None]:
        return [
            self.items[axis].find(at) if axis in self.items else self.unobserved(at)
            for axis, at in zip(AXES[statement.keyword], statement.items, strict=False)
        ]

    def noted(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        return {
            **super().noted(),
            **{x.kind: ("names", (x.count,)) for x in self.items.values()},
            **({} if self.hidden else {"legal": ("flags", self.shape("SA"))}),
            "initial": ("numbers", self.shape("S")),
        }

    def unobserved(self, at: int) -> Any:
        if self.words.words[at] != "*":
            self.words.refuse(at, "is in the place of an observation, but none are declared")
