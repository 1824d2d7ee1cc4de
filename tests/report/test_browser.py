"""The pages as Chromium lays them out."""

import itertools
import subprocess

import pytest
from attrs import evolve

from fhbuild.config.load import load
from fhbuild.records.results import Board
from fhbuild.report.chart.svg import chart_svg
from fhbuild.report.publish import overview
from fhbuild.report.render.pdf import QUIET_FLAGS, find_chromium
from fhbuild.report.sections.board import board_chart
from fhbuild.scoring.baselines import read_boards
from tests.conftest import ROOT
from tests.report.pages import LABELS, placed, reported, stored_sweep

pytestmark = pytest.mark.browser

COLLISIONS = """() => {
  const frame = document.querySelector('svg').getBoundingClientRect();
  const measured = query => [...document.querySelectorAll(query)].map(node => [node, node.getBoundingClientRect()]);
  const texts = measured('text').filter(([node]) => node.textContent), markers = measured('.point');
  const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 0.5
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 0.5;
  const oneLabel = (a, b) => a.closest('.label') && a.parentNode === b.parentNode;
  return texts.filter(([node, box]) =>
    box.left < frame.left || box.right > frame.right || box.top < frame.top || box.bottom > frame.bottom
    || [...texts, ...markers].some(([other, its]) => other !== node && !oneLabel(node, other) && overlap(box, its))
  ).map(([node]) => node.textContent);
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=list(QUIET_FLAGS))


def test_no_label_overlaps_or_is_clipped_wherever_the_candidate_is(browser, candidate):
    tab = browser.new_page(viewport={"width": 1344, "height": 900})
    places = itertools.product((0, 3, 9, 15, 16, 17, 18, 19, 20, 24, 28, 29, 30), (0.05, 1.05, 3.46, 18.34, 200))
    for (passes, usd), label in itertools.product(places, LABELS):
        tab.set_content(chart_svg(placed(candidate, passes, usd, label)))
        assert (tab.locator(".label").count(), tab.evaluate(COLLISIONS)) == (13, []), (passes, usd, label)


@pytest.mark.parametrize("models", [1, 5])
def test_no_label_overlaps_in_a_sweep_of_22_harnesses(browser, candidate, tmp_path, models):
    tab = browser.new_page()
    tab.goto(overview(stored_sweep(tmp_path, candidate, 22, models, 62, 1)).with_name("chart.svg").as_uri())
    assert (tab.locator(".point").count(), tab.evaluate(COLLISIONS)) == (22 * models, [])
    assert tab.locator(".label").count() >= min(22 * models, 55)


def test_no_label_overlaps_on_any_board(browser):
    tab = browser.new_page(viewport={"width": 1344, "height": 900})
    for name in ("frontier-v1.1", "frontier-v1.1-lite"):
        benchmark = load(["evidence=job", f"benchmark={name}"], ROOT / "tests")[0].benchmark
        for model, rows in read_boards(benchmark).items():
            ours = evolve(rows[len(rows) // 2], label="Acme 1.0", is_candidate=True, departures=("On Docker.",))
            tab.set_content(chart_svg(board_chart(Board(model=model, rows=(*rows, ours)), benchmark, {})))
            assert (tab.locator(".label").count(), tab.evaluate(COLLISIONS)) == (23, []), (name, model)


def test_names_stay_in_view_beside_scrolled_columns(browser, run, tmp_path):
    tab = browser.new_page(viewport={"width": 390, "height": 800})
    tab.goto(reported(run.folder, tmp_path).path.as_uri())
    tab.evaluate("document.querySelectorAll('.scroll').forEach(each => each.scrollLeft = 9999)")
    for name in ("#tasks td a", "#grid td span", "#comparison .candidate .strong"):
        box = tab.locator(name).first.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] < 230, name
    assert tab.locator("#tasks .scroll").evaluate("each => each.scrollLeft") > 100


def test_each_label_explains_itself_on_hover_and_in_print(browser, troubled, run, tmp_path):
    tab = browser.new_page()
    imported = reported(run.folder, tmp_path, "control=published/codex").path
    for path in [imported, *troubled.folder.glob("runs/*/**/index.html")]:
        tab.goto(path.as_uri())
        tab.emulate_media(media="print")
        printed = tab.locator("#glossary").inner_text()
        assert tab.locator("#glossary").is_visible()
        tips = tab.locator(".labels li > :first-child").evaluate_all("all => all.map(each => each.title)")
        assert len(tips) == tab.locator(".labels li").count()
        assert all(tip and tip[:40] in printed for tip in tips), path


def test_a_long_result_unfolds_whole(browser, troubled):
    tab = browser.new_page()
    tab.goto((troubled.runs["sound"] / "report/trials/demo-mend.html").as_uri())
    assert "canary line 400" in tab.inner_text("#call-1") and "canary line 200" not in tab.inner_text("#call-1")
    tab.click("#call-1 summary")
    assert "canary line 200" in tab.inner_text("#call-1")


@pytest.mark.parametrize("width", [1280, 390])
def test_pages_fetch_nothing_and_do_not_scroll_sideways(browser, alignment, troubled, run, tmp_path, width):
    imported = reported(run.folder, tmp_path, f"label={LABELS[1]}", "control=published/codex", "display_rank=true")
    tab, requests = browser.new_page(viewport={"width": width, "height": 800}), []
    tab.on("request", lambda request: requests.append(request.url))
    for path in [imported.path, *alignment.folder.glob("runs/**/*.html"), *troubled.folder.glob("runs/**/*.html")]:
        requests.clear()
        tab.goto(path.as_uri())
        shared = [] if path.name == "index.html" else [path.with_name("page.css").as_uri()]
        assert requests == [path.as_uri(), *shared]
        assert tab.evaluate("document.documentElement.scrollWidth") == width, path
        assert tab.evaluate("getComputedStyle(document.documentElement).backgroundColor") == "rgb(0, 0, 0)"
        if width == 1280:
            assert not tab.evaluate(
                "[...document.querySelectorAll('.scroll')].some(e => e.scrollWidth > e.clientWidth)"
            )


def test_the_pdf_has_the_report_and_no_machine_path(run, project):
    words = [f"evidence='{run.folder}'", "label=Acme"]
    project.run("pdf", *words, program="doit")
    [pdf] = project.folder.glob("runs/*/report.pdf")
    text = " ".join(subprocess.check_output(["pdftotext", pdf, "-"], text=True).split())
    assert all(part in text for part in ("Acme on FrontierHarness Eval", "Median cost per task", "kv-store-grpc"))
    assert b"file:" not in pdf.read_bytes()
    project.run("report", *words)
    assert pdf.exists()
    project.run("report", *words, "display_rank=true")
    assert not pdf.exists()
