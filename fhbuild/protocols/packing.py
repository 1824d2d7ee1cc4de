"""`calls.jsonl`: requests and replies, stored so that its size follows the conversation and not their sum.

Each line is one of these, and refers only to earlier lines. Texts and items are numbered from 0, each kind apart.

    {"text": "…"}                               a long string
    {"text": "…", "edit": [n, head, tail]}      the same, between the first and last characters of text n
    {"item": {…}}                               a JSON value, in which the string "$n" stands for text n
    {"request": id, "protocol": p, "body": {…}} each field is an item's number, or a list as {"from": id, "parts": […]}
    {"reply": id, "items": […], "stop": s, "id": the provider's, in Responses}

A list's parts are numbers of items, and [start, stop] slices of the same field of the request `from`. A list is
the `from` of at most one other, so a reader holds only the latest of each conversation.
"""

import json
import marshal
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from attrs import frozen

from fhbuild.records.ledger import Protocol
from fhbuild.records.transcript import Stop, shared_ends, shared_length
from fhbuild.records.values import Json

FULL = b'{"full":true}\n'
"""The last line of a file that took no more."""
MAX_UNPACKED_CHARACTERS = 2 << 30
_LONG = 80
_END = 40
_SHORTEST_EDITED = 400
_OPEN_LISTS = 8

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Packer:
    """Turns calls into lines. `mask` hides secrets in a value, before any of it is split up."""

    def __init__(self, mask: Callable[[Any], Any]) -> None:
        self._mask = mask
        self._lines: list[str] = []
        # By keyed 64-bit hash and length, so that no second copy of the conversation is held.
        self._items: dict[tuple[int, int], int] = {}
        self._texts: dict[tuple[int, int], int] = {}
        self._by_end: dict[str, tuple[int, str]] = {}
        self._lists: defaultdict[str, dict[int, list[int]]] = defaultdict(dict)

    def request(self, call: int, protocol: Protocol, body: Json) -> bytes:
        fields = {
            self._mask(name): self._list(call, name, value) if isinstance(value, list) else self._item(value)
            for name, value in body.items()
        }
        return self._finished({"request": call, "protocol": protocol, "body": fields})

    def reply(self, call: int, items: list[Json], stop: Stop | None, reply_id: str | None = None) -> bytes:
        line = {"reply": call, "items": [self._item(item) for item in items], "stop": stop}
        return self._finished(line | {"id": self._mask(reply_id)} if reply_id else line)

    def _finished(self, line: Json) -> bytes:
        lines, self._lines = [*self._lines, _encode(line), ""], []
        return "\n".join(lines).encode(errors="backslashreplace")  # A lone surrogate becomes its JSON escape.

    def _item(self, value: object) -> int:
        # Unlike ==, this sees the order of keys; version 2 does not depend on which objects are shared.
        content = marshal.dumps(value, 2)  # type: ignore[arg-type]
        key = (hash(content), len(content))
        if key not in self._items:
            self._lines.append(_encode({"item": _with_strings(self._mask(value), self._reference)}))
            self._items[key] = len(self._items)
        return self._items[key]

    def _reference(self, text: str) -> str:
        if len(text) < _LONG and not text.startswith("$"):
            return text
        key = (hash(text), len(text))
        if key not in self._texts:
            self._texts[key] = len(self._texts)
            self._lines.append(_encode(self._edit(text, self._texts[key])))
        return f"${self._texts[key]}"

    def _edit(self, text: str, number: int) -> Json:
        """A prompt with a clock in it, or one that grows, is stored as a change to the last that it resembles."""
        if len(text) < _SHORTEST_EDITED:
            return {"text": text}
        best, ends = (0, 0, 0), (text[:_END], text[-_END:])
        for base, earlier in dict(self._by_end[end] for end in ends if end in self._by_end).items():
            head, tail = shared_ends(text, earlier)
            if head + tail > best[1] + best[2]:
                best = (base, head, tail)
            for end in (earlier[:_END], earlier[-_END:]):
                self._by_end.pop(end, None)
        self._by_end |= dict.fromkeys(ends, (number, text))
        _, head, tail = best
        return {"text": text[head : len(text) - tail], "edit": best} if head + tail > _LONG else {"text": text}

    def _list(self, call: int, name: str, values: list[object]) -> Json:
        numbers, recent = [self._item(value) for value in values], self._lists[name]
        wanted = set(numbers)
        shared = {other: len(wanted.intersection(each)) for other, each in recent.items()}
        # A side call that shares a message or two must not use up the main conversation's list.
        bases = [other for other, each in recent.items() if shared[other] and 2 * shared[other] >= len(set(each))]
        base = max(bases, key=shared.__getitem__, default=None)
        packed = {"parts": numbers} if base is None else {"from": base, "parts": _parts(numbers, recent.pop(base))}
        recent[call] = numbers
        if len(recent) > _OPEN_LISTS:
            del recent[next(iter(recent))]
        return packed


