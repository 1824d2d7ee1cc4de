"""Harbor's task format in, and Harbor's results out."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhbuild.config.load import load
from fhbuild.records.task import read_task
from fhbuild.runners.builtin.recipe import instructions, recipes_of
from tests.conftest import Project
from tests.runners.builtin.rig import SELECTED, judged, outcomes, write_task

DOCKERFILE = """\
\ufeff# A comment\r
ARG FH_IMAGE=python:3.12-bookworm\r
from ${FH_IMAGE}\r
ENV GREETING="hello there" PATH=/srv/bin:$PATH\r
WORKDIR /usr/src/app\r
COPY data/ in/\r
COPY ["one.txt", "/srv/renamed.txt"]\r
RUN echo "$GREETING" \\\r
    # within a command\r
    >made && cat in/two.txt >>made\r
COPY *.txt ./\r
RUN [ "$GREETING" != "" ] && test -e made\r
CMD ["bash"]\r
"""
SEPARATE = """
artifacts = ["/app/answer", {source = "/app/out", destination = "handed", exclude = ["*.tmp"]}, "/app/absent"]
[verifier]
environment_mode = "separate"
[[verifier.collect]]
command = "echo collected >/logs/artifacts/patch"
"""
VARIABLES = """
[environment]
workdir = "/srv/work"
env = {PLAIN = "text", LEAK = "${HOST_CANARY:-default}"}
[verifier.env]
JUDGE = "${GIVEN}"
"""
REWARDS = {
    "no-reward": ("true", "RewardFileNotFoundError"),
    "empty": ("touch /logs/verifier/reward.txt", "RewardFileEmptyError"),
    "words": ("echo yes >/logs/verifier/reward.txt", "VerifierOutputParseError"),
    "nan": ("echo nan >/logs/verifier/reward.txt", "VerifierOutputParseError"),
    "list": ("echo [1] >/logs/verifier/reward.json", "VerifierOutputParseError"),
}
FAILURES = {name: kind for name, (_, kind) in REWARDS.items()} | {
    "slow-verifier": "VerifierTimeoutError",
    "unhealthy": "HealthcheckError",
    "bad-build": "RuntimeError",
    "slow-build": "EnvironmentStartTimeoutError",
}


def write_tasks(project):
    for name, (test, _) in REWARDS.items():
        write_task(project, name, test=test)
    write_task(project, "json", test="""cd /logs/verifier; echo 0 >reward.txt; echo '{"reward": 0.5}' >reward.json""")
    write_task(project, "slow-verifier", test="sleep 60", settings="[verifier]\ntimeout_sec = 0.2")
    write_task(project, "unhealthy", settings="[environment.healthcheck]\ncommand = 'false'\ninterval_sec = 0")
    write_task(project, "bad-build", files={"environment/Dockerfile": "FROM ${FH_IMAGE}\nRUN false\nRUN true"})
    slow = {"environment/Dockerfile": "FROM ${FH_IMAGE}\nRUN sleep 60"}
    write_task(project, "slow-build", settings="[environment]\nbuild_timeout_sec = 0.2", files=slow)
    write_task(project, "crash", "touch /app/done; exit 3", judged("test -e done").replace("\n", "\r\n"))
    context = {"Dockerfile": DOCKERFILE, "one.txt": "1\n", "data/two.txt": "2\n"}
    built = 'test "$(cat made one.txt /srv/renamed.txt | xargs)/$PWD" = "$GREETING 2 1 1//usr/src/app"'
    write_task(project, "built", built, files={f"environment/{name}": text for name, text in context.items()})
    handing_in = "echo 42 >answer; mkdir out; touch out/a out/b.tmp private; ln -s /tests/test.sh out/link"
    handing_in += "; ln -s ../../tests/test.sh out/up; ln -s a out/b; mkdir out/empty; ln -s app/out /tests"
    handed = 'test "$(cat answer /logs/artifacts/patch | xargs)/$(cd out; echo *)" = "42 collected/a b empty"'
    write_task(project, "separate", handing_in, judged(f"{handed}; test ! -e private"), SEPARATE)
    seen = judged('test "$(cat seen)/$JUDGE" = "text default - /srv/work given/strict"')
    files = {"environment/start.txt": "given"}
    write_task(project, "variables", "echo $PLAIN $LEAK -$JUDGE $PWD $(cat start.txt) >seen", seen, VARIABLES, files)
    write_task(project, "canary", "# a canary GUID\n\ncp $FH_INSTRUCTION seen", judged("test $(wc -l <seen) = 0"))


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("runner"))
    write_tasks(project)
    project.run("trials", *SELECTED, "++verifier.env.GIVEN=strict", env={"HOST_CANARY": "secret"}, check=False)
    return outcomes(project)


@pytest.mark.parametrize("name", ["built", "separate", "variables", "canary"])
def test_a_tasks_settings_are_honoured(found, name):
    assert (found[name].reward, found[name].exception) == (1, None)


@pytest.mark.parametrize("name", FAILURES)
def test_failures_have_harbors_names(found, name):
    assert (found[name].reward, found[name].exception) == (None, FAILURES[name])


def test_the_verifier_runs_after_a_crash(found):
    assert (found["crash"].reward, found["crash"].exception) == (1, "NonZeroAgentExitCodeError")


def test_reward_json_wins(found):
    assert found["json"].reward == 0.5


def test_artifacts_are_kept(found):
    statuses = {entry["destination"]: entry["status"] for entry in found["separate"].read("artifacts/manifest.json")}
    assert statuses == {
        "artifacts/logs/artifacts": "ok",
        "artifacts/app/answer": "ok",
        "artifacts/handed": "ok",
        "artifacts/app/absent": "failed",
    }
    assert found["separate"].read("artifacts/app/answer") == 42


@pytest.mark.docker
def test_results_fit_harbors_own_models(found, project):
    from fhbuild.checkpoint import runners

    [configuration] = load(["runtime=docker"], project.folder)
    runners.install(configuration.manifest, project.folder / "log")
    validate = """
