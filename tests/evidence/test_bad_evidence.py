"""Evidence that is broken, hostile or huge."""

import json
import os
import shutil
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhbuild.errors import EvidenceError
from fhbuild.evidence import files
from fhbuild.store.scores import read_candidate
from tests.conftest import BIN
from tests.report.pages import reported
from tests.scoring.runs import CALLS, COLD_COST, TASKS, Run, atif, call, job_trial, normalized, pi_log, score, write

RESULT = "jobs/job/task__abc/result.json"


def sparse(path):
    with path.open("wb") as file:
        file.truncate(9 * 2**30)


DAMAGE = {
    "cut short": lambda path: write(path, '{"id": '),
    "a list": lambda path: write(path, "[]"),
    "nested": lambda path: write(path, '{"a":' * 200_000),
    "huge": sparse,
    "a pipe": os.mkfifo,
    "a link": lambda path: path.symlink_to(write(path.parents[0] / "elsewhere", {"id": TASKS[0], "status": "success"})),
}


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("name", "status"),
    [
        (RESULT, "infra_invalid"),
        ("completion.json", "infra_invalid"),
        ("trial.json", "missing"),
        ("manifest.json", "success"),
    ],
)
def test_an_unreadable_file_is_named_and_costs_at_most_its_trial(run, name, status, damage):
    run.add(TASKS[0])
    run.add(TASKS[1])
    (run.cell() / name).unlink(missing_ok=True)
    DAMAGE[damage](run.cell() / name)

    scored = run.scored()

    statuses = {cell.id: cell.status for cell in scored.candidate.task_details}
    assert (statuses[TASKS[0]], statuses[TASKS[1]]) == (status, "success")
    assert [flag.file for flag in scored.audit.flags if flag.kind == "unreadable"] == [
        f"trials/{run.cell().name}/{name}"
    ]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_trajectory_gives_way_to_the_next_log(run, damage):
    DAMAGE[damage](run.add() / "agent/trajectory.json")

    assert (run.result().status, run.result().cost_first_cold_usd) == ("success", pytest.approx(COLD_COST))


def test_links_lead_nowhere(run, tmp_path):
    outside = write(tmp_path / "outside/pi.txt", pi_log(CALLS))
    trial = run.add(calls=None)
    (trial / "agent/pi.txt").symlink_to(outside)
    (trial / "agent/more").symlink_to(outside.parent)
    (trial / "verifier/test-stdout.txt").symlink_to(outside)
    write(
        trial / "agent/trajectory.json", atif([], continued_trajectory_ref=str(write(tmp_path / "t.json", atif(CALLS))))
    )
    run.cell(TASKS[1]).symlink_to(run.cell())

    scored = run.scored()

    [only] = scored.trials.values()
    assert (only.result.turns, only.verifier_output) == (None, "")
    assert "it is a link" in scored.audit.flags[0].quote


def test_a_ledger_line_that_is_lost_makes_the_cost_a_lower_bound(run):
    run.add()
    run.meter(map(call, CALLS))
    with (run.cell() / "ledger.jsonl").open("a") as ledger:
        ledger.write('{"id": 3, "outc')

    assert (run.result().status, run.result().cost_usd) == ("success", None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({}, "holds no run"),
        ({"run.json": "{"}, "run.json cannot be read"),
        ({"run.json": {}}, "names no harness"),
        ({"run.json": {"harness": "x"}}, "no trial"),
    ],
)
def test_a_folder_that_is_no_run_is_refused(tmp_path, content, cause):
    for name, text in content.items():
        write(tmp_path / name, text)

    with pytest.raises(EvidenceError, match=cause):
        score(tmp_path)


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.just(10**400)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=8,
)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@given(data=st.data(), value=values)
def test_no_value_in_any_place_stops_the_other_trials(tmp_path_factory, data, value):
    run = Run(tmp_path_factory.mktemp("fuzz"))
    trial = run.add(
        record={"attempt": 1, "harness_exception": None, "cost_usd": 1}, exception_info={"exception_type": "E"}
    )
    run.add(TASKS[1])
    paths = [run.cell() / "trial.json", run.cell() / "completion.json", trial / "result.json"]
    path = data.draw(st.sampled_from([*paths, write(trial / "agent/trajectory.json", atif(CALLS))]))
    document = json.loads(path.read_text())
    parent, key = data.draw(st.sampled_from(list(places(document))))
    parent[key] = value
    write(path, document)

    assert run.result(TASKS[1]).success


