"""What a checkpoint freezes, and what it must not."""

import base64
import json
import os
import subprocess
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.runners.builtin import rig
from tests.runners.builtin.rig import SELECTED, judged, outcomes, write_harness, write_task

PASSWORD = "index-password-canary"


def commit(repo, files):
    for name, text in files.items():
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_text(text)
    git = ["git", "-C", repo, "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Change"]):
        subprocess.run([*git, *words], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def write_wheel(folder, name, command, requires=""):
    folder.mkdir(parents=True, exist_ok=True)
    about = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{requires and f'Requires-Dist: {requires}'}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": f"[console_scripts]\n{command} = {name}:main\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"def main(): print({name!r})")
        for file, text in about.items():
            wheel.writestr(f"{name}-1.dist-info/{file}", text)


class PrivateIndex(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(f'user:{PASSWORD}'.encode()).decode()}":
            return super().do_GET()
        return self.send_error(401)


def holders_of(project, text):
    files = (path for path in project.folder.glob("runs/**/*") if not path.is_symlink() and path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]


@pytest.mark.harnesses
def test_pip_installs_with_the_hosts_settings_and_freezes_no_login(project, tmp_path):
    write_wheel(tmp_path / "index/acme", "acme", "acme", requires="helper")
    write_wheel(tmp_path / "wheels", "helper", "sort")
    write_harness(project, install='test -z "$ACME_KEY"; pip install acme')
    shadowed = (
        '[[ $(type -p python3 pip sort) = */opt/fh* ]] && exit 1; test "$(acme)" = acme; $FH_PYTHON -c "import helper"'
    )
    write_task(project, "use", shadowed)
    project.env = {name: value for name, value in project.env.items() if not name.lower().endswith("_proxy")}
    project.env = {name: value for name, value in project.env.items() if not name.startswith("PIP_")}
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(PrivateIndex, directory=tmp_path / "index")) as server:
        threading.Thread(target=server.serve_forever).start()
        index = f"http://user:{PASSWORD}@127.0.0.1:{server.server_port}"
        settings = f"[install]\nindex-url = {index}\nextra-index-url = {index}\nfind-links = {tmp_path}/wheels"
        (tmp_path / "pip.conf").write_text(settings)
        try:
            variables = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "ACME_KEY": "secret"}
            project.run("trials", *SELECTED, "++egress.registries=[pip]", env=variables)
        finally:
            server.shutdown()
    outcome = outcomes(project)["use"]
    assert outcome.reward == 1
    assert f"127.0.0.1:{server.server_port}" in outcome.read("../../../try.json")["allowed_hosts"]
    assert not holders_of(project, PASSWORD)


def test_an_install_that_stores_a_login_is_refused(project):
    write_harness(project, install="echo $https_proxy | tee saved")
    line = project.refusal("checkpoint", "harness=script", env={"https_proxy": f"http://user:{PASSWORD}@127.0.0.1:9"})
    assert "src/saved" in line
    assert not holders_of(project, PASSWORD)


def test_a_failed_install_quotes_its_log_and_leaves_no_checkpoint(project):
    write_harness(project, install="echo the cause; echo advice\nfalse\ntrue")
    line = project.refusal("checkpoint", "harness=script")
    [log] = (log for log in project.folder.glob("runs/.state/**/*.log") if log.name in line)
    assert "the cause" in log.read_text() and "the cause | advice" in line
    assert not list(project.folder.glob("runs/.state/checkpoints/*/"))


def test_a_repo_and_a_mirror_are_frozen_at_their_pins(project, tmp_path):
    answers = {"tasks/a/task.toml": "", "tasks/a/instruction.md": "", "tasks/a/tests/test.sh": ""}
    answers |= {"tasks/b/task.toml": "", "tasks/b/steps/one/instruction.md": ""}
    answers |= dict.fromkeys(("tasks/b/steps/one/solution/solve.sh", "tasks/b/tests/test.sh"), "")
    pin = commit(tmp_path / "repo", {"version": "pinned", **answers})
    commit(tmp_path / "repo", {"version": "later"})
    write_harness(project, repo=str(tmp_path / "repo"), commit=pin[:10], env={"COPY": "$FH_SOURCE/version"})
    hidden = "$FH_SOURCE/{.git,tasks/*/tests,tasks/b/steps/one/solution} /opt/fh-mirrors/*"
    agent = f"cp $COPY /app/harness; ls -d {hidden} >/app/seen; true"
    clones = f"git clone file://{tmp_path}/repo a; git clone file://{tmp_path}/repo.git b"
    clones += "; git -C a push origin HEAD:refs/heads/new && exit 1"
    write_task(
        project, "use", agent, judged(f"{clones}\ntest $(cat harness a/version b/version seen) = pinnedpinnedpinned")
    )
    project.run("trials", *SELECTED, f"++verifier.mirrors=[{{url:'file://{tmp_path}/repo',commit:'{pin}'}}]")
    outcome = outcomes(project)["use"]
    assert outcome.reward == 1
    assert outcome.read("../../../manifest.json")["harness_commit"] == pin
    assert "has no commit 0000000" in project.refusal("checkpoint", *SELECTED, "harness.commit='0000000'")


SEES = """\
import os, random, subprocess, sys
if sys.argv[1:]:
    subprocess.run([sys.executable, __file__], check=True)
else:
    random.seed()
    print(subprocess.getoutput("printenv PYTHONPATH"), sys.stdout.write_through, "/opt/fh/src/own" in sys.path)
"""


