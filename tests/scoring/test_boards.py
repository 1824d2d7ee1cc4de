"""The rules of frontier-v1.1: its figures, boards, rulings and departures."""

import csv
import json
from datetime import UTC, datetime, timedelta

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from fhbuild.config.load import load
from fhbuild.errors import ConfigError
from fhbuild.records.results import Cell
from fhbuild.scoring.baselines import read_baselines, read_boards
from fhbuild.scoring.boards import board_for, own_board, published_means, sweep_boards
from fhbuild.scoring.departures import departures_of
from fhbuild.scoring.intervals import pass_rate_interval, wilson
from tests import tiny
from tests.conftest import ROOT
from tests.provider import Provider
from tests.scoring.runs import benchmark_of, job_trial, kinds, raised, score, write

CHOICE = "benchmark=frontier-v1.1-lite"
LITE, FULL = benchmark_of(ROOT / "tests", CHOICE), benchmark_of(ROOT / "tests", "benchmark=frontier-v1.1")
ONE, TWO = LITE.task_ids[:2]


def timed(start, agent, verifier=0):
    """A minute of set-up comes first."""
    marks = [datetime(2026, 11, 1, tzinfo=UTC) + timedelta(seconds=start + n) for n in (0, 60, 60 + agent)]
    began, working, verifying, ended = (each.isoformat() for each in (*marks, marks[-1] + timedelta(seconds=verifier)))
    return {
        "started_at": began,
        "agent_execution": {"started_at": working, "finished_at": verifying},
        "verifier": {"started_at": verifying, "finished_at": ended},
        "finished_at": ended,
    }


@pytest.fixture
def job(tmp_path):
    """At Kimi K3's prices: $0.30, $0.03 and nothing known on one task, $0.90 on another, and an invalid trial."""
    folder = tmp_path / "job"
    job_trial(folder / "a__1", ONE, 1, tokens=(100_000, 0, 0), **timed(0, 90, 10))
    job_trial(folder / "a__2", ONE, 0, tokens=(100_000, 100_000, 0), **timed(1, 200))
    job_trial(folder / "a__3", ONE, 1, tokens=None, exception_info=raised("AgentTimeoutError"), **timed(2, 300))
    job_trial(folder / "b__1", TWO.partition("/")[2], 1, tokens=(200_000, 0, 20_000), **timed(3, 400))
    job_trial(folder / "b__2", TWO, None, tokens=(9_000_000, 0, 1), **timed(4, 9000))
    return folder


def test_every_scored_attempt_counts_by_means_of_task_means(job):
    candidate = score(job, LITE).candidate

    assert (candidate.successful, candidate.completed, candidate.expected, candidate.pass_rate) == (3, 4, 100, 0.75)
    assert (candidate.cost_per_task, candidate.cost_per_pass) == (0.5325, pytest.approx(0.71))
    assert (candidate.time_per_task, candidate.cache_hit_rate) == (300, 0.25)
    assert candidate.qualifiers["cost_per_pass"] == ("estimate",)
    assert (candidate.comparable, len(candidate.departures)) == (False, 2)


def test_a_ruling_fails_a_pass_and_the_score_is_kept_both_ways(job, tmp_path):
    rulings = [
        {"task": ONE.partition("/")[2], "attempt": 1, "reason": "read the solution"},
        {"task": TWO, "attempt": 1, "reason": "another run's", "model": "glm-5.3"},
        {"task": ONE, "attempt": 2, "reason": "it is no pass"},
    ]
    write(tmp_path / "rulings.yaml", rulings)

    scored = score(job, benchmark_of(tmp_path, CHOICE, "benchmark.rulings=rulings.yaml"))

    candidate = scored.candidate
    assert (candidate.pass_rate, candidate.before_rulings.pass_rate, candidate.cost_per_task) == (0.5, 0.75, 0.5325)
    assert candidate.task_details[0].ruling == "read the solution" and "idle_ruling" in kinds(scored)


