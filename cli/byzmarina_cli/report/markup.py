"""HTML in which every string is escaped unless it was built here."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape


class Markup(str):
    """Text that is already HTML."""


def join(parts: Iterable[str]) -> Markup:
    return Markup("".join(part if isinstance(part, Markup) else escape(part) for part in parts))


def tag(name: str, /, *children: str, **attributes: str) -> Markup:
    """An element. Write `class_` and `for_` for the attributes that Python reserves."""
    pairs = "".join(f' {k.rstrip("_")}="{escape(v)}"' for k, v in attributes.items() if v)
    closing = "" if name in ("input", "meta") else f"</{name}>"
    return Markup(f"<{name}{pairs}>{join(children)}{closing}")


def note(text: str) -> Markup:
    return tag("p", text, class_="note")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], kind: str = "") -> Markup:
    """A cell is text, or a finished `td` element."""

    def cell(content: str) -> Markup:
        return content if isinstance(content, Markup) else tag("td", content)

    head = tag("thead", tag("tr", *(tag("th", title) for title in header))) if header else ""
    body = tag("tbody", *(tag("tr", *map(cell, row)) for row in rows))
    return tag("div", tag("table", head, body, class_=kind), class_="scroll")


def folded(title: str, *content: str) -> Markup:
    return tag("details", tag("summary", title), *content)


def tabs(name: str, panes: Mapping[str, Markup]) -> Markup:
    """One pane at a time, switched by radio buttons and the style sheet alone."""
    if len(panes) <= 1:
        return join(panes.values())
    parts = []
    for index, (title, pane) in enumerate(panes.items()):
        button, checked = f"{name}-{index}", "" if index else "checked"
        parts += [
            tag("input", type="radio", name=name, id=button, checked=checked),
            tag("label", title, for_=button),
            tag("div", pane, class_="pane"),
        ]
    return tag("div", *parts, class_="tabs")
