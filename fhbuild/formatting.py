"""Text, figures and paths as a reader sees them, in a terminal or on a page."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

NOT_RECORDED = "Not recorded"
_QUOTE_LENGTH = 300
_MAX_NAMES = 4

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# What a terminal obeys or XML forbids, and the marks that reverse the direction of the text around them.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def readable(text: str) -> str:
    """Foreign text with its line breaks, without colour codes, and with a stand-in for each control character."""
    if text.isprintable() or not _UNPRINTABLE.search(text):
        return text
    return _UNPRINTABLE.sub("\ufffd", _ESCAPE_SEQUENCE.sub("", re.sub("\r\n?", "\n", text)))


def printable(text: str) -> str:
    """`readable` text on one line."""
    return text if text.isprintable() else re.sub(r"[\n\t]+", " ", readable(text))


def shortened(text: str, limit: int) -> str:
    """At most `limit` characters, the last an ellipsis where some were dropped."""
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def one_line(quote: object) -> str:
    """A quotation to store in a flag or a message: short, and with single spaces."""
    return shortened(" ".join(str(quote)[: 4 * _QUOTE_LENGTH].split()), _QUOTE_LENGTH)


def last_line(output: str) -> str:
    """The last thing that a program said, which is usually why it failed. Docker's closing hint is passed over."""
    said = re.sub(r"\n(Run|See) 'docker [^\n]*$", "", output.strip())
    return said.strip().rpartition("\n")[2].strip() or "no output"


def joined(*parts: object) -> str:
    """The parts that are neither empty nor false, with dots between them."""
    return " · ".join([str(part) for part in parts if part])


def listed(names: list[str]) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + more


def needing_docker(causes: Mapping[str, str]) -> str:
    """From the cause for each task that its runtime refuses."""
    names: dict[str, list[str]] = {}
    for name, cause in causes.items():
        names.setdefault(cause, []).append(name)
    reasons = (
        f"{listed(tasks)} needs Docker, since {cause}"
        if len(tasks) == 1
        else f"{listed(tasks)} need Docker, each since {cause}"
        for cause, tasks in names.items()
    )
    return f"{'; '.join(reasons)}; add runtime=docker"


def plural(count: int, noun: str) -> str:
    """A count with its noun: 1 pass, 2 passes, 3 tries, 4 keys."""
    if count == 1:
        return f"1 {noun}"
    if noun.endswith(("s", "x", "ch", "sh")):
        return f"{count} {noun}es"
    if noun.endswith("y") and not noun.endswith(("ay", "ey", "oy")):
        return f"{count} {noun[:-1]}ies"
    return f"{count} {noun}s"


def number(count: int | None, unknown: str = NOT_RECORDED) -> str:
    return unknown if count is None else f"{count:,}"


def dollars(usd: float | None, unknown: str = NOT_RECORDED) -> str:
    """To the cent, and more finely below ten cents, so that no cost reads as zero."""
    if usd is None:
        return unknown
    if 0 < usd < 0.00005:
        return "<$0.0001"
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:.2f}"


def fine_dollars(usd: float | None, unknown: str = NOT_RECORDED) -> str:
    """With three digits also below a dollar, for a ranking of costs that are close."""
    return f"${usd:.3f}" if usd is not None and 0.1 <= usd < 1 else dollars(usd, unknown)


def percent(share: float | None, unknown: str = NOT_RECORDED) -> str:
    return unknown if share is None else f"{share:.1%}"


def duration(seconds: float) -> str:
    """A length of time in its two largest units: 4.2s, 43s, 6m 03s, 1h 02m."""
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"
    return f"{minutes // 60}h {minutes % 60:02}m"


def elapsed(seconds: float | None, unknown: str = NOT_RECORDED) -> str:
    """A measured `duration` as FrontierHarness's tables give it, exact to the second: 6m 3s, 62m 0s."""
    if seconds is None:
        return unknown
    minutes, rest = divmod(int(seconds + 0.5), 60)
    return f"{minutes}m {rest}s" if minutes else duration(seconds)


def moment(timestamp: str | None) -> str | None:
    """An ISO time in UTC, without the fraction of a second."""
    return timestamp and re.sub(r"^(\S{10})T(\S{8})(\.\d+)?(Z|\+00:00)$", r"\1 \2 UTC", timestamp)


def shown(path: Path) -> str:
    """A path as the user would type it in the current folder."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def inert(value: object) -> object:
    """A value for a CSV file. A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""
    if not isinstance(value, str):
        return str(value).lower() if isinstance(value, bool) else value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
