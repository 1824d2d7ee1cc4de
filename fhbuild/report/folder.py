"""A report's folder: it writes the files that differ, drops those that are gone, and keeps this machine's paths out."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fhbuild.report.chart.svg import chart_svg
from fhbuild.report.links import INDEX, TRIAL_PAGES
from fhbuild.report.render import html, markdown
from fhbuild.report.view import Chart, Page
from fhbuild.store.files import write_atomically

_HOME = re.compile(r"(?<![\w./-])/(?:home|Users)/[\w.@-]+")


class MachinePaths:
    """The folders of the author's machine that an error or a setting may name."""

    def __init__(self, folders: Iterable[Path]) -> None:
        # A folder at the root, such as /app, says nothing of its machine, and a sandbox may have one of its name.
        paths = {str(path) for each in folders for path in (each.absolute(), each.resolve()) if len(path.parts) > 2}
        forms = {
            form for path in paths for form in (html.escaped(path), markdown.escaped(path), json.dumps(path)[1:-1])
        }
        self._forms = sorted(forms, key=lambda form: (len(form), form))

    def hidden_in(self, text: str, *, is_shared: bool) -> str:
        """In a trial's page a home folder is most often the sandbox's, and stays."""
        for form in self._forms:
            if form in text:
                text = re.sub(rf"(?<![\w.-]){re.escape(form)}(?![\w-])", "…", text)
        return _HOME.sub("~", text) if is_shared and ("/home/" in text or "/Users/" in text) else text


class ReportFolder:
    def __init__(self, path: Path, machine: MachinePaths) -> None:
        self.path, self._machine = path, machine
        self._written: set[str] = set()
        self._found = {f"{TRIAL_PAGES}/{name}" for name in _names(path / TRIAL_PAGES)} | _names(path)
        self.changed: set[str] = set()

    def _is_current(self, name: str, content: bytes) -> bool:
        self._written.add(name)
        return name in self._found and (self.path / name).read_bytes() == content

    def write(self, name: str, text: str) -> None:
        content = self._machine.hidden_in(text, is_shared=True).encode(errors="replace")
        if not self._is_current(name, content):
            write_atomically(self.path / name, content)
            self.changed.add(name)

    def write_page(self, page: Page) -> None:
        """The page that is shared, in each of its forms."""
        for block in page.blocks:
            if isinstance(block, Chart):
                self.write(f"{block.name}.svg", chart_svg(block))
        self.write("REPORT.md", markdown.page_markdown(page))
        self.write(INDEX, html.page_html(page))

    def write_private_page(self, name: str, page: Page) -> None:
        """A page that quotes a transcript. Git is told to ignore it before it exists."""
        if f"{TRIAL_PAGES}/.gitignore" not in self._written:
            self.write(f"{TRIAL_PAGES}/.gitignore", "*\n")
            self.write(f"{TRIAL_PAGES}/{html.STYLESHEET}", html.stylesheet())
        text = self._machine.hidden_in(html.page_html(page, shares_stylesheet=True), is_shared=False)
        name, content = f"{TRIAL_PAGES}/{name}", text.encode(errors="replace")
        if not self._is_current(name, content):
            # Not atomically, which costs as much as drawing it: a command that is killed here draws it again.
            if name in self._found:
                (self.path / name).unlink()  # In a folder that came from elsewhere, it could be a link.
            with open(f"{self.path}/{name}", "xb") as file:
                file.write(content)

    def drop_the_rest(self) -> None:
        """Remove the pages and charts of an earlier drawing."""
        for name in self._found - self._written:
            if name.endswith(".svg") or (name.startswith(f"{TRIAL_PAGES}/") and name.endswith(".html")):
                (self.path / name).unlink()


def _names(folder: Path) -> set[str]:
    with suppress(FileNotFoundError):
        return set(os.listdir(folder))
    return set()
