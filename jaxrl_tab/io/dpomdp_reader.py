"""Read the `.dpomdp` files of the MADP toolbox."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl_tab.io import _entries
from jaxrl_tab.io._model_file import AXES, ModelFile
from jaxrl_tab.io._notes import read_notes
from jaxrl_tab.io._statements import Items, Statement, line_statements, split_words
from jaxrl_tab.io._text import decode
from jaxrl_tab.models.decpomdp import MOST_AGENTS, DecPOMDP, by_agent
from jaxrl_tab.models.names import GameNames

_SETS = {"A": "actions", "Z": "observations"}
_AGENTS = re.compile(r"^[ \t]*+agents[ \t]*+:.*", re.IGNORECASE | re.MULTILINE)


def read_dpomdp(content: bytes, dtype: np.dtype) -> DecPOMDP:
    text = decode(content)
    file = _File(text, dtype)
    notes, agents = read_notes(text, file.noted(), dtype), file.agents.count
    names = file.named(notes)
    transitions = file.distributions("the transitions", file.entries("t"), "ASS")
    seen = file.distributions("the observations' probabilities", file.entries("o"), "ASZ")
    exact = (seen / seen.sum(-1, keepdims=True)).reshape(file.shape("ASZ"))
    paid = _entries.added_rewards(file.words, list(file.each_entry("r")), exact, agents)
    if abs(paid).max() > np.finfo(dtype).max:
        file.words.fail(file.tables["r"][-1].word, f"the rewards add up to too much for {dtype}")
    fields = file.arrays(transitions, paid, notes) | {"observations": seen.astype(dtype)}
    layouts = {"transitions": "SAS", "transition_rewards": "SAS", "observations": "ASZ"}
    for field, layout in (layouts | {"rewards": "SA"}).items():
        if field in fields:
            fields[field] = fields[field].reshape(file.shape(layout))
    return DecPOMDP(
        **fields | notes, num_agents=agents, names=None if names == GameNames() else names
    )


class _File(ModelFile):
    ending = "and then a colon and a number"

    def __init__(self, text: str, dtype: np.dtype) -> None:
        # Commas may separate the agents' names.
        words = split_words(_AGENTS.sub(lambda line: re.sub(r",(?!\d)", " ", line[0]), text))
        super().__init__(words, line_statements(words), dtype)
        self.agents = Items(words, self.header("agents"))
        if self.agents.count > MOST_AGENTS:
            words.fail(self.header("agents").word, f"the limit is {MOST_AGENTS} agents")
        self.items = {"S": Items(words, self.header("states"))}
        for field, kind in _SETS.items():
            header, axes = self.header(kind), self.axes(field)
            if len(header.items) != len(axes):
                cause = f"a line for each of the {len(axes)} agents, but has {len(header.items)}"
                words.fail(header.word, f"{kind} takes {cause}")
            for agent, (axis, line) in enumerate(zip(axes, header.items, strict=True)):
                own = Statement(f"{kind} of agent {agent}", line.start, (), line)
                self.items[axis] = Items(words, own)
        self.sizes = {axis: x.count for axis, x in self.items.items()}
        counts = {kind: math.prod(self.shape(x)) for x, kind in ({"S": "states"} | _SETS).items()}
        if excess := _entries.excess(**counts):
            words.fail(self.header(max(counts, key=counts.__getitem__)).word, excess)
        self.sets = {field: [self.items[axis] for axis in self.axes(field)] for field in "SAZ"}
        self.names = self.named({})

    def axes(self, fields: str) -> Sequence[str]:
        return by_agent(fields, self.agents.count)

    def located(self, statement: Statement) -> list[int | None]:
        pairs = zip(AXES[statement.keyword], statement.items, strict=False)
        return [item for field, at in pairs for item in self.joint(statement, field, at)]

    def joint(self, statement: Statement, field: str, given: range) -> list[int | None]:
        """An item for each agent, from one word for each, or from `*` or a joint index."""
        sets = self.sets[field]
        if len(given) == len(sets):
            return [items.find(at) for items, at in zip(sets, given, strict=True)]
        word = self.words.words[given.start] if len(given) == 1 else ""
        if word == "*":
            return [None] * len(sets)
        shape = [items.count for items in sets]
        if not re.fullmatch("[0-9]{1,100}", word) or int(word) >= math.prod(shape):
            wanted = "one state or *"
            if field != "S":
                wanted = f"{_SETS[field]} for {len(sets)} agents, * or a joint index"
                wanted += f" from 0 to {math.prod(shape) - 1}"
            found = " ".join(self.words.words[given.start : given.stop])[:40]
            self.words.fail(statement.word, f"expected {wanted}, but found {found!r}")
        return list(map(int, np.unravel_index(int(word), shape)))

    def noted(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        notes = super().noted() | {"agents": ("names", (self.agents.count,))}
        for field, kind in _SETS.items():
            notes |= {f"{kind}_{i}": ("names", (n,)) for i, n in enumerate(self.shape(field))}
        return notes | dict.fromkeys(("title", "comment"), ("names", ()))

    def named(self, notes: dict[str, Any]) -> GameNames:
        """Takes the names out of `notes`. If only some agents have names, the rest get indices."""
        names = {key: notes.pop(key, "") for key in ("title", "comment")}
        for field, kind in _SETS.items():
            own = [notes.pop(f"{kind}_{i}", x.names) for i, x in enumerate(self.sets[field])]
            pairs = zip(own, self.shape(field), strict=True)
            names[kind] = [labels or range(count) for labels, count in pairs] if any(own) else None
        players, states = notes.pop("agents", self.agents.names), self.items["S"].names
        return GameNames(players, states=notes.pop("states", states), **names)