def test_the_tasks_pythonpath_reaches_the_agents_commands_but_not_the_harness(project):
    project.write("agent/sees.py", SEES)
    project.env.pop("PYTHONUNBUFFERED", None)
    write_harness(project, source="agent", toolchain={"python": "3"})
    script = "$FH_SOURCE/sees.py child"
    cases = {
        f"$FH_PYTHON {script}": "/app False False",
        f"$FH_PYTHON -S {script}": "/app False False",
        f"PYTHONUNBUFFERED=1 $FH_PYTHON {script}": "/app True False",
        f"PYTHONPATH=$FH_SOURCE/own $FH_PYTHON {script}": "/opt/fh/src/own False True",
    }
    agent = "\n".join(f'test "$({command})" = "{printed}"' for command, printed in cases.items())
    settings = '[environment.env]\nPYTHONPATH = "/app"\nPYTHONHOME = "/nowhere"'
    write_task(project, "use", agent, settings=settings, files={"environment/random.py": ""})
    project.run("trials", *SELECTED)
    assert outcomes(project)["use"].reward == 1, outcomes(project)


def test_any_user_can_read_a_checkpoint_made_under_a_strict_umask(project):
    project.write("agent/folder/file", "")
    write_harness(project, source="agent", install="mkdir $FH_PREFIX/made; touch $FH_PREFIX/made/file")
    project.run("checkpoint", "harness=script", umask=0o077)
    [prefix] = project.folder.glob("runs/.state/checkpoints/*/prefix")
    modes = {path.stat().st_mode & (0o005 if path.is_dir() else 0o004) for path in (prefix, *prefix.rglob("*"))}
    assert modes == {0o005, 0o004} and (prefix / "made").stat().st_mode & 0o001


class CachingIndex(SimpleHTTPRequestHandler):
    """Marks its files as the public indexes do."""

    downloads = 0

    def end_headers(self):
        if self.path.endswith(".whl"):
            CachingIndex.downloads += 1
            self.send_header("Cache-Control", "max-age=365000000, immutable, public")
        super().end_headers()


@pytest.mark.harnesses
def test_a_source_edit_downloads_nothing_again(project, tmp_path):
    write_wheel(tmp_path / "index/helper", "helper", "helper")
    write_harness(project, source="agent", install="pip install helper")
    project.env = {name: value for name, value in project.env.items() if not name.lower().endswith("_proxy")}
    project.env = {name: value for name, value in project.env.items() if not name.startswith("PIP_")}
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(CachingIndex, directory=tmp_path / "index")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": f"http://127.0.0.1:{server.server_port}"}
        for edit in ("first", "second"):
            project.write("agent/agent.py", edit)
            project.run("checkpoint", "harness=script", env=variables | {"XDG_CACHE_HOME": str(tmp_path / "cache")})
        server.shutdown()
    assert len(list(project.folder.glob("runs/.state/checkpoints/*/prefix/python/bin/helper"))) == 2
    assert CachingIndex.downloads == 1


def test_an_interpreter_that_was_not_declared_is_named(project):
    write_harness(project, run="$FH_NODE agent.js")
    assert "add toolchain: {node" in project.refusal("checkpoint", "harness=script")


@pytest.mark.harnesses
def test_toolchains_come_from_conda_forge_and_hide_nothing(project):
    project.write("agent/package.json", json.dumps({"name": "acme", "version": "1.0.0", "bin": {"acme-js": "cli.js"}}))
    project.write("agent/cli.js", "#!/usr/bin/env node\nconsole.log(process.execPath)")
    project.write("agent/acme.py", "import ssl, sys\ndef main(): print(sys.version_info[:2], sys.prefix)")
    project.write("agent/pyproject.toml", "[project]\nname = 'acme'\nversion = '1'\nscripts = {acme = 'acme:main'}")
    write_harness(project, source="agent", toolchain={"python": "3.15"}, install="pip install . && npm install -g .")
    uses = 'test "$(acme) $(acme-js)" = "(3, 15) /opt/fh/python /opt/fh/node/libexec/node"'
    child = 'require("child_process").execSync("printenv NODE_OPTIONS").toString().trim()'
    shielded = f"""test "$($FH_NODE -p '{child}')" = --require=/missing.js"""
    hostile = '[environment.env]\nNODE_OPTIONS = "--require=/missing.js"\nPYTHONHOME = "/nowhere"'
    unhidden = "[[ $(type -p python3 pip node npm) != */opt/fh* ]]"
    write_task(project, "use", f"{uses}\n{shielded}\n{unhidden}", settings=hostile)
    project.run("trials", *SELECTED)
    assert outcomes(project)["use"].reward == 1


@pytest.mark.docker
def test_on_docker_an_install_needs_no_namespaces(tmp_path):
    from tests.docker_engine import Engine

    (tmp_path / "project").mkdir()
    project = rig.WrappedProject(tmp_path / "project", "", rig.WITHOUT_NAMESPACES)
    write_harness(project, install="cat; ls -a / >$FH_PREFIX/listing")
    with Engine() as engine:
        project.run("checkpoint", "harness=script", *engine.overrides, env=engine.env)
    [listing] = project.folder.glob("runs/.state/checkpoints/*/prefix/listing")
    assert ".dockerenv" in listing.read_text()