def test_values_that_json_cannot_hold_are_stored_as_null(run, tmp_path):
    deep = json.loads('{"a":' * 400 + "1" + "}" * 400)
    run.add(exception_info={"exception_type": "\ud800", "size": float("nan"), "deep": deep})
    write(run.cell() / "manifest.json", '{"cpus": 1e999}')

    assert read_candidate(normalized(run.folder, tmp_path)).run.provisioning == {"cpus": None}


@given(
    document=st.dictionaries(
        st.text(max_size=4), values.filter(lambda value: "NaN" not in json.dumps(value)), max_size=4
    ),
    block=st.integers(1, 9),
    indent=st.sampled_from([None, 1]),
)
def test_a_document_read_in_pieces_is_the_document(tmp_path_factory, document, block, indent):
    path = write(tmp_path_factory.mktemp("json") / "a.json", json.dumps(document, indent=indent))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_BLOCK", block)
        pairs = list(files.members(path))

    assert pairs == [
        (key, item) for key, value in document.items() for item in (value if isinstance(value, list) else [value])
    ]


@pytest.mark.parametrize("name", ["pi.txt", "trajectory.json"])
def test_a_large_log_is_read_in_flat_memory(run, name):
    filler = json.dumps({"source": "user", "type": "message_update", "usage": "x" * 10_000})
    with (run.add(calls=None) / "agent" / name).open("w") as log:
        if name == "pi.txt":
            log.writelines([*[filler + "\n"] * 4000, pi_log(CALLS)])
        else:
            log.writelines(['{"steps": [', *[filler + ","] * 4000, json.dumps(atif(CALLS)["steps"])[1:], "}"])

    tracemalloc.start()
    result = run.result()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert result.cost_first_cold_usd == pytest.approx(COLD_COST)
    assert peak < 12 * 2**20


def as_a_user(project, *words):
    """Root reads any folder, unless it gives that up."""
    if os.geteuid():
        return project.run(*words, check=False)
    dropped = "--bounding-set=-dac_override,-dac_read_search"
    return project.run(dropped, BIN / "fhbuild", *words, program=shutil.which("setpriv"), check=False)


def test_a_trial_folder_that_cannot_be_opened_is_named_and_not_left_out(project):
    job_trial(project.folder / "job/a__1", "s/a")
    closed = job_trial(project.folder / "job/b__1", "s/b", 0)
    closed.chmod(0)

    said = as_a_user(project, "report", "evidence=job").stdout
    refusal = as_a_user(project, "report", "evidence=job/b__1/agent").stderr
    closed.chmod(0o700)

    assert "1 invalid or missing" in said and "b__1/completion.json: Permission denied" in said
    assert "Permission denied" in refusal


def test_no_depth_of_a_tools_arguments_stops_a_report(tmp_path):
    """Python reads JSON that is nested more deeply than it can write."""
    for depth in range(5000, 65_000, 10_000):
        run, deep = Run(tmp_path / str(depth)), '{"a":' * depth + "1" + "}" * depth
        content = [{"type": "toolCall", "name": "x", "arguments": "DEEP"}]
        event = {"type": "message_end", "message": {"role": "assistant", "usage": {"input": 1}, "content": content}}
        write(run.add(TASKS[0]) / "agent/pi.txt", json.dumps(event).replace('"DEEP"', deep))
        step = {"source": "agent", "tool_calls": [{"function_name": "x", "arguments": deep}]}
        write(run.add(TASKS[1]) / "agent/trajectory.json", {"steps": [step]})

        assert "2/2 passed" in reported(run.folder, run.folder.parent).text


@pytest.mark.parametrize("name", ["\ud800", "a\0b", "a" * 5000])
def test_a_reference_that_can_name_no_file_is_passed_over(run, tmp_path, name):
    write(run.add() / "agent/trajectory.json", atif(CALLS, continued_trajectory_ref=name))

    assert "1/1 passed" in reported(run.folder, tmp_path).text