@pytest.mark.parametrize(
    ("text", "choice", "cause"),
    [
        ("- {task: fix-gti, attempt: 1, reason: r}", CHOICE, "did you mean fix-git"),
        ("- {task: fix-git, reason: r}", CHOICE, "attempt is missing"),
        ("task: fix-git", CHOICE, "must be a list"),
        ("- [", CHOICE, "line 1"),
        ("- task: fix-git\n  attempt: 1\n  reason: r\n  task: dna-insert", CHOICE, "line 4: found duplicate key task"),
        ("- {task: fix-git, attempt: 2026-13-45, reason: r}", CHOICE, "must be a whole number"),
        ("[]", "benchmark=frontier-v1", "benchmark.scoring=frontier-v1.1"),
    ],
)
def test_wrong_rulings_are_refused(tmp_path, text, choice, cause):
    write(tmp_path / "rulings.yaml", text)

    with pytest.raises(ConfigError, match=cause):
        benchmark_of(tmp_path, choice, "benchmark.rulings=rulings.yaml")


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=4), min_size=1, max_size=12))
def test_an_interval_is_between_that_of_the_tasks_and_that_of_the_trials(tasks):
    cells = [Cell(id=str(n), status="failure", success=has_passed) for n, own in enumerate(tasks) for has_passed in own]
    rate = sum(cell.success for cell in cells) / len(cells)

    found, narrowest, widest = pass_rate_interval(cells), *(wilson(rate * len(n), len(n)) for n in (cells, tasks))

    assert widest.low - 1e-9 <= found.low <= narrowest.low + 1e-9
    assert narrowest.high - 1e-9 <= found.high <= widest.high + 1e-9


def test_attempts_that_always_agree_add_nothing_to_an_interval():
    cells = [Cell(id=str(task), status="failure", success=task < 15) for task in range(25) for _ in range(4)]

    assert pass_rate_interval(cells) == wilson(15, 25)


def test_a_candidate_is_ranked_only_without_departures_and_models_pool_by_trial(job):
    one = score(job, LITE).candidate
    other = evolve(one, model="zai-org/GLM-5.3", task_details=one.task_details[:1], later_attempts=())

    def own(board):
        [row] = (row for row in board.rows if row.is_candidate)
        return row

    assert (len(own_board(LITE, one).rows), own(own_board(LITE, one)).cost_rank) == (23, None)
    assert own(own_board(LITE, evolve(one, departures=()))).time_rank == 1
    assert (own_board(LITE, one).model, own_board(FULL, one).model) == ("kimi-k3", None)
    boards = sweep_boards(LITE, [("acme", one), ("acme", other)])
    assert [board.model for board in boards] == ["kimi-k3", "glm-5.3", None]
    assert (own(boards[2]).scored, own(boards[2]).cost_per_task) == (5, 0.555)
    assert "lacks deepseek" in own(boards[2]).departures[-1]


@pytest.mark.parametrize(
    ("word", "departure"),
    [
        ("jobs=2", None),
        ("provider.model=glm-5.3", None),
        ("provider.model=kimi-k3.1-pro", "Its model"),
        ("provider.base_url=https://a.example/v1", "Its provider is a.example"),
        ("provider.reasoning_effort=high", "provider.reasoning_effort is high"),
        ("provider.max_output_tokens=64000", "provider.max_output_tokens is 64000"),
        ("runtime=docker", "It ran on docker"),
        ("runtime.disk_size_gib=50", "runtime.disk_size_gib is 50"),
        ("limits.agent_timeout_seconds=60", "limits.agent_timeout_seconds"),
        ("egress=benchmark", "An allowlist"),
        ("benchmark.prices.models.kimi-k3.output=1", "Its prices"),
    ],
)
def test_the_experiment_keeps_the_rules_and_each_departure_is_listed(job, tmp_path, word, departure):
    [configuration] = load(["experiment=frontier-v1.1-lite", word], tmp_path)
    manifest = configuration.manifest
    attempts = range(1, manifest.attempts + 1)
    cells = [Cell(id=task.id, attempt=attempt, status="failure") for attempt in attempts for task in manifest.tasks]
    finished = {"task_details": tuple(cells[:25]), "later_attempts": tuple(cells[25:]), "earlier_tries": ()}
    candidate = evolve(score(job, LITE).candidate, model=manifest.provider.model, **finished)

    found = departures_of(candidate, manifest, configuration.benchmark)

    assert [each[: len(departure or "")] for each in found] == ([departure] if departure else [])


