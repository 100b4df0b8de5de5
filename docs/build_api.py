"""Write docs/api/ from the docstrings: `python docs/build_api.py`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import jaxrl_tab

FOLDER = Path(__file__).parent / "api"
_SECTION = re.compile(
    r"^(Args|Attributes|Returns|Yields|Raises|Example):\n((?:(?:    .*)?\n)+)", re.M
)


class _Text(str):
    def __repr__(self) -> str:
        return self


def _signature(name: str, function: Any) -> str:
    """Without annotations, which print differently in each version of JAX."""

    def plain(x: inspect.Parameter) -> inspect.Parameter:
        shown = x.default.__name__ if inspect.isroutine(x.default) else repr(x.default)
        default = x.default if x.default is x.empty else _Text(" ".join(shown.split()))
        return x.replace(annotation=x.empty, default=default)

    own = [plain(x) for x in inspect.signature(function).parameters.values() if x.name != "self"]
    return textwrap.fill(f"{name}{inspect.Signature(own)}", 100, subsequent_indent="    ")


def _section(found: re.Match[str]) -> str:
    title, body = found[1], textwrap.dedent(found[2])
    if title == "Example":
        return f"```text\n{body.strip()}\n```\n\n"
    if title in ("Args", "Attributes", "Raises"):
        body = re.sub(r"^(\S[^:]*):", r"- `\1`:", body, flags=re.M)
    return f"**{title}**\n\n{body}"


def _text(item: Any) -> str:
    return _SECTION.sub(_section, inspect.cleandoc(item.__doc__ or "") + "\n").strip()


def _entry(name: str, item: Any) -> Iterator[str]:
    yield f"## {name}"
    if inspect.isclass(item) and issubclass(item, int):
        yield from (_text(item), ", ".join(f"`{code.name}` = {code.value}" for code in item))
        return
    if callable(item) and not (inspect.isclass(item) and issubclass(item, BaseException)):
        yield f"```text\n{_signature(name, item)}\n```"
    yield _text(item)
    for own, member in vars(item).items() if inspect.isclass(item) else ():
        member = getattr(member, "__func__", member)
        if own.startswith("_") or not isinstance(member, property | type(_entry)):
            continue
        if member.__doc__:
            shown = own if isinstance(member, property) else _signature(own, member)
            yield f"### `{' '.join(shown.replace('cls, ', '').split())}`\n\n{_text(member)}"


def pages(package: ModuleType = jaxrl_tab) -> dict[str, str]:
    """The text of each page, by its file's name."""
    title = package.__name__.replace("jaxrl_tab", "tab")
    items = {name: getattr(package, name) for name in sorted(package.__all__, key=str.lower)}
    links, entries, found = [], [], {}
    for name, item in items.items():
        if inspect.ismodule(item):
            found |= pages(item)
            links.append(f"- [`{title}.{name}`]({title}.{name}.md): {_text(item).splitlines()[0]}")
        else:
            entries += _entry(name, item)
    parts = [f"# `{title}`", _text(package), "\n".join(links), *entries]
    return found | {f"{title}.md": "\n\n".join(filter(None, parts)) + "\n"}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for page in FOLDER.glob("*.md"):
        page.unlink()
    for file, text in pages().items():
        (FOLDER / file).write_text(text, encoding="utf-8")
