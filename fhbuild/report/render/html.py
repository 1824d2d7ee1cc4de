"""A page as HTML, with no script and nothing to fetch. Every text passes through `escaped` or `_lines`."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from html import escape
from itertools import pairwise
from pathlib import Path

from fhbuild.formatting import number, printable, readable, shortened
from fhbuild.report.chart.markers import outline
from fhbuild.report.chart.svg import chart_svg
from fhbuild.report.glossary import MEANINGS
from fhbuild.report.view import (
    Block,
    Chart,
    Curve,
    Entry,
    ExchangeView,
    Facts,
    Heading,
    Labels,
    Marker,
    Page,
    Passage,
    Row,
    SideBySide,
    Table,
    Text,
    Trend,
)

STYLESHEET = "page.css"
_FOLD_LINES, _FOLD_CHARACTERS = 14, 1400
_PREVIEW_LINES, _PREVIEW_CHARACTERS = 3, 300
_INLINE_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]+")
_DIFF_LINE = re.compile(r"^(?:(\+.*)|(-.*))$", re.MULTILINE)


@cache
def stylesheet() -> str:
    return Path(__file__).with_name(STYLESHEET).read_text(encoding="utf-8")


@lru_cache(maxsize=4096)  # A run's pages repeat the same few words.
def escaped(text: str) -> str:
    return escape(printable(text))


def _lines(text: str) -> str:
    return escape(readable(text), quote=False)


def _class(name: str) -> str:
    return f' class="{name}"' if name else ""


@cache
def _key(marker: Marker) -> str:
    polygon = f'<polygon points="{outline(marker.shape, 8, 8, 5.3)}" fill="{marker.colour}"/>'
    return f'<svg class="key" viewBox="0 0 16 16" aria-hidden="true">{polygon}</svg>'


def _entry(entry: Entry) -> str:
    if isinstance(entry, str):
        return escaped(entry)
    if isinstance(entry, tuple):
        return " ".join(map(_entry, entry))
    tip = " ".join([*(MEANINGS[term] for term in entry.terms), entry.tip]).strip() if entry.terms else entry.tip
    title = f' title="{escaped(tip)}"' if tip else ""
    tag, link = ("span", "") if entry.href is None else ("a", f' href="{escaped(entry.href)}"')
    key = _key(entry.marker) if entry.marker else ""
    bar = "" if entry.bar is None else f'<span class="bar"><i style="width:{entry.bar:.1%}"></i></span>'
    note = f"<small{title}>{escaped(entry.note)}</small>" if entry.note else ""
    return f"{key}{bar}<{tag}{link}{_class(entry.tone)}{title}>{escaped(entry.text)}</{tag}>{note}"


def _labels(labels: Sequence[Entry]) -> str:
    if not labels:
        return ""
    return f'<ul class="labels">{"".join([f"<li>{_entry(each)}</li>" for each in labels])}</ul>'


def _row(row: Row, classes: Sequence[str]) -> str:
    if row.kind == "heading":
        return f'<tr class="heading"><th colspan="{len(classes)}"><div>{_entry(row.entries[0])}</div></th></tr>'
    cells = [f"<td{kind}>{_entry(entry)}</td>" for kind, entry in zip(classes, row.entries, strict=True)]
    return f"<tr{_class(row.kind)}>{''.join(cells)}</tr>"


def _table(table: Table) -> str:
    classes = [' class="n"' if index in table.figures else "" for index in range(len(table.columns))]
    head = "".join([f"<th{kind}>{_entry(name)}</th>" for kind, name in zip(classes, table.columns, strict=True)])
    body = "\n".join([_row(row, classes) for row in table.rows])
    opening = f'<div class="scroll" tabindex="0"><table{_class(table.kind)}>'
    return f"{opening}<thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table></div>"


def _curve(curve: Curve) -> str:
    width, height = (end or 1 for end in curve.points[-1])
    steps = "".join([f"H{round(1000 * x / width)}V{round(400 - 400 * y / height)}" for x, y in curve.points])
    return (
        f"<figure><figcaption>{escaped(curve.y_end)}</figcaption>"
        '<svg class="curve" viewBox="0 0 1000 400" preserveAspectRatio="none" role="img" aria-label="Running total">'
        f'<path d="M0 400{steps}V400" fill="#f47b3520"/>'
        f'<path d="M0 400{steps}" fill="none" stroke="#f47b35" stroke-width="2"/></svg>'
        f"<figcaption><span>0</span><span>{escaped(curve.x_end)}</span></figcaption></figure>"
    )


def _trend(trend: Trend) -> str:
    step = 1 / max(1, len(trend.dots) - 1)
    places = [(dot, f"{n * step:.2%}", f"{1 - dot.bar:.2%}") for n, dot in enumerate(trend.dots) if dot.bar is not None]
    shapes = [f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>' for (_, x1, y1), (_, x2, y2) in pairwise(places)]
    for dot, x, y in places:
        circle = f'<circle cx="{x}" cy="{y}" r="5"><title>{escaped(dot.text)}</title></circle>'
        shapes.append(f'<a href="{escaped(dot.href)}">{circle}</a>' if dot.href else circle)
    return (
        f'<figure class="trend"><figcaption>{escaped(trend.title)}</figcaption>'
        f'<svg class="curve" role="img" aria-label="{escaped(trend.title)}">{"".join(shapes)}</svg>'
        f"<figcaption><span>{escaped(trend.start)}</span><span>{escaped(trend.end)}</span></figcaption></figure>"
    )


def _image(url: str) -> str:
    """Only a picture that is in the page itself: any other address would be fetched."""
    if _INLINE_IMAGE.fullmatch(url):
        return f'<img alt="An image in the conversation" loading="lazy" src="{url}">'
    return f"<pre>Image: {escaped(shortened(url, 200))}</pre>"


def _preview(text: str) -> str:
    """Both ends, since a program's last lines say how it went."""
    start = text[:_PREVIEW_CHARACTERS].split("\n")[:_PREVIEW_LINES]
    end = text[-_PREVIEW_CHARACTERS:].rstrip().split("\n")[-_PREVIEW_LINES:]
    return _lines("\n".join([*start, "⋮", *end]))