import sys
from pathlib import Path
from harbor.models.job.result import JobResult
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.result import TrialResult
for folder in map(Path, sys.argv[1:]):
    JobResult.model_validate_json((folder.parent / "result.json").read_text())
    TrialConfig.model_validate_json((folder / "config.json").read_text())
    print(TrialResult.model_validate_json((folder / "result.json").read_text()).task_name)
"""
    command = [
        runners.python("harbor", configuration.manifest),
        "-c",
        validate,
        *(each.folder for each in found.values()),
    ]
    names = subprocess.check_output(command, env=runners.environment(), text=True).split()
    assert names == [f"local/{name}" for name in found]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"task.toml": "[environment]\ngpus = 1"}, "asks for a GPU; add runtime=docker"),
        ({"task.toml": "[[steps]]\nname = 'one'"}, "several steps; add runtime=docker"),
        ({"environment/docker-compose.yaml": "services: {}"}, "Compose file; add runtime=docker"),
        ({"task.toml": "[environment]\nmemory = 'lots'"}, "environment.memory is 'lots'"),
        ({"environment/Dockerfile": "FROM ${FH_IMAGE}\nCOPY gone /app"}, "there is no gone"),
        ({"task.toml": "[verifier.env]\nKEY = '${PATH}'"}, "no variable of the host's reaches a task"),
    ],
)
@pytest.mark.long
def test_a_task_that_cannot_run_here_is_refused_first(project, files, cause):
    write_task(project, "odd", files=files)
    assert cause in project.refusal("trials", *SELECTED)
    assert not list(project.folder.glob("runs/.state/checkpoints/*"))


@pytest.mark.parametrize(("step", "has_image"), [("COPY . /app", True), ("RUN true", False)])
def test_what_a_dockerignore_hides_is_not_copied_on_the_hosts_programs(project, step, has_image):
    files = {"Dockerfile": f"FROM ${{FH_IMAGE}}\n{step}", ".dockerignore": "answer", "answer": "42"}
    write_task(project, "ignoring", files={f"environment/{name}": text for name, text in files.items()})
    [configuration] = load(list(SELECTED), project.folder)
    [recipe] = recipes_of(read_task(project.folder / "tasks/ignoring"), configuration.manifest)
    assert recipe.has_image == has_image


def test_a_task_whose_logs_are_a_link_changes_no_folder_of_the_hosts(project, tmp_path):
    (tmp_path / "private").mkdir(mode=0o700)
    dockerfile = f"FROM ${{FH_IMAGE}}\nRUN rm -r /logs; ln -s {tmp_path}/private /logs"
    write_task(project, "linked", files={"environment/Dockerfile": dockerfile})
    project.run("trials", *SELECTED, check=False)
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o700


@pytest.mark.long
def test_a_runtime_service_starts_fresh_for_each_trial(project):
    for name in ("first", "second"):
        write_task(project, name, 'test "$(cat /tmp/starts)" = $FH_MODEL')
    topology = "kind: runtime-service\nhealth_check: test -s /tmp/starts\nstart: "
    project.write("conf/topology/up.yaml", topology + "sleep 0.2; echo $FH_MODEL >>/tmp/starts; sleep 600")
    project.write("conf/topology/down.yaml", topology + "exit 1")
    project.run("trials", *SELECTED, "topology=up")
    assert [outcome.reward for outcome in outcomes(project).values()] == [1, 1]
    project.run("trials", *SELECTED, "topology=down", "tasks.limit=1", "out=runs/down", check=False)
    assert outcomes(project, "down/*")["first"].exception == "HealthcheckError"


words = st.lists(st.text("abc=$/-", min_size=1, max_size=5), min_size=1, max_size=4)


@given(
    st.lists(words, max_size=4), st.sampled_from([" ", " \\\n", " \\ \n# note\n\n"]), st.sampled_from(["RUN", "run"])
)
def test_a_dockerfile_reads_the_same_however_it_is_wrapped(commands, gap, keyword):
    text = "\n\n".join(gap.join([keyword, *command]) for command in commands)
    assert [(word, rest.split()) for word, rest in instructions(text)] == [("RUN", command) for command in commands]
