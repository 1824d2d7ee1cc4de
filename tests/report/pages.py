"""Runs to report on, and a reader for the pages."""

import random
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

from attrs import asdict, evolve

from fhbuild.config.load import Loader, load
from fhbuild.config.variants import variants_of
from fhbuild.normalize import normalize
from fhbuild.records.results import CANDIDATE, Cell
from fhbuild.records.settings import Settings
from fhbuild.records.variant import Variant
from fhbuild.report.publish import report
from fhbuild.report.sections.comparison import chart_of
from fhbuild.report.standing import Standing
from fhbuild.scoring.aggregate import aggregate
from fhbuild.scoring.baselines import read_baselines
from fhbuild.store.files import write_json
from tests.scoring.runs import FRONTIER, Run, totals_of, write

BASELINES = read_baselines(FRONTIER)
UNSOLVED = "terminal-bench/kv-store-grpc"
HOSTILE = "</script><script>alert(1)</script> | ]]> [x](y) \x1b[31m\x00\x07\u202e & *"
LABELS = (
    "Acme 1.0",
    "W" * 60,
    "An extremely long harness name, with a version, v10.20.30-rc",
    "評価用の長い名前" * 7 + "です。。",
)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.path, self.tags, self.ids, self.links, self.words, self.rows = path, set(), set(), [], [], {}
        self.section, self.cell, self.is_style = None, None, False
        self.steps, self.step = {}, []
        self.feed(path.read_text())
        self.text = " ".join(self.words)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.ids.add(attributes.get("id"))
        self.links += [attributes[name] for name in ("href", "src") if name in attributes]
        self.is_style = tag == "style"
        if tag == "section":
            self.section = attributes["id"]
        elif tag == "article":
            self.step = self.steps[attributes["id"]] = []
        elif tag == "tr":
            self.rows.setdefault(self.section, []).append([])
        elif tag in ("td", "th"):
            self.cell = []

    def handle_endtag(self, tag):
        if tag == "article":
            self.step = []
        if tag in ("td", "th"):
            self.rows[self.section][-1].append(" · ".join(self.cell))
            self.cell = None

    def handle_data(self, data):
        if data.strip() and not self.is_style:
            self.words.append(data)
            self.step.append(data.strip())
            if self.cell is not None:
                self.cell.append(data)

    def row(self, section, start):
        [found] = [row for row in self.rows[section] if any(cell.startswith(start) for cell in row[:2])]
        return found

    def broken_links(self):
        def resolves(link):
            parts = urlsplit(link)
            target = self.path.parent / unquote(parts.path) if parts.path else self.path
            return target.exists() and (not parts.fragment or f'id="{parts.fragment}"' in target.read_text())

        return [link for link in self.links if not link.startswith(("https://", "data:")) and not resolves(link)]


def assert_links_resolve(folder):
    pages = [Page(path) for path in folder.rglob("*.html")]
    assert pages
    assert {page.path.name: broken for page in pages if (broken := page.broken_links())} == {}


def reported(evidence, project, *words):
    """`report evidence=…` without a new process."""
    [variant] = variants_of([f"evidence='{evidence}'", f"out='{project / 'runs'}'", *words], Loader(project))
    normalize(variant)
    return Page(report(variant))


def full_run(parent, passes=19):
    """Of all thirty tasks. One of its passes is on a task that no baseline passed."""
    run = Run(parent, egress_policy={"mode": "allowlist", "allowed_hosts": []})
    ordered = sorted(FRONTIER.task_ids, key=lambda task: task != UNSOLVED)
    for index, task in enumerate(ordered):
        run.add(task, reward=int(index < passes), calls=[(300_000, 0, 9000), (900_000, 700_000, 20_000 + 500 * index)])
    return run


def lite_job(folder, model):
    """A Harbor job of four attempts at each of Lite's tasks."""
    chance = random.Random(model)
    for task in load(["evidence=job", "benchmark=frontier-v1.1-lite"], folder.parent)[0].benchmark.task_ids:
        for attempt in range(4):
            name, start = f"{task.partition('/')[2]}__{attempt}", f"2026-09-01T1{attempt}:00:00Z"
            times = {"started_at": start, "finished_at": start.replace(":00:", f":{chance.randrange(10, 30)}:")}
            result = {
                "task_name": task,
                "trial_name": name,
                "agent_info": {"name": "acme", "model_info": {"name": model}},
                "agent_result": totals_of([(1_000_000, chance.randrange(880_000, 960_000), 15_000)]),
                "verifier_result": {"rewards": {"reward": int(chance.random() < 0.76)}},
                "agent_execution": times,
            }
            write(folder / name / "result.json", result | times)
    return folder


def with_cells(candidate, label, cells, **more):
    return evolve(candidate, **asdict(aggregate(cells, name=label, label=label), recurse=False) | more)


def cell(task, passed, usd, attempt=1):
    status = "success" if passed else "failure"
    return Cell(id=task, attempt=attempt, status=status, success=passed, cost_first_cold_usd=usd, duration_seconds=99.0)


def placed(candidate, passes, usd, label="Acme 1.0", standing="provisional"):
    """The chart with a candidate at a given place. No real run has a cost per pass and no pass."""
    cells = [cell(task, index < passes, 1.0) for index, task in enumerate(FRONTIER.task_ids)]
    scores = evolve(with_cells(candidate, label, cells), display_cost_per_pass=usd)
    return chart_of(scores, label, Standing(standing, "Conditions not matched"), FRONTIER, BASELINES)


def stored_sweep(out, candidate, harnesses, models, tasks, attempts):
    """Variants of which only the candidate.json exists."""
    chance, variants = random.Random(0), []
    task_ids = [f"wide/task-{index}" for index in range(tasks)]
    for model in range(models):
        for harness in range(harnesses):
            skill, usd = chance.uniform(0.25, 0.55) + 0.07 * model, chance.uniform(0.2, 1.2) * (1 + model)
            cells = [cell(task, chance.random() < skill, usd, n + 1) for n in range(attempts) for task in task_ids]
            identifier = f"{len(variants):012x}"
            more = {"model": f"model-{model}", "variant_id": identifier, "benchmark": None, "attempts": attempts}
            scores = with_cells(
                candidate, f"harness-{harness} 1.0", cells[:tasks], later_attempts=tuple(cells[tasks:]), **more
            )
            folder = out / f"harness-{harness}-{identifier}"
            write_json(folder / CANDIDATE, scores)
            place = {"folder": folder, "evidence": folder, "settings": Settings(out=out)}
            variants.append(Variant(id=identifier, benchmark=FRONTIER, manifest=None, **place))
    return variants