def _passage(passage: Passage) -> str:
    text, opening = passage.text, f'class="passage {passage.kind}"><'
    whole = _lines(text)
    if passage.kind == "diff":
        whole = _DIFF_LINE.sub(lambda line: f"<ins>{line[1]}</ins>" if line[1] else f"<del>{line[2]}</del>", whole)
    # A browser drops a line break that comes straight after <pre>.
    body = (f"<pre>\n{whole}</pre>" if text else "") + "".join(map(_image, passage.images))
    if len(text) <= _FOLD_CHARACTERS and text.count("\n") <= _FOLD_LINES:
        return f"<div {opening}h4>{escaped(passage.title)}</h4>{body}</div>"
    title = f"<h4>{escaped(passage.title)} <i>{number(len(text))} characters</i></h4>"
    return f"<details {opening}summary>{title}<pre>{_preview(text)}</pre></summary>{body}</details>"


def _exchange(exchange: ExchangeView | str) -> str:
    if isinstance(exchange, str):
        return f'<p class="muted">{escaped(exchange)}</p>'
    head = f'<a href="#{exchange.id}">{escaped(exchange.title)}</a> <span>{escaped(exchange.figures)}</span>'
    body = _labels(exchange.remarks) + "".join(map(_passage, exchange.passages))
    return f'<article id="{exchange.id}"><h3>{head}</h3>{body}</article>'


def _block(block: Block) -> str:
    match block:
        case ExchangeView():
            return _exchange(block)
        case Passage():
            return _passage(block)
        case Labels():
            return _labels(block.items)
        case Table():
            return _table(block)
        case Facts():
            pairs = [f"<div><dt>{escaped(name)}</dt><dd>{_entry(value)}</dd></div>\n" for name, value in block.items]
            return f"<dl{_class(block.kind)}>\n{''.join(pairs)}</dl>"
        case Heading():
            return f"<h3{_class('major' if block.is_major else '')}>{escaped(block.text)}</h3>"
        case Curve():
            return _curve(block)
        case Trend():
            return _trend(block)
        case Chart():
            return f'<figure class="scroll" tabindex="0">{chart_svg(block)}</figure>'
        case SideBySide():
            return f'<div class="sides">{_exchange(block.left)}{_exchange(block.right)}</div>'


def _explained_entries(page: Page) -> Iterator[Entry]:
    yield from page.labels
    for block in page.blocks:
        if isinstance(block, Labels):
            yield from block.items
        elif isinstance(block, Facts):
            yield from (value for _, value in block.items)
        elif isinstance(block, Table):
            yield from block.columns
            yield from (entry for row in block.rows for entry in row.entries)
        elif isinstance(block, ExchangeView):
            yield from block.remarks
        elif isinstance(block, SideBySide):
            for side in (block.left, block.right):
                yield from side.remarks if isinstance(side, ExchangeView) else ()


def _glossary(page: Page) -> str:
    """The meaning of each term on the page, for paper and for screens that have no hover."""
    texts = (text for entry in _explained_entries(page) for text in (entry if isinstance(entry, tuple) else [entry]))
    terms = sorted({term for text in texts if isinstance(text, Text) for term in text.terms})
    pairs = "".join([f"<div><dt>{escaped(term)}</dt><dd>{escaped(MEANINGS[term])}</dd></div>" for term in terms])
    return f'<aside id="glossary"><h2>What the labels mean</h2><dl>{pairs}</dl></aside>' if terms else ""


def page_html(page: Page, *, shares_stylesheet: bool = False) -> str:
    """Complete in itself, unless it shares the stylesheet that is beside it."""
    style = f'<link rel="stylesheet" href="{STYLESHEET}">' if shares_stylesheet else f"<style>{stylesheet()}</style>"
    subtitle = f" <span>{escaped(page.subtitle)}</span>" if page.subtitle else ""
    detail = f" <small>{escaped(page.detail)}</small>" if page.detail else ""
    parts = [
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width,initial-scale=1"><link rel="icon" href="data:,">',
        f"<title>{escaped(page.heading)}</title>{style}</head><body>",
        f'<header><p class="brand">{_entry(page.brand)}</p><h1>{escaped(page.title)}{subtitle}{detail}</h1>',
        f"{_labels(page.labels)}</header><main>",
        *map(_block, page.lead),
        "<nav>" + "".join([f'<a href="#{each.id}">{escaped(each.title)}</a>' for each in page.sections]) + "</nav>",
    ]
    for section in page.sections:
        parts += [f'<section id="{section.id}"><h2>{escaped(section.title)}</h2>', *map(_block, section.blocks)]
        parts.append("</section>")
    glossary = _glossary(page)
    links = [Text("What the labels mean", href="#glossary"), *page.footer] if glossary else page.footer
    footer = "".join([f"<div>{_entry(entry)}</div>" for entry in links])
    return "\n".join([*parts, glossary, f"</main><footer>{footer}</footer></body></html>\n"])
