"""Addresses from a report's folder to evidence and to trial pages."""

import hashlib
import os
import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from attrs import field, frozen

INDEX = "index.html"
TRIAL_PAGES = "trials"
_PLAIN_TRY = re.compile(r"trials/([a-z0-9][a-z0-9._@-]{0,99})")


def relative_url(target: Path, start: Path) -> str:
    try:
        return quote(os.fsencode(Path(os.path.relpath(target.resolve(), start.resolve())).as_posix()), safe="/@")
    except ValueError:  # On Windows, another drive.
        return target.resolve().as_uri()


def _stem(evidence: str) -> str:
    """Distinct for each try, also where file names ignore case, and safe in an address as it is."""
    if plain := _PLAIN_TRY.fullmatch(evidence):
        return plain[1]
    stem = re.sub(r"[^a-z0-9]+", "-", evidence.lower()).strip("-")[:80]
    return f"{stem}_{hashlib.sha256(os.fsencode(evidence)).hexdigest()[:8]}"


def page_name(evidence: str, part: int = 0) -> str:
    """The file of a try's page. The steps of a long try go on in further parts."""
    return f"{_stem(evidence)}+{part + 1}.html" if part else f"{_stem(evidence)}.html"


def side_by_side_name(evidence: str, pair: str) -> str:
    """The file that sets a failed try beside a pass. `pair` tells the comparisons of one folder apart."""
    return f"{_stem(evidence)}+vs-{pair}.html"


def call_anchor(call: int) -> str:
    return f"call-{call}"


@frozen
class Links:
    """None for a root makes its links plain text, as on paper."""

    evidence_root: str | None = None
    report_root: str | None = None
    """Empty, or ending in a slash."""
    has_trial_pages: bool = True
    part_starts: Mapping[str, Sequence[int]] = field(factory=dict)
    """For each long try, the first call of each part of its page but the first."""

    def evidence(self, path: str | None) -> str | None:
        if path is None or self.evidence_root is None:
            return None
        return f"{self.evidence_root}/{quote(os.fsencode(path), safe='/@')}"

    def report(self, name: str) -> str | None:
        return None if self.report_root is None else self.report_root + name

    def private(self, name: str) -> str | None:
        """A page under trials/."""
        return self.report(f"{TRIAL_PAGES}/{name}") if self.has_trial_pages else None

    def trial(self, evidence: str | None, call: int | None = None) -> str | None:
        """A try's page, or one call on it."""
        if evidence is None:
            return None
        if call is None:
            return self.private(page_name(evidence))
        part = bisect_right(self.part_starts.get(evidence, ()), call)
        return self.private(f"{page_name(evidence, part)}#{call_anchor(call)}")


NO_LINKS = Links()


def web_url(url: str | None) -> str | None:
    """None unless it is an address that is safe to follow."""
    return quote(url, safe="/:?=&#%@+,;", errors="replace") if url and re.match(r"https?://", url, re.I) else None
