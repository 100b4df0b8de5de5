"""Read a text file piece by piece, with errors that give the line."""

import re
from typing import NoReturn

import charset_normalizer

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_SPACE = re.compile(r"\s*")
_PREVIEW = re.compile(r"\S{1,30}")


class FormatError(ValueError):
    """A file breaks the rules of its format."""


def decode(content: bytes) -> str:
    """The text, with "\\n" at the ends of its lines."""
    # Judging more than the opening would let unusual labels count against valid UTF-8.
    match = charset_normalizer.from_bytes(content, 1, 8, cp_isolation=_ENCODINGS).best()
    if match is None:
        raise FormatError("this is not text in UTF-8, UTF-16, UTF-32 or Windows-1252")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


class Scanner:
    """A place in a text, which is never on white space."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.skip_to(0)

    def skip_to(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        self.position = space.end() if space else position

    def take(self, pattern: str) -> str | None:
        """Pass over the pattern if it comes next, and return what it matched."""
        found = re.compile(pattern).match(self.text, self.position)
        if found is None:
            return None
        self.skip_to(found.end())
        return found.group()

    def expect(self, pattern: str, what: str) -> str:
        found = self.take(pattern)
        if found is None:
            self.unexpected(what)
        return found

    def unexpected(self, what: str) -> NoReturn:
        word = _PREVIEW.match(self.text, self.position)
        self.fail(f"expected {what}, but found {repr(word[0]) if word else 'the end of the file'}")

    def fail(self, cause: str, position: int | None = None) -> NoReturn:
        raise FormatError(f"line {self.line(position)}: {cause}")

    def line(self, position: int | None = None) -> int:
        """The line of a position; by default of this one. The end is on the last line of text."""
        position = self.position if position is None else position
        return self.text.count("\n", 0, min(position, len(self.text.rstrip()))) + 1
