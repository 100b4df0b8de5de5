"""Read Cassandra's `.pomdp` files, and their form for MDPs, which has no observations."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl_tab.io import _entries
from jaxrl_tab.io._entries import Entries, Entry
from jaxrl_tab.io._notes import read_notes
from jaxrl_tab.io._numbers import Chosen
from jaxrl_tab.io._statements import SETS, TABLES, Items, Statement, split_words, statements
from jaxrl_tab.io._text import decode
from jaxrl_tab.models.mdp import MDP
from jaxrl_tab.models.names import Names
from jaxrl_tab.models.pomdp import POMDP

_AXES = {"t": "ASS", "o": "ASZ", "r": "ASSZ"}
_FILLS = {"uniform": "a row or matrix", "reset": "rows of T", "identity": "a square matrix"}
_SIGNS = {"reward": 1, "rewards": 1, "cost": -1, "costs": -1}


def read_pomdp(content: bytes, dtype: np.dtype) -> POMDP | MDP:
    text = decode(content)
    file = _File(text, dtype)
    notes = read_notes(text, _noted(file), dtype)
    discount, sign = file.discount(), file.sign()
    transitions = file.distributions("the transitions", file.entries("t"), "ASS")
    observations = np.ones((*transitions.shape[:2], 1))
    if file.hidden:
        seen = file.entries("o")
        observations = file.distributions("the observations' probabilities", seen, "ASZ")
    # Adding 0 removes negative zeros.
    paid = sign * _entries.transition_rewards(file.words, file.entries("r"), observations) + 0
    fields: dict[str, Any] = {"discount": discount, "initial": file.start}
    if notes.pop("transition_rewards", False):
        fields["transition_rewards"] = np.broadcast_to(paid, transitions.shape).swapaxes(0, 1)
        paid = np.zeros((1, 1, 1))
    fields["rewards"] = _entries.expected_rewards(paid, transitions).T
    fields["transitions"] = transitions.swapaxes(0, 1)
    fields |= {"observations": observations} if file.hidden else {}
    fields = {name: np.array(x, dtype, order="C") for name, x in fields.items() if x is not None}
    names = Names(*(notes.pop(kind, getattr(file.names, kind)) for kind in SETS))
    return (POMDP if file.hidden else MDP)(
        **fields | notes, names=None if names == Names() else names
    )


def _noted(file: "_File") -> dict[str, tuple[str, tuple[int, ...]]]:
    states, actions = file.sizes["S"], file.sizes["A"]
    return {
        **{x.kind: ("names", (x.count,)) for x in file.items.values()},
        **({} if file.hidden else {"legal": ("flags", (states, actions))}),
        "terminal": ("flags", (states,)),
        "terminal_values": ("numbers", (states,)),
        "initial": ("numbers", (states,)),
        "transition_rewards": ("flags", ()),
    }


class _File:
    def __init__(self, text: str, dtype: np.dtype) -> None:
        self.words, self.dtype = split_words(text), dtype
        self.headers: dict[str, Statement] = {}
        self.tables: dict[str, list[Statement]] = {keyword: [] for keyword in TABLES}
        for statement in statements(self.words):
            if statement.keyword in TABLES:
                self.tables[statement.keyword].append(statement)
            elif self.headers.setdefault(statement.keyword.split()[0], statement) != statement:
                self.words.refuse(statement.word, "is declared twice")
        self.hidden = "observations" in self.headers or bool(self.tables["o"])
        declared = [Items(self.words, self.header(kind)) for kind in SETS[: 2 + self.hidden]]
        self.items = dict(zip("SAZ", declared, strict=False))
        self.sizes = {"Z": 1} | {axis: x.count for axis, x in self.items.items()}
        self.names = Names(*(x.names for x in declared))
        if cause := _entries.excess(*(self.sizes[axis] for axis in "SAZ")):
            self.words.fail(self.header(max(declared, key=lambda x: x.count).kind).word, cause)

    def header(self, keyword: str) -> Statement:
        if keyword not in self.headers:
            self.words.fail(len(self.words.words), f"the file ends without '{keyword}:'")
        return self.headers[keyword]

    def only_word(self, statement: Statement) -> str:
        return self.words.words[statement.body[0]].lower() if len(statement.body) == 1 else ""

    def numbers(self, indices: Sequence[int], probabilities: bool) -> np.ndarray:
        chosen = Chosen(self.words, indices)
        values = chosen.numbers()
        if probabilities and (wrong := (values < 0) | (values > 1 + _entries.SLACK)).any():
            chosen.refuse(int(wrong.argmax()), "is not a probability from 0 to 1")
        chosen.rounded(values, self.dtype)
        return values

    def discount(self) -> float:
        statement = self.header("discount")
        values = self.numbers(statement.body, False)
        if len(values) != 1 or not 0 <= values[0] <= 1:
            self.words.fail(statement.word, "discount takes one number from 0 to 1")
        return values[0]

    def sign(self) -> int:
        statement = self.headers.get("values")
        if statement and self.only_word(statement) not in _SIGNS:
            self.words.fail(statement.word, "values takes one word, reward or cost")
        return _SIGNS[self.only_word(statement)] if statement else 1

    @functools.cached_property
    def start(self) -> np.ndarray | None:
        """None stands for the uniform distribution."""
        statement, states = self.headers.get("start"), self.items["S"]
        if statement is None:
            return None
        given = [self.words.words[i] for i in statement.body]
        named = bool(given) and given[0] in (states.names or ())
        if statement.keyword == "start" and not named:
            if self.only_word(statement) == "uniform":
                return None
            is_index = len(given) == 1 and (states.count > 1 or given[0] == "0")
            if not is_index:
                self.check_count(statement, (states.count,))
                entry = Entry(statement.word, self.numbers(statement.body, True))
                return self.distributions("the start's probabilities", {(None,): entry}, "S")
        listed = np.zeros(states.count, bool)
        for state in {states.find(at) for at in statement.body}:
            listed[state] = True
        listed ^= statement.keyword == "start exclude"
        if not listed.any():
            self.words.fail(statement.word, "this leaves no state to start in")
        return listed / listed.sum()

    def distributions(self, what: str, entries: Entries, axes: str) -> np.ndarray:
        shape = [self.sizes[axis] for axis in axes]
        table = _entries.distributions(self.words, what, entries, shape, axes, self.names)
        _entries.renormalise(table, self.dtype)
        return table

    def entries(self, keyword: str) -> Entries:
        axes, entries = _AXES[keyword], {}
        shape = tuple(self.sizes[axis] for axis in axes)
        finders = [self.items[x].find if x in self.items else self.unobserved for x in axes]
        numeric, places = [], list[int]()
        for statement in self.tables[keyword]:
            if len(statement.items) > len(axes):
                cause = f"{keyword.upper()} has at most {len(axes)} fields, and no colon after them"
                self.words.fail(statement.word, cause)
            items = [find(at) for find, at in zip(finders, statement.items, strict=False)]
            rest = shape[len(items) :]
            index, word = (*items, *[None] * len(rest)), self.only_word(statement)
            if keyword != "r" and word in _FILLS:
                entries[index] = Entry(statement.word, self.pattern(statement, word, rest))
                continue
            self.check_count(statement, rest)
            numeric.append((index, statement.word, len(places), rest))
            places += statement.body
        values = self.numbers(places, keyword != "r")
        for index, at, first, rest in numeric:
            size = math.prod(rest)
            value = values[first] if size == 1 else values[first : first + size].reshape(rest)
            if index not in entries or entries[index].word < at:
                entries[index] = Entry(at, value)
        return entries

    def unobserved(self, at: int) -> None:
        if self.words.words[at] != "*":
            self.words.refuse(at, "is in the place of an observation, but none are declared")

    def pattern(self, statement: Statement, word: str, shape: tuple[int, ...]) -> Any:
        if word == "uniform" and shape:
            return 1 / shape[-1]
        if word == "reset" and shape and statement.keyword == "t":
            return 1 / shape[-1] if self.start is None else self.start
        if word != "identity" or shape != (self.sizes["S"],) * 2:
            self.words.refuse(statement.body[0], f"can only fill {_FILLS[word]}")
        return self.identity

    @functools.cached_property
    def identity(self) -> np.ndarray:
        return np.eye(self.sizes["S"], dtype=bool)

    def check_count(self, statement: Statement, shape: tuple[int, ...]) -> None:
        if len(statement.body) != math.prod(shape):
            # A stray word is the likelier cause.
            Chosen(self.words, statement.body).numbers()
            wanted = " × ".join(f"{x:,}" for x in shape if x > 1)
            self.words.fail(
                statement.word,
                f"this {self.words.words[statement.word]} takes "
                f"{wanted + ' numbers' if wanted else '1 number'}, but has {len(statement.body):,}",
            )
