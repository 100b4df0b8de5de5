"""What `.pomdp` and `.dpomdp` files share, once they are split into statements."""

import abc
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxrl_tab.io import _entries
from jaxrl_tab.io._entries import Entries, Entry, Index
from jaxrl_tab.io._numbers import Chosen, Words
from jaxrl_tab.io._statements import TABLES, Items, Statement
from jaxrl_tab.models.names import GameNames, Names

AXES = {"t": "ASS", "o": "ASZ", "r": "ASSZ"}
_FILLS = {"uniform": "a row or matrix", "reset": "rows of T", "identity": "a square matrix"}
_FEW_NAMES = 8
_SIGNS = {"reward": 1, "rewards": 1, "cost": -1, "costs": -1}


class ModelFile(abc.ABC):
    """A subclass reads the declarations, which give the items, sizes and names."""

    ending: str
    """What follows a table's fields, for messages."""
    items: dict[str, Items]
    sizes: dict[str, int]
    names: Names | GameNames

    def __init__(self, words: Words, statements: Iterable[Statement], dtype: np.dtype) -> None:
        self.words, self.dtype = words, dtype
        self.headers: dict[str, Statement] = {}
        self.tables: dict[str, list[Statement]] = {keyword: [] for keyword in TABLES}
        for statement in statements:
            if statement.keyword in TABLES:
                self.tables[statement.keyword].append(statement)
            elif self.headers.setdefault(statement.keyword.split()[0], statement) != statement:
                self.words.refuse(statement.word, "is declared twice")

    @abc.abstractmethod
    def axes(self, fields: str) -> Sequence[str]:
        """The axes of the table that has these fields, such as "ASZ"."""

    @abc.abstractmethod
    def located(self, statement: Statement) -> list[int | None]:
        """The item that a statement gives for each of its table's first axes."""

    def shape(self, fields: str) -> tuple[int, ...]:
        return tuple(self.sizes[axis] for axis in self.axes(fields))

    def noted(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The notes that any model may have."""
        return {
            "states": ("names", self.shape("S")),
            "terminal": ("flags", self.shape("S")),
            "terminal_values": ("numbers", self.shape("S")),
            "transition_rewards": ("flags", ()),
        }

    def arrays(self, transitions: np.ndarray, paid: np.ndarray, notes: dict[str, Any]) -> Any:
        """The fields of an MDP, from `[A, S, S]` transitions and what is paid for them."""
        # Adding 0 removes negative zeros.
        paid, fields = self.sign() * paid + 0, {"discount": self.discount(), "initial": self.start}
        if notes.pop("transition_rewards", False):
            fields["transition_rewards"] = np.broadcast_to(paid, transitions.shape).swapaxes(0, 1)
            paid = np.zeros((1, 1, 1))
        fields["rewards"] = _entries.expected_rewards(paid, transitions).T
        fields["transitions"] = transitions.swapaxes(0, 1)
        return {
            name: np.array(x, self.dtype, order="C") for name, x in fields.items() if x is not None
        }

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

    def distributions(self, what: str, entries: Entries, fields: str) -> np.ndarray:
        """The table, with one axis for each field."""
        shape, given = self.shape(fields), self.axes(fields[:-1])
        table = _entries.distributions(self.words, what, entries, shape, given, self.names)
        table = table.reshape([math.prod(self.shape(field)) for field in fields])
        _entries.renormalise(table, self.dtype)
        return table

    def entries(self, keyword: str) -> Entries:
        return dict(self.each_entry(keyword))

    def each_entry(self, keyword: str) -> Iterator[tuple[Index, Entry]]:
        """In the file's order. The numbers of all of them are converted at once."""
        fields, parts, places = AXES[keyword], [], list[int]()
        shape = self.shape(fields)
        for statement in self.tables[keyword]:
            if len(statement.items) > len(fields):
                cause = f"{keyword.upper()} has at most {len(fields)} fields, {self.ending}"
                self.words.fail(statement.word, cause)
            items, word = self.located(statement), self.only_word(statement)
            rest, fill = shape[len(items) :], None
            if keyword != "r" and word in _FILLS:
                fill = self.pattern(statement, word, rest)
            else:
                self.check_count(statement, rest)
            parts.append(((*items, *[None] * len(rest)), statement.word, fill, len(places), rest))
            places += statement.body if fill is None else ()
        values = self.numbers(places, keyword != "r")
        for index, at, value, first, rest in parts:
            if value is None:
                size = math.prod(rest)
                value = values[first] if size == 1 else values[first : first + size].reshape(rest)
            yield index, Entry(at, value)

    def pattern(self, statement: Statement, word: str, shape: tuple[int, ...]) -> Any:
        if word == "uniform" and shape:
            return 1 / math.prod(self.shape(AXES[statement.keyword][-1]))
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
                f"{wanted + ' numbers' if wanted else '1 number'}, but has {len(statement.body):,}"
                + self.count_hint(statement),
            )

    def count_hint(self, statement: Statement) -> str:
        """The likely cause of a wrong count: a missing field, or a stray word in a declaration."""
        left = AXES.get(statement.keyword, "S")[
            len(statement.items) * (statement.keyword in AXES) :
        ]
        if statement.keyword == "r" and left == "Z" and len(statement.body) == 1:
            return "; for one number, add the observation's field, such as ': *'"
        sets = [self.items[axis] for axis in dict.fromkeys(self.axes(left)) if axis in self.items]
        return "".join(
            f"; the {x.kind} are declared as {' '.join(x.names)[:100]!r}"
            for x in sets
            if x.names and x.count <= _FEW_NAMES
        )
