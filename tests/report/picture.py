"""`python -m tests.report.picture` redraws docs/report.png: made-up results, beside a scripted run's bill."""

import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from fhbuild.report.render.pdf import QUIET_FLAGS, find_chromium
from tests.conftest import ROOT, Project
from tests.report.pages import lite_job
from tests.report.troubled import Model, set_up

WIDTH, HEIGHT = 1700, 870
FRAMES = """<style>iframe{{border:0;width:100%;height:100%}}</style>
<body style="margin:0;height:100vh;display:grid;grid-template:590px 1fr/1040px 1fr;gap:1px;background:#444">
<iframe scrolling="no" src="{board}" style="grid-row:span 2"></iframe>
<iframe scrolling="no" src="{clock}#spend"></iframe><iframe scrolling="no" src="{clock}#cache"></iframe>"""


def draw(folder):
    project = Project(folder)
    job = lite_job(folder / "job", "glm-5.3-flash")
    project.run("report", f"evidence={job}", "benchmark=frontier-v1.1-lite", "label=Example", "out=board")
    with Model() as model:
        project.run("report", *set_up(project, model), "harness.env.MODE=clock")
    [board], [clock] = (folder.glob(f"{out}/*/report/index.html") for out in ("board", "runs"))
    frames = project.write("frames.html", FRAMES.format(board=board.as_uri(), clock=clock.as_uri()))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=[*QUIET_FLAGS, "--disable-lcd-text"])
        tab = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT})
        tab.goto(frames.as_uri())
        tab.screenshot(path=ROOT / "docs/report.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        draw(Path(scratch))
