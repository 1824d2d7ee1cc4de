"""A page as HTML, with no script and nothing to fetch. Every text passes through `_escaped`."""

from collections.abc import Sequence
from functools import cache
from html import escape
from pathlib import Path

from fhbuild.formatting import printable, readable
from fhbuild.report.markers import outline
from fhbuild.report.view import Block, Curve, Entry, Facts, Heading, Labels, Log, Marker, Page, Row, Table


@cache
def stylesheet() -> str:
    return Path(__file__).with_name("page.css").read_text(encoding="utf-8")


def _escaped(text: str) -> str:
    return escape(printable(text))


def _class(name: str) -> str:
    return f' class="{name}"' if name else ""


@cache
def _key(marker: Marker) -> str:
    polygon = f'<polygon points="{outline(marker.shape, 8, 8, 5.3)}" fill="{marker.colour}"/>'
    return f'<svg class="key" viewBox="0 0 16 16" aria-hidden="true">{polygon}</svg>'


def _entry(entry: Entry) -> str:
    if isinstance(entry, str):
        return _escaped(entry)
    attributes = _class(entry.tone) + (f' title="{_escaped(entry.tip)}"' if entry.tip else "")
    tag, link = ("span", "") if entry.href is None else ("a", f' href="{_escaped(entry.href)}"')
    key = _key(entry.marker) if entry.marker else ""
    bar = "" if entry.bar is None else f'<span class="bar"><i style="width:{entry.bar:.1%}"></i></span>'
    note = f"<small>{_escaped(entry.note)}</small>" if entry.note else ""
    return f"{key}{bar}<{tag}{link}{attributes}>{_escaped(entry.text)}</{tag}>{note}"


def _row(row: Row, classes: Sequence[str]) -> str:
    if row.kind == "heading":
        return f'<tr class="heading"><th colspan="{len(classes)}">{_entry(row.entries[0])}</th></tr>'
    cells = [f"<td{kind}>{_entry(entry)}</td>" for kind, entry in zip(classes, row.entries, strict=True)]
    return f"<tr{_class(row.kind)}>{''.join(cells)}</tr>"


def _table(table: Table) -> str:
    classes = [_class("n" * (index in table.figures)) for index in range(len(table.columns))]
    head = "".join(f"<th{kind}>{_entry(name)}</th>" for kind, name in zip(classes, table.columns, strict=True))
    body = "\n".join([_row(row, classes) for row in table.rows])
    opening = f'<div class="scroll" tabindex="0"><table{_class(table.kind)}>'
    return f"{opening}<thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table></div>"


def _curve(curve: Curve) -> str:
    width, height = (end or 1 for end in curve.points[-1])
    steps = "".join(f"H{1000 * x / width:.1f}V{100 - 100 * y / height:.1f}" for x, y in curve.points)
    return (
        f"<figure><figcaption>{_escaped(curve.y_end)}</figcaption>"
        '<svg class="curve" viewBox="0 0 1000 100" preserveAspectRatio="none" role="img" aria-label="Running total">'
        f'<path d="M0 100{steps}V100" fill="#f47b3520"/>'
        f'<path d="M0 100{steps}" fill="none" stroke="#f47b35" stroke-width="2"/></svg>'
        f"<figcaption><span>0</span><span>{_escaped(curve.x_end)}</span></figcaption></figure>"
    )


def _block(block: Block) -> str:
    match block:
        case Table():
            return _table(block)
        case Facts(items, kind):
            pairs = (f"<div><dt>{_escaped(name)}</dt><dd>{_entry(value)}</dd></div>\n" for name, value in items)
            return f"<dl{_class(kind)}>\n{''.join(pairs)}</dl>"
        case Labels(labels):
            return f'<ul class="labels">{"".join(f"<li>{_entry(label)}</li>" for label in labels)}</ul>' * bool(labels)
        case Heading(text):
            return f"<h3>{_escaped(text)}</h3>"
        case Log(text):
            return f"<pre>{escape(readable(text))}</pre>"
        case Curve():
            return _curve(block)


def page_html(page: Page, *, svg: str = "", stylesheet_href: str | None = None) -> str:
    """Complete in itself unless it is given a stylesheet to share."""
    style = f'<link rel="stylesheet" href="{stylesheet_href}">' if stylesheet_href else f"<style>{stylesheet()}</style>"
    subtitle = f" <span>{_escaped(page.subtitle)}</span>" if page.subtitle else ""
    parts = [
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width,initial-scale=1"><link rel="icon" href="data:,">',
        f"<title>{_escaped(f'{page.title} {page.subtitle}'.strip())}</title>{style}</head><body>",
        f'<header><p class="brand">{_entry(page.brand)}</p><h1>{_escaped(page.title)}{subtitle}</h1>',
        f"{_block(Labels(page.labels))}</header><main>",
        f'<figure class="scroll" tabindex="0">{svg}</figure>' if svg else "",
        "<nav>" + "".join(f'<a href="#{each.id}">{_escaped(each.title)}</a>' for each in page.sections) + "</nav>",
    ]
    for section in page.sections:
        parts += [f'<section id="{section.id}"><h2>{_escaped(section.title)}</h2>', *map(_block, section.blocks)]
        parts.append("</section>")
    footer = "".join(f"<div>{_entry(entry)}</div>" for entry in page.footer)
    return "\n".join([*parts, f"</main><footer>{footer}</footer></body></html>\n"])
