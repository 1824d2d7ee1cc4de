"""Run folders made by hand, in FrontierHarness's layout."""

import json
from pathlib import Path

import pytest

from fhbuild.config.load import load
from fhbuild.config.variants import imported_variant
from fhbuild.normalize import normalize
from fhbuild.records.convert import unstructure
from fhbuild.records.ledger import Call, Usage
from fhbuild.records.tries import Completion, TryRecord
from fhbuild.scoring.run import score_run

FRONTIER = load(["evidence=run"], Path(__file__).parent)[0].benchmark
TASKS = [task_id for task_id in FRONTIER.task_ids if task_id.startswith("terminal-bench/")]
MODEL = "moonshot/kimi-k3"
CALLS = [(1000, 400, 100), (2000, 1000, 200)]
"""Input with its cache reads, cache reads, output."""
COST, COLD_COST = 0.00972, 0.0108
"""Of CALLS: 1600 fresh at $3, 1400 cached at $0.30 and 300 out at $15 a million; then 400 more fresh."""


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        content
        if isinstance(content, bytes)
        else (content if isinstance(content, str) else json.dumps(content)).encode()
    )
    return path


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def pi_log(calls):
    usages = ({"input": prompt - cached, "cacheRead": cached, "output": output} for prompt, cached, output in calls)
    return lines({"type": "message_end", "message": {"role": "assistant", "usage": usage}} for usage in usages)


def atif(calls, **extra):
    names = ("prompt_tokens", "cached_tokens", "completion_tokens")
    steps = [{"source": "agent", "metrics": dict(zip(names, call, strict=True)) if call else None} for call in calls]
    return {"schema_version": "ATIF-v1.7", "steps": [{"source": "user", "message": "Go."}, *steps], **extra}


def totals_of(calls):
    sums = map(sum, zip(*calls, strict=True))
    return dict(zip(("n_input_tokens", "n_cache_tokens", "n_output_tokens"), sums, strict=True))


def raised(name):
    return {"exception_type": name, "exception_message": "it went wrong"}


class Run:
    def __init__(self, parent, **record):
        self.folder = parent / "run"
        about = {"run_id": "r1", "harness": "acme", "model": MODEL, "provider": "moonshot", "checkpoint": "golden"}
        write(self.folder / "run.json", about | record)

    def cell(self, task=TASKS[0]):
        return self.folder / "trials" / task.replace("/", "-")

    def add(self, task=TASKS[0], *, reward=1, calls=CALLS, completion=None, record=None, output=None, **result):
        """One trial with a Pi log and the runner's totals. Returns the runner's trial folder."""
        cell = self.cell(task)
        trial = cell / "jobs/job/task__abc"
        (trial / "agent").mkdir(parents=True)
        write(cell / "trial.json", {"id": task, "status": "infra_invalid", "checkpoint": "golden", **(record or {})})
        write(
            cell / "completion.json",
            {"exit_code": 0, "duration_seconds": 99, "timeout_seconds": 900} | (completion or {}),
        )
        written = {
            "task_name": task,
            "agent_result": totals_of(calls) if calls else None,
            "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
            "started_at": "2026-09-01T10:00:00Z",
            "finished_at": "2026-09-01T10:01:30Z",
            "agent_execution": {"started_at": "2026-09-01T10:00:10Z", "finished_at": "2026-09-01T10:01:00Z"},
            "verifier": {"started_at": "2026-09-01T10:01:05Z"},
        }
        write(trial / "result.json", written | result)
        if calls:
            write(trial / "agent/pi.txt", pi_log(calls))
        if reward is not None:
            write(trial / "verifier/reward.txt", f"{reward}\n")
        if output is not None:
            write(trial / "verifier/test-stdout.txt", output)
        return trial

    def meter(self, calls, task=TASKS[0], **completion):
        """Make a trial one that our worker ran."""
        record = TryRecord(
            name="fh-try",
            trial_key="key",
            task_id=task,
            attempt=1,
            checkpoint="golden",
            harness="acme",
            model=MODEL,
            rehearsal=False,
            allowed_hosts=(),
            created_at="2026-09-01T10:00:00Z",
        )
        write(self.cell(task) / "try.json", unstructure(record))
        write(self.cell(task) / "completion.json", unstructure(Completion(**{"exit_code": 0} | completion)))
        write(self.cell(task) / "ledger.jsonl", lines(unstructure(call) | {"id": n} for n, call in enumerate(calls, 1)))

    def scored(self):
        return score(self.folder)

    def result(self, task=TASKS[0]):
        return self.scored().trials[self.cell(task).relative_to(self.folder).as_posix()].result


def job_trial(folder, task="s/a", reward=1, *, model="kimi-k3", tokens=(1000, 400, 100), minute=0, **more):
    """One trial of a Harbor job. `reward` may be a mapping of rewards."""
    times = {"started_at": f"2026-09-01T10:{minute:02}:00Z", "finished_at": f"2026-09-01T10:{minute:02}:30Z"}
    rewards = reward if isinstance(reward, dict) else {"reward": reward}
    result = {
        "task_name": task,
        "agent_info": {"name": "acme", "version": "1", "model_info": model and {"name": model}},
        "agent_result": tokens and totals_of([tokens]),
        "verifier_result": None if reward is None else {"rewards": rewards},
        "agent_execution": times,
        **times,
    }
    write(folder / "result.json", result | more)
    (folder / "agent").mkdir(exist_ok=True)
    return folder


def benchmark_of(project, *words):
    return load(["evidence=run", *words], project)[0].benchmark


def call(counts=None, outcome="served", tools=("shell",), **fields):
    usage = counts and Usage(input_tokens=counts[0], cached_tokens=counts[1], output_tokens=counts[2])
    return Call(id=0, started_at="2026-09-01T10:00:20Z", outcome=outcome, usage=usage, tools_offered=tools, **fields)


def score(folder, benchmark=FRONTIER):
    return score_run(folder, benchmark)


def kinds(scored):
    return {flag.kind for flag in scored.audit.flags}


def normalized(evidence, project, *words):
    """`normalize evidence=…` without a new process. Returns the variant's folder."""
    [configuration] = load([f"evidence={evidence}", f"out={project / 'runs'}", *words], project)
    variant = imported_variant(evidence, configuration.benchmark, configuration.settings)
    normalize(variant)
    return variant.folder


def fingerprint(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def assert_matches(found, expected, where="top"):
    """Every expected key is there, with numbers equal to 1e-9."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in found, f"{where}.{key}"
            assert_matches(found[key], value, f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_matches(*pair, f"{where}.{index}")
    else:
        assert found == (pytest.approx(expected, abs=1e-9, rel=0) if isinstance(expected, float) else expected), where