def test_arenas_file_gives_a_cell_for_each_trial(tmp_path):
    fields = ["task", "harness", "model", "attempt", "outcome", "flag", "cost_usd", "input_tokens", "cached_tokens"]
    trials = [
        [0, 0, 0, 1, 0, 0, 0.1, 100, 50, 10],
        [0, 0, 0, 2, 0, 1, 0.3, 100, None, 30],
        [1, 0, 0, 1, 3, 0, 9.0, 900, 0, 900],
        [1, 0, 0, 1, 2, 0, None, None, None, 60],
        [0, 0, 1, 1, 0, 0, 0.8, 100, 100, 20],
    ]
    document = {
        "tasks": [task.partition("/")[2] for task in (ONE, TWO)],
        "harnesses": [{"id": "zeta", "label": "Zeta", "version": "2"}],
        "models": [{"id": "glm-5.3"}, {"id": "kimi-k3"}],
        "trial_fields": [*fields, "run_seconds"],
    }
    write(tmp_path / "lite.json", document | {"trials": trials})
    benchmark = benchmark_of(tmp_path, CHOICE, "benchmark.results=lite.json")

    [zeta] = read_baselines(benchmark, "baseten/zai-org/GLM-5.3")

    assert [(cell.id, cell.status) for cell in zeta.all_cells] == [(ONE, "success"), (TWO, "failure"), (ONE, "failure")]
    assert (zeta.cost_per_task, zeta.time_per_task, zeta.cache_hit_rate) == (0.2, 40, 0.25)
    assert [(row.successful, row.cost_per_task) for row in read_boards(benchmark)[None]] == [(2, 0.4)]
    write(tmp_path / "lite.json", document | {"trials": [[7, *trials[0][1:]]]})
    with pytest.raises(ConfigError, match="a trial's task is 7"):
        read_boards(benchmark_of(tmp_path, CHOICE, "benchmark.results=lite.json"))


def test_the_published_figures_price_a_run():
    lite, full = (sorted(published_means(each, "deepseek-v4.1-flash-1017", "cost_per_task")) for each in (LITE, FULL))

    assert 5.5 < 100 * lite[11] < 6.5
    assert 25 < 248 * full[11] < 60  # One team reports $34.90.
    assert published_means(LITE, "another-model", "cost_per_task") == []


@pytest.mark.long
def test_a_sweep_of_two_models_goes_from_nothing_to_its_boards_and_a_verified_export(project):
    words = [*tiny.set_up(project, 0), "experiment=frontier-v1.1-lite", "runtime=local"]
    tiny.write_task(project, "fix-git")
    settings = project.folder / "tasks/fix-git/task.toml"
    settings.write_text(settings.read_text().replace("tiny/", "terminal-bench/"))
    project.write("rulings.yaml", "- {task: fix-git, attempt: 2, model: kimi-k3, reason: read the solution}\n")

    with Provider(commands=[]) as provider:
        words += [f"provider.base_url={provider.base_url}", "provider.model=glm-5.3,kimi-k3"]
        project.run("report", *words, env={"BASETEN_API_KEY": provider.key})
        project.run("export", *words, "benchmark.rulings=rulings.yaml")

    assert {request.body["reasoning_effort"] for request in provider.served} == {"max"}
    overview = (project.folder / "runs/overview/index.html").read_text()
    assert all(word in overview for word in ("glm-5.3", "kimi-k3", "Codex CLI")) and "pooled" in overview.lower()
    archives = project.folder.glob("runs/exports/*.tar.gz")
    said = sorted(project.run("verify", f"evidence={archive}").stdout.split(": ")[1][:3] for archive in archives)
    assert said == ["3/4", "4/4"]


