"""A page as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable

from fhbuild.formatting import joined, printable
from fhbuild.report.view import Block, Chart, Entry, Facts, Heading, Labels, Page, Row, Table

# A formula needs a dollar sign with no digit after it, so amounts stay as they are.
_SYNTAX = re.compile(r"[\\`*\[\]|~#]|^[-+](?= )|(?<![^\W_])_|_(?![^\W_])|\$(?!\d)|(?<=www)\.|:(?=//)")
_LINE = 120
"""Labels longer than this in all become a list."""
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escaped(text: str) -> str:
    return _SYNTAX.sub(r"\\\g<0>", printable(text)).translate(_ENTITIES).strip()


def _entry(entry: Entry) -> str:
    if isinstance(entry, str):
        return escaped(entry)
    if isinstance(entry, tuple):
        return joined(*map(_entry, entry))
    text, note = escaped(entry.text), escaped(entry.note)
    if text and entry.tone in ("strong", "accent", "badge"):
        text = f"**{text}**"
    if entry.href is not None:
        text = f"[{text}]({entry.href})"
    return joined(text, note)


def _cells(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _table(table: Table) -> str:
    width = len(table.columns)
    lines = [
        _cells(map(_entry, table.columns)),
        _cells("---:" if index in table.figures else "---" for index in range(width)),
    ]
    for row in table.rows:
        cells = list(map(_entry, row.entries))
        if row.kind == "heading":
            cells = ["", f"**{cells[0]}**"] if table.kind == "ranking" else [f"**{cells[0]}**"]
        lines.append(_cells(cells + [""] * (width - len(cells))))
    return "\n".join(lines)


def _block(block: Block) -> str:
    match block:
        case Table():
            return _table(block)
        case Facts(items):
            return _table(Table(("Item", "Value"), [Row(item) for item in items]))
        case Labels(labels):
            shown = list(map(_entry, labels))
            return " • ".join(shown) if sum(map(len, shown)) < _LINE else "\n".join(f"- {label}" for label in shown)
        case Heading(text):
            return f"### {escaped(text)}"
        case Chart():
            return f"![Pass rate against cost]({block.name}.svg)"
    raise TypeError(f"{type(block).__name__} belongs to a page that has no Markdown form")


def page_markdown(page: Page) -> str:
    parts = [f"# {escaped(page.heading)}", _block(Labels(page.labels))]
    parts += map(_block, page.lead)
    for section in page.sections:
        parts += [f"## {escaped(section.title)}", *map(_block, section.blocks)]
    parts += ["---", joined(*map(_entry, page.footer))]
    return "\n\n".join(filter(None, parts)) + "\n"