def _parts(numbers: list[int], base: list[int]) -> list[int | list[int]]:
    at = shared_length(numbers, base)
    parts: list[int | list[int]] = [[0, at]] if at else []
    places = {number: place for place, number in enumerate(base)} if at < len(base) else {}
    for number in numbers[at:]:
        last = parts[-1] if parts else None
        if isinstance(last, list) and last[1] < len(base) and base[last[1]] == number:
            last[1] += 1
        else:
            parts.append([places[number], places[number] + 1] if number in places else number)
    return parts


def _with_strings(value: Any, convert: Callable[[str], str]) -> Any:
    if type(value) is str:
        return convert(value)
    if type(value) is dict:
        return {name: _with_strings(item, convert) for name, item in value.items()}
    return [_with_strings(item, convert) for item in value] if type(value) is list else value


@frozen
class Request:
    call: int
    protocol: Protocol
    body: Json


@frozen
class StoredReply:
    call: int
    items: list[Any]
    stop: Stop | None
    id: str | None


Convert = Callable[[Protocol, str | None, Any], Any]
"""Makes what a reader wants of an item, given the field that holds it: None in a reply. It is called once for each."""


def unpack(
    lines: Iterable[Json], convert: Convert = lambda protocol, field, item: item
) -> Iterator[Request | StoredReply]:
    """Each request and reply, whole. At a line that does not fit, `FULL` too, it raises ValueError."""
    texts: list[str] = []
    items: list[Any] = []
    converted: dict[tuple[Protocol, str | None, int], Any] = {}
    lists: dict[tuple[int, str], list[Any]] = {}
    protocols: dict[int, Protocol] = {}
    room = MAX_UNPACKED_CHARACTERS

    def item(protocol: Protocol, field: str | None, number: int) -> Any:
        if (key := (protocol, field, number)) not in converted:
            converted[key] = convert(protocol, field, items[number])
        return converted[key]

    def field(call: int, name: str, packed: Json | int) -> Any:
        if isinstance(packed, int):
            return item(protocols[call], name, packed)
        base = lists.pop((packed["from"], name)) if "from" in packed else []
        if packed["parts"] == [[0, len(base)]]:
            lists[call, name] = base
            return base
        values = lists[call, name] = []
        for part in packed["parts"]:
            values += [item(protocols[call], name, part)] if isinstance(part, int) else base[part[0] : part[1]]
            if len(values) > MAX_UNPACKED_CHARACTERS >> 8:
                raise ValueError("a list is too long")
        return values

    try:
        for line in lines:
            if "item" in line:
                items.append(
                    _with_strings(line["item"], lambda text: texts[int(text[1:])] if text[:1] == "$" else text)
                )
            elif "text" in line:
                base, head, tail = line.get("edit", (None, 0, 0))
                earlier = "" if base is None else texts[base]
                texts.append(earlier[:head] + line["text"] + earlier[len(earlier) - tail :])
                if (room := room - len(texts[-1])) < 0:
                    raise ValueError("its texts are too long")
            elif "request" in line:
                call = int(line["request"])
                protocols[call] = line["protocol"]
                body = {name: field(call, name, packed) for name, packed in line["body"].items()}
                yield Request(call, protocols[call], body)
            elif "full" in line:
                raise ValueError("the transcript ends early, at its size limit or on a full disk")
            else:
                call = line["reply"]
                said = [item(protocols[call], None, number) for number in line["items"]]
                yield StoredReply(call, said, line["stop"], line.get("id"))
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"a line does not fit ({type(error).__name__})") from None
