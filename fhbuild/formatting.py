"""Figures and foreign text as a reader sees them, in a terminal or on a page."""

import os
import re
from pathlib import Path

NOT_RECORDED = "Not recorded"
_QUOTE_LENGTH = 300

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# What XML forbids, and the marks that reverse the direction of the text around them.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def readable(text: str) -> str:
    """With its line breaks, without colour codes, and with a visible stand-in for each control character."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub("\ufffd", _ESCAPE_SEQUENCE.sub("", re.sub("\r\n?", "\n", text)))


def line(text: str) -> str:
    return text if text.isprintable() else re.sub(r"[\n\t]+", " ", readable(text))


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def joined(*parts: object) -> str:
    """Of those that are neither empty nor false."""
    return " · ".join(str(part) for part in parts if part)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def dollars(usd: float | None, unknown: str = NOT_RECORDED) -> str:
    if usd is None:
        return unknown
    if 0 < usd < 0.00005:
        return "<$0.0001"
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:.2f}"


def percent(share: float | None, unknown: str = NOT_RECORDED) -> str:
    return unknown if share is None else f"{share:.1%}"


def elapsed(seconds: float | None, unknown: str = NOT_RECORDED) -> str:
    """Minutes never become hours, as in the published tables."""
    if seconds is None:
        return unknown
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(int(seconds + 0.5), 60)
    return f"{minutes}m {rest}s" if minutes else f"{rest}s"


def moment(timestamp: str | None) -> str | None:
    """Without the fraction of a second."""
    return timestamp and re.sub(r"^(\S{10})T(\S{8})(\.\d+)?(Z|\+00:00)$", r"\1 \2 UTC", timestamp)


def number(count: int | None, unknown: str = NOT_RECORDED) -> str:
    return unknown if count is None else f"{count:,}"


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"
    return f"{minutes // 60}h {minutes % 60:02}m"


def printable(text: str) -> str:
    """One line, with no escape sequence left for the terminal to obey."""
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


def shown(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def one_line(quote: object) -> str:
    """A quotation, short and with single spaces."""
    return shortened(" ".join(str(quote)[: 4 * _QUOTE_LENGTH].split()), _QUOTE_LENGTH)


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip() or "no output"
