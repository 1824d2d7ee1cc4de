"""Printing a page with a headless Chromium."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from fhbuild.errors import FhbuildError
from fhbuild.formatting import printable, shortened

SETTING = "FHBUILD_CHROMIUM"
_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome", "msedge")
_TIMEOUT_SECONDS = 120
QUIET_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"),
)


def find_chromium() -> str:
    chosen = os.environ.get(SETTING)
    found = next(filter(None, map(shutil.which, [chosen] if chosen else _NAMES)), None)
    if found:
        return found
    if chosen:
        raise FhbuildError(f"{SETTING} is {chosen!r}, which is not a program; give the path of Chromium or Chrome")
    raise FhbuildError(
        f"pdf needs Chromium or Chrome, and neither is on PATH; install one, or set {SETTING} to its path"
    )


def print_pdf(html: str) -> bytes:
    browser = find_chromium()
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox refuses to start as root.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        page, pdf = Path(folder, "report.html"), Path(folder, "report.pdf")
        page.write_text(html, encoding="utf-8")
        command = [
            browser,
            "--headless",
            *QUIET_FLAGS,
            *(["--no-sandbox"] if is_root else []),
            f"--user-data-dir={folder}/profile",
        ]
        command += ["--no-pdf-header-footer", f"--print-to-pdf={pdf}", page.as_uri()]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS)
            cause = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
        except subprocess.TimeoutExpired:
            cause = f"no answer in {_TIMEOUT_SECONDS} s"
        if not pdf.is_file():
            raise FhbuildError(
                f"{browser} made no PDF ({shortened(printable(cause), 200)}); set {SETTING} to another browser"
            )
        return pdf.read_bytes()
