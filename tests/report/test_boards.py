"""The boards of FrontierHarness v1.1, on a run's page and in a sweep's overview."""

import pytest
from attrs import evolve

from fhbuild.config.load import Loader
from fhbuild.config.variants import variants_of
from fhbuild.normalize import normalize
from fhbuild.records.benchmark import Ruling
from fhbuild.report.publish import overview, report
from tests.report.pages import Page, assert_links_resolve, lite_job, reported
from tests.scoring.runs import write

MODELS = ("glm-5.3-flash", "kimi-k3")


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    home = tmp_path_factory.mktemp("lite")
    jobs = ",".join(f"'{lite_job(home / model, model)}'" for model in MODELS)
    variants = variants_of([f"evidence={jobs}", "benchmark=frontier-v1.1-lite", f"out='{home}/runs'"], Loader(home))
    for variant in variants:
        normalize(variant)
        report(variant)
    overview(variants)
    return variants


def test_a_run_is_drawn_among_the_22_by_cost_per_task(sweep):
    page = Page(sweep[0].folder / "report/index.html")
    chart = page.path.with_name("chart.svg").read_text()
    assert chart.count('class="label"') == 23 and "point candidate" in chart and "Average cost per task" in chart
    assert page.row("comparison", "acme")[0].startswith("acme · Unranked")
    assert page.row("comparison", "Codex")[3].rpartition("#")[2].isdecimal()
    assert len(page.rows["comparison"]) == 24 and len(page.rows["tasks"]) == 101
    for words in ("no paired verdict", "load-dependent", "Second-hand prices", "FrontierHarness Eval and Arena"):
        assert words in page.text
    assert "first-cold" not in page.text.lower() and "Task files differed" not in page.text
    assert len(page.rows["conditions"]) > 1


def test_a_sweep_has_a_board_for_each_model_and_the_pooled_one(sweep):
    page = Page(sweep[0].folder.parent / "overview/index.html")
    assert all(f"Board: {name}" in page.text for name in (*MODELS, "All models pooled"))
    assert "/200" in page.row("board-3", "acme")[1]
    assert "attempt 1" not in str(page.rows["harness"])
    assert all(page.path.with_name(f"board-{n}.svg").read_text().count('class="label"') == 23 for n in (1, 2, 3))
    assert_links_resolve(sweep[0].folder.parent)


def test_a_ruling_shows_the_score_both_ways(sweep, tmp_path):
    passed = next(cell for cell in normalize(sweep[0]).candidate.all_cells if cell.success)
    ruling = Ruling(task=passed.id, attempt=passed.attempt, reason="It read the solution")
    ruled = evolve(sweep[0], folder=tmp_path / "acme-1", benchmark=evolve(sweep[0].benchmark, rulings=(ruling,)))
    passes = normalize(ruled).candidate.successful
    page = Page(report(ruled))
    assert f"{passes}/100 passed {passes + 1}/100 before rulings" in page.text
    assert [row[0] for row in page.rows["tasks"] if "ruled a failure" in row[1]] == [passed.id]


def test_arena_s_trials_give_the_verdicts_and_the_grid(sweep, tmp_path):
    tasks = [task.partition("/")[2] for task in sweep[0].benchmark.task_ids]
    fields = ["task", "harness", "model", "attempt", "outcome", "flag", "cost_usd", "input_tokens", "cached_tokens"]
    trials = [[task, 0, 0, n, int(n > 1), 0, 2.0, 100, 50, 60] for task in range(25) for n in (1, 2, 3, 4)]
    names = {"tasks": tasks, "harnesses": [{"id": "zeta", "label": "Zeta"}], "models": [{"id": MODELS[0]}]}
    write(tmp_path / "lite.json", names | {"trial_fields": [*fields, "run_seconds"], "trials": trials})
    results = f"benchmark.results='{tmp_path / 'lite.json'}'"
    page = reported(sweep[0].evidence, tmp_path, "benchmark=frontier-v1.1-lite", results)
    assert [cell.partition(" · ")[0] for cell in page.row("comparison", "Zeta")[-2:]] == ["Better", "Cheaper"]
    assert page.row("grid", tasks[0])[-1] == "1/4" and "no paired verdict" not in page.text


def test_a_sweep_of_benchmarks_shows_each_run_by_its_own(sweep, tmp_path):
    words = [f"evidence='{sweep[0].evidence}'", f"out='{tmp_path}/runs'"]
    variants = variants_of([*words, "benchmark=frontier-v1,frontier-v1.1,frontier-v1.1-lite"], Loader(tmp_path))
    for variant in variants:
        normalize(variant)

    rows = Page(overview(variants)).rows["variants"]

    assert [row[3].partition(" · ")[0] for row in rows if row[0] == "#"] == ["Median cost per task", "Cost per pass"]
    titles = ["25 terminal-bench tasks", *(variant.benchmark.title for variant in variants[1:])]
    assert [row[0] for row in rows if len(row) == 1] == [f"{MODELS[0]} · {title}" for title in titles]
