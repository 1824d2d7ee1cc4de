"""The table of targets. A target's code is imported only when it is asked for, which keeps every start quick."""

from typing import NamedTuple

RUN, JUDGE, LOOK, TEND = "Run", "Judge", "Look", "Look after"

KEYS = {
    "harness": "A file of conf/harness, or several with commas",
    "provider": "Who serves the model; rehearsal, the default, is free",
    "experiment": "A benchmark with all its conditions, such as frontier-v1",
    "tasks.path": "A task folder, a folder of them, or a file of ids",
    "tasks.only": "Task names or patterns, as in [regex-*,fix-git]",
    "attempts": "Samples of each task",
    "replicate": "Another number runs everything again, under the same conditions",
    "runtime": "local, docker or runta",
    "egress": "What a trial may reach: provider-only, benchmark or open",
    "budget.usd": "The most that this command spends (10)",
    "jobs": "How many trials run at once (auto)",
    "control": "A harness, a variant id, a run folder, git:REV or published/NAME",
    "fail_on": "regression, cost or both: exit with status 1 on a significant change for the worse",
    "until": "decided: stop once no trial that is left could change the result",
    "evidence": "A run, job folder or archive that was made elsewhere",
    "base": "A git revision to compare the configuration with",
    "fresh": "true starts from the task's own files",
    "drop_work": "true also drops the agents' kept files, which regrades and shells start from",
    "label": "The name on the report",
    "format": "json prints one object a line",
    "out": "The workspace's folder of runs (runs)",
}
_WHAT = "harness provider experiment tasks.path tasks.only attempts"
_PAID = f"{_WHAT} runtime budget.usd jobs replicate"


class Target(NamedTuple):
    group: str
    doc: str
    keys: str
    """Those that its help lists. Every target takes every key."""
    example: str
    code: str | None = None
    """module:function, which takes the Invocation. None for a stage of the graph, which builds what comes before it."""


TARGETS = {
    "init": Target(
        RUN,
        "Start a project here: a harness file, the example agent and a task.",
        "harness",
        "harness=acme",
        "fhbuild.build.init:init",
    ),
    "check": Target(
        RUN,
        "Prove the tasks, for free: each solution passes and each untouched task fails.",
        "tasks.path tasks.only experiment runtime egress jobs replicate format",
        "tasks.path=tasks",
    ),
    "checkpoint": Target(RUN, "Install the harness once, and freeze it.", "harness runtime", "harness=acme"),
    "preflight": Target(
        RUN,
        "Prove tool calls, metering, egress and the verifier's downloads on a probe.",
        "harness provider experiment runtime egress",
        "harness=acme provider=moonshot",
    ),
    "trials": Target(RUN, "Run the trials that have no valid result.", _PAID, "harness=acme provider=moonshot"),
    "normalize": Target(
        RUN, "Score the evidence into candidate.json.", f"{_PAID} evidence", "evidence=jobs/2027-01-04"
    ),
    "report": Target(
        RUN,
        "Write the chart, HTML and Markdown (the default).",
        f"{_PAID} control label evidence",
        "harness=acme,pi provider=moonshot attempts=3",
    ),
    "compare": Target(
        JUDGE,
        "Compare with control=, task by task.",
        f"{_PAID} control fail_on until format",
        "harness=acme provider=moonshot control=pi",
    ),
    "export": Target(JUDGE, "Write one checksummed archive to submit.", f"{_WHAT} control evidence", "harness=acme"),
    "pdf": Target(JUDGE, "Print the report as PDF.", f"{_WHAT} evidence", "harness=acme"),
    "verify": Target(
        JUDGE,
        "Recompute the archive given as evidence=.",
        "evidence",
        "evidence=runs/exports/acme-0123456789ab.tar.gz",
        "fhbuild.build.inspection:verify",
    ),
    "review": Target(
        JUDGE,
        "Validate every config, and show what changed since base=.",
        "base",
        "base=origin/main",
        "fhbuild.build.inspection:review",
    ),
    "explain": Target(
        LOOK,
        "Say where the money went, what broke the cache, and what went wrong.",
        f"{_WHAT} control evidence format",
        "harness=acme provider=moonshot",
        "fhbuild.build.explain:explain",
    ),
    "plan": Target(
        LOOK,
        "Say what would run, why, and at what cost.",
        f"{_PAID} control format",
        "harness=acme experiment=frontier-v1",
        "fhbuild.build.plan:plan",
    ),
    "status": Target(
        LOOK,
        "Count trials and money, and list live runtimes.",
        f"{_WHAT} format",
        "harness=acme provider=moonshot",
        "fhbuild.build.status:status",
    ),
    "ls": Target(
        LOOK, "List the choices of each group, and the workspace's runs.", "out format", "", "fhbuild.build.listing:ls"
    ),
    "logs": Target(
        LOOK,
        "Print the trials' output, and follow those that are running.",
        _WHAT,
        "harness=acme provider=moonshot tasks.only=fix-median",
        "fhbuild.build.logs:logs",
    ),
    "results": Target(
        LOOK,
        "Print one row for each distinct trial, as CSV: of every run, or of the variants named.",
        f"{_WHAT} out format",
        "> results.csv",
        "fhbuild.build.results:results",
    ),
    "shell": Target(
        LOOK,
        "Open a shell in one task's sandbox, on the agent's files if they are kept.",
        f"{_WHAT} runtime egress fresh",
        "harness=acme provider=moonshot tasks.only=fix-median",
        "fhbuild.build.shell:shell",
    ),
    "manifest": Target(
        LOOK,
        "Print the resolved manifest and its variant_id.",
        f"{_WHAT} runtime egress format",
        "harness=acme",
        "fhbuild.build.inspection:manifest",
    ),
    "schema": Target(LOOK, "Print a JSON Schema for an editor.", "", "", "fhbuild.build.inspection:schema"),
    "stop": Target(
        TEND, "Abort the workspace's running trials, and keep their evidence.", "out", "", "fhbuild.build.cleanup:stop"
    ),
    "prune": Target(
        TEND,
        "Remove scratch, finished runtimes, and unused checkpoints, images and downloads. Never evidence.",
        "drop_work out",
        "",
        "fhbuild.build.cleanup:prune",
    ),
}
STAGES = [name for name, target in TARGETS.items() if target.code is None]
"""Only these can start trials."""


def usage() -> str:
    lines = ["usage: fhbuild [TARGET] [key=value ...]"]
    for group in (RUN, JUDGE, LOOK, TEND):
        lines += ["", group, *(f"  {name:<11} {each.doc}" for name, each in TARGETS.items() if each.group == group)]
    example = "example: fhbuild report harness=my-harness provider=moonshot"
    return "\n".join([*lines, "", example, "`fhbuild help TARGET` shows a target's keys."])


def help_for(name: str) -> str:
    target = TARGETS[name]
    keys = [f"  {key + '=':<19} {KEYS[key]}" for key in target.keys.split()]
    parts = (target.doc, "\n".join(keys), f"example: fhbuild {name} {target.example}".strip())
    return "\n\n".join(filter(None, parts))
