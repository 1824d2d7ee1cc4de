"""Addresses from a report's folder to evidence and to trial pages."""

import hashlib
import os
import re
from pathlib import Path
from urllib.parse import quote

from attrs import frozen

TRIAL_PAGES = "trials"


def relative_url(target: Path, start: Path) -> str:
    try:
        return quote(os.fsencode(Path(os.path.relpath(target.resolve(), start.resolve())).as_posix()), safe="/@")
    except ValueError:  # On Windows, another drive.
        return target.resolve().as_uri()


def page_name(evidence: str) -> str:
    """Distinct for each try, also where file names ignore case, and safe in an address as it is."""
    if plain := re.fullmatch(r"trials/([a-z0-9][a-z0-9._@-]{0,99})", evidence):
        return f"{plain[1]}.html"
    stem = re.sub(r"[^a-z0-9]+", "-", evidence.lower()).strip("-")[:80]
    return f"{stem}_{hashlib.sha256(os.fsencode(evidence)).hexdigest()[:8]}.html"


@frozen
class Links:
    """None for a root makes its links plain text, as on paper."""

    evidence_root: str | None = None
    report_root: str | None = None
    """Empty, or ending in a slash."""
    has_trial_pages: bool = True

    def evidence(self, path: str | None) -> str | None:
        if path is None or self.evidence_root is None:
            return None
        return f"{self.evidence_root}/{quote(os.fsencode(path), safe='/@')}"

    def report(self, name: str) -> str | None:
        return None if self.report_root is None else self.report_root + name

    def trial(self, evidence: str | None) -> str | None:
        return (
            None
            if evidence is None or not self.has_trial_pages
            else self.report(f"{TRIAL_PAGES}/{page_name(evidence)}")
        )


NO_LINKS = Links()


def web_url(url: str | None) -> str | None:
    """None unless it is an address that is safe to follow."""
    return quote(url, safe="/:?=&#%@+,;", errors="replace") if url and re.match(r"https?://", url, re.I) else None
