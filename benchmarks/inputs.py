"""Generated inputs: upstream run folders, and a finished sweep."""

import json
import os
import random
import shutil
from pathlib import Path

from attrs import evolve

from benchmarks.timing import ROOT, command, once
from fhbuild import api
from fhbuild.build.prepare import run_record
from fhbuild.records.tries import TRY_RECORD
from fhbuild.schedule.trials import planned_trials
from fhbuild.store.files import write_json
from fhbuild.store.runs import write_run
from fhbuild.store.tries import TRIAL, read_try
from tests import tiny
from tests.conftest import Project

WORDS = ["def", "return", "self", "import", "assert", "error", "line", "value", "\n", '"quoted"', "été", "{", "}"]


def workspace(folder: Path, tasks: int) -> list[str]:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "dodo.py", folder)
    return tiny.set_up(Project(folder), tasks)


def _pi_log(path: Path, calls: int, size: int, chance: random.Random) -> dict[str, int]:
    """Pi's event stream: each call's message comes twice, between tool results and streamed pieces."""
    totals = {"n_input_tokens": 0, "n_cache_tokens": 0, "n_output_tokens": 0}
    text = " ".join(chance.choices(WORDS, k=4000))
    with path.open("w") as log:
        for call in range(calls):
            usage = {"input": chance.randrange(200, 3000), "output": chance.randrange(50, 900), "cacheRead": 900 * call}
            totals["n_input_tokens"] += usage["input"] + usage["cacheRead"]
            totals["n_cache_tokens"] += usage["cacheRead"]
            totals["n_output_tokens"] += usage["output"]
            message = {"role": "assistant", "content": [{"type": "text", "text": text[:600]}], "usage": usage}
            for kind in ("message_end", "turn_end"):
                print(json.dumps({"type": kind, "message": message}), file=log)
            while log.tell() < size * (call + 1) / calls:
                result = {"role": "toolResult", "content": [{"type": "text", "text": text[: chance.randrange(2000)]}]}
                print(json.dumps({"type": "message_end", "message": result}), file=log)
    return totals


def upstream_run(folder: Path, trials: int, *, calls: int = 60, log_bytes: int = 19_000_000 // 30) -> list[str]:
    """Raw jobs with native logs. Returns the overrides that score it."""
    chance = random.Random(trials)
    published = api.variants()[0].benchmark.task_ids
    ids = published if trials == len(published) else [f"generated/task-{index}" for index in range(trials)]
    run = folder / "evidence"
    for task in ids:
        home = run / "trials" / task.replace("/", "-")
        trial = home / "jobs/2026-09-20__10-00-00/task__abcdefg"
        (trial / "agent").mkdir(parents=True)
        times = {"started_at": "2026-09-20T10:00:00Z", "finished_at": f"2026-09-20T10:{chance.randrange(1, 59):02}:00Z"}
        result = {
            "task_name": task,
            "trial_name": trial.name,
            "agent_info": {"name": "pi-responses", "model_info": {"name": "kimi-k3"}},
            "agent_result": _pi_log(trial / "agent/pi.txt", calls, log_bytes, chance),
            "verifier_result": {"rewards": {"reward": float(chance.random() < 0.6)}},
            "agent_execution": times,
            **times,
        }
        (trial / "result.json").write_text(json.dumps(result))
        (home / "completion.json").write_text('{"exit_code": 0, "duration_seconds": 60, "timeout_seconds": 5400}')
        (home / "trial.json").write_text(json.dumps({"id": task, "status": "infra_invalid", "success": False}))
    (run / "run.json").write_text(json.dumps({"run_id": "r", "harness": "pi-responses", "model": "moonshot/kimi-k3"}))
    (folder / "benchmark.json").write_text(json.dumps({"task_ids": ids}))
    return ["evidence=evidence", "benchmark.definition=benchmark.json"]


def finished_sweep(folder: Path, harnesses: int, models: int, tasks: int, attempts: int, *seeding: str) -> list[str]:
    """One real pass and one real failure, filed under every trial's key. Call it with `folder` as the cwd."""
    project = Project(folder)
    seed = workspace(folder, tasks)
    tiny.write_task(project, "t00", "true")
    once(command("fhbuild", "trials", *seed, "tasks.limit=2", "harness.env.CALLS='20'", "out=seed", *seeding), folder)
    failure, success = sorted(folder.glob("seed/*/trials/*"))
    names, model_names = [f"harness-{n}" for n in range(harnesses)], [f"model-{n}" for n in range(models)]
    for name in names:
        tiny.write_harness(project, name)
    rates = {
        name: {"fresh_input": n, "cache_write": n, "cache_read": n / 10, "output": 5 * n}
        for n, name in enumerate(model_names, 1)
    }
    benchmark = {"name": "wide", "tasks": {"path": "tasks"}, "attempts": attempts}
    project.write("conf/benchmark/wide.yaml", json.dumps({**benchmark, "prices": {"version": "1", "models": rates}}))
    words = ["benchmark=wide", f"harness={','.join(names)}", f"provider.model={','.join(model_names)}"]
    chance, record = random.Random(0), read_try(success)
    for variant in api.variants(*words):
        write_run(variant.folder, variant.manifest, run_record(variant, variant.manifest, ()))
        skill = chance.uniform(0.3, 0.8)
        for cell in planned_trials(variant):
            source = success if chance.random() < skill else failure
            shutil.copytree(
                source, cell.folder, copy_function=os.link, ignore=shutil.ignore_patterns(TRIAL, TRY_RECORD)
            )
            own = evolve(
                record,
                name=f"fh-{cell.key}-0",
                trial_key=cell.key,
                task_id=cell.task.id,
                attempt=cell.attempt,
                harness=cell.manifest.harness.name,
                model=cell.manifest.provider.model,
            )
            write_json(cell.folder / TRY_RECORD, own)
    return words