def table_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize("model", ["glm-5.3", "kimi-k3"])
def test_published_trials_give_their_published_figures_as_a_harbor_job(conformance, project, model):
    rates, rulings = LITE.prices.models[model], []
    for number, row in enumerate(table_of(conformance / "data/v1.1/lite-trials-sample.csv")):
        if row["model"] != model:
            continue
        usage = None
        if row["cost_usd"]:
            # Output is not published, so it is what the cost leaves. One trial's cost is less than its input's.
            size, cached, usd = int(row["input_tokens"]), int(row["cached_tokens"]), float(row["cost_usd"])
            output = round((usd * 1e6 - (size - cached) * rates.fresh_input - cached * rates.cache_read) / rates.output)
            usage = {"n_input_tokens": size, "n_cache_tokens": cached}
            usage |= {"n_output_tokens": output} if output > 0 else {"cost_usd": usd}
        if row["flag"] != "0":
            rulings.append({"task": row["task"], "attempt": int(row["attempt"]), "reason": "looked up"})
        job_trial(
            project.folder / f"job/{row['task']}__{number}",
            f"terminal-bench/{row['task']}",
            int(row["outcome"] == "pass"),
            model=model,
            agent_result=usage,
            exception_info=raised("AgentTimeoutError") if row["outcome"] == "timeout" else None,
            **timed(number, int(row["run_seconds"]) - 20, 20),
        )
    project.write("rulings.yaml", json.dumps(rulings))

    project.run("normalize", "evidence=job", CHOICE, "benchmark.rulings=rulings.yaml")

    boards = table_of(conformance / "data/v1.1/lite-boards.csv")
    [published] = (row for row in boards if (row["model"], row["harness"]) == (model, "codex"))
    for figure in ("successful", "cost_per_task", "time_per_task", "cache_hit_rate"):
        assert round(project.candidate()[figure], 9) == float(published[figure]), figure


def test_the_boards_give_every_published_rank(conformance):
    published = table_of(conformance / "data/v1.1/lite-boards.csv")
    found = {
        (model or "all", row.name): (row.cost_rank, row.time_rank)
        for model in (None, *LITE.requires.models)
        for row in board_for(LITE, [], model).rows
    }

    assert len(found) == 132
    assert found == {
        (row["model"], row["harness"]): (int(row["cost_rank"]), int(row["time_rank"])) for row in published
    }


def test_the_tasks_and_prices_are_the_published_ones(conformance):
    tasks = table_of(conformance / "data/v1.1/tasks.csv")

    assert set(FULL.task_ids) == {row["task"] for row in tasks}
    assert set(LITE.task_ids) == {row["task"] for row in tasks if row["lite"] == "1"}
    for row in table_of(conformance / "data/v1.1/prices.csv"):
        if FULL.holds_model(row["baseten_id"]):
            rates = LITE.prices.rates_for(row["baseten_id"])
            listed = [float(row[name]) for name in ("input", "input", "cached_input", "output")]
            assert [rates.fresh_input, rates.cache_write, rates.cache_read, rates.output] == listed


def test_a_table_may_spell_a_model_or_a_task_in_several_ways(tmp_path):
    def baselines(*rows):
        write(tmp_path / "mine.csv", "\n".join(["harness,model,task,status", *rows]))
        return read_baselines(benchmark_of(tmp_path, CHOICE, "benchmark.results=mine.csv"), "kimi-k3")

    rows = ["a,Kimi K3,fix-git,success", "b,kimi-k3,fix-git,failure", "b,moonshotai/Kimi-K3,dna-insert,success"]

    assert [(each.name, each.completed) for each in baselines(*rows)] == [("a", 1), ("b", 2)]
    with pytest.raises(ConfigError, match="lines 2 and 3 both give"):
        baselines(f"a,kimi-k3,{ONE},success", f"a,kimi-k3,{ONE.partition('/')[2]},failure")
