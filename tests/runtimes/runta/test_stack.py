"""The parts that quicker tests skip: installing into a bare runtime, and Docker and Harbor inside one."""

import hashlib
import json
import secrets
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from fhbuild.checkpoint import runners
from fhbuild.config.load import load
from tests import tiny
from tests.docker_engine import BASE_IMAGE, TOOLS
from tests.runtimes.runta_standin.guest import write_program

SERVICES = f"""
set -e
rm -rf /var/lib/docker/network/files /var/lib/docker/containerd
setsid dockerd --config-file /own/daemon.json >/var/dockerd.log 2>&1 </dev/null &
timeout 120 sh -c 'until docker ps; do sleep 0.2; done' >/dev/null 2>&1
docker image inspect {BASE_IMAGE} >/dev/null 2>&1 || docker import {TOOLS}/base.tar {BASE_IMAGE} >/dev/null
"""
PROXY_CERTIFICATE = "usr/local/share/ca-certificates/runta-egress.crt"


@pytest.mark.packaging
def test_a_runtime_with_an_older_python_gets_a_new_one_and_the_workers_pinned_packages(tenancy):
    runta = tenancy.runta
    runta.shares_network = True
    write_program(runta.image / "own/bin/python3", 'exec /usr/bin/python3 "$@"')
    write_program(runta.image / "own/bin/python3.14", f'exec {sys.base_prefix}/bin/python3.14 "$@"')
    (runta.image / "own/etc/profile.d/uv.sh").write_text("export UV_PYTHON_DOWNLOADS=never\n")
    words = [*tiny.set_up(tenancy.project, 1), *runta.overrides, "runtime.keep_build_runtime=true"]
    tenancy.project.run("report", *words, "harness.toolchain.python='3.15'", env=runta.env)
    assert tenancy.project.candidate()["successful"] == 1
    installed = runta.shell(*runta.live(), "/work/fhbuild/venv/bin/pip freeze").stdout.lower().split()
    here = subprocess.check_output([sys.executable, "-m", "pip", "freeze"], text=True).lower().split()
    assert any(pin.startswith("aiohttp==") for pin in installed)
    assert set(installed) <= set(here)


@pytest.fixture
def registry():
    """An image registry that serves the base image under any name."""
    blobs = {}

    def publish(content, kind):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        blobs[digest] = content
        return {"mediaType": f"application/vnd.docker.{kind}", "digest": digest, "size": len(content)}

    layer = publish((TOOLS / "base.tar").read_bytes(), "image.rootfs.diff.tar.gzip")
    settings = {"os": "linux", "config": {}, "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]}}
    config = publish(json.dumps(settings).encode(), "container.image.v1+json")
    kind = "application/vnd.docker.distribution.manifest.v2+json"
    manifest = json.dumps({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer]}).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            body = blobs.get(self.path.rpartition("/")[2], manifest)
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *words):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.digest = [], f"sha256:{hashlib.sha256(manifest).hexdigest()}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def with_docker(tenancy):
    """Each runtime starts an engine of its own, in its own namespaces."""
    image, group = tenancy.runta.image, f"fh-standin-{secrets.token_hex(4)}"
    settings = {"cgroup-parent": f"/{group}", "exec-opts": ["native.cgroupdriver=cgroupfs"]}
    if " 20." in subprocess.check_output(["dockerd", "--version"], text=True):
        settings["deprecated-key-path"] = "/var/key.json"
    (image / "own/daemon.json").write_text(json.dumps(settings))
    write_program(image / "own/services", SERVICES)
    write_program(image / "root/.docker/cli-plugins/docker-compose", f'exec {TOOLS}/docker-compose "$@"')
    (image / "own" / PROXY_CERTIFICATE).parent.mkdir(parents=True)
    (image / "own" / PROXY_CERTIFICATE).write_text("the proxy's certificate\n")
    tenancy.runta.lent[str(TOOLS)] = TOOLS
    yield tenancy
    for name in tenancy.runta.live():
        tenancy.runta.destroy(name)
    for pattern in (f"{group}/*/", group, f"*/{group}/*/", f"*/{group}"):
        for folder in Path("/sys/fs/cgroup").glob(pattern):
            with suppress(OSError):
                folder.rmdir()


def serve_warm_up(tenancy):
    """A git corpus whose first task has the name of a formal one."""
    project = tenancy.project
    for name in ("t00", "unscored"):
        tiny.write_task(project, name, folder="sample")
        settings = project.folder / "sample" / name / "task.toml"
        settings.write_text(f'{settings.read_text()}docker_image = "{BASE_IMAGE}"\n'.replace("/app", "/"))
        project.write(f"sample/{name}/solution/solve.sh", "#!/bin/bash\nmkdir -p /app; touch /app/done\n")
    git = ["git", "-C", project.folder / "sample", "-c", "user.name=a", "-c", "user.email=a@b"]
    for name in ("t00", "unscored"):
        project.write(f"sample/{name}/environment/.keep", "")
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add"]):
        subprocess.run([*git, *words], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    tenancy.runta.lent["/srv/sample"] = project.folder / "sample"
    return ["runtime.warmup.dataset=null", "runtime.warmup.repo=/srv/sample", f"runtime.warmup.commit='{commit}'"]


@pytest.mark.docker
def test_a_trial_runs_under_real_harbor_in_a_warmed_up_checkpoint(with_docker, registry, tmp_path, monkeypatch):
    tenancy, runta, project = with_docker, with_docker.runta, with_docker.project
    image = f"127.0.0.2:{registry.server_port}/task"
    runta.route(f"http://{image}")
    reach_provider = f"curl -s --noproxy '*' -m 5 {tenancy.provider.base_url}/chat/completions -d x"
    tenancy.set_up(command=f"! {reach_provider} && grep proxy $NODE_EXTRA_CA_CERTS && touch /app/done")
    project.write(
        "conf/harness/tiny.yaml", 'name: tiny\nversion: "1"\nsource: agent\nrun: python3 $FH_SOURCE/agent.py\n'
    )
    settings = project.folder / "tasks/t00/task.toml"
    settings.write_text(f'{settings.read_text()}docker_image = "{image}:1"\n')
    tenancy.words = [word for word in tenancy.words if not word.startswith(("runtime.runner", "runtime.warmup"))]
    tenancy.words += [*serve_warm_up(tenancy), f"runtime.image={BASE_IMAGE}", "runtime.stop_grace_seconds=0"]

    # The runtimes have no way to a package index, so Harbor is installed here and is part of their image.
    manifest = load(tenancy.words, project.folder)[0].manifest
    with monkeypatch.context() as patch:  # The usual cache has Harbor on a later Python than Runta's.
        patch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        runners.install(manifest, tmp_path / "runners.log")
        python = runners.python("harbor", manifest)
    assert python.resolve().name == "python3.12"
    harbor, interpreter = python.parents[2], python.resolve().parents[1]
    runta.lent |= {str(interpreter): interpreter, f"/root/.cache/fhbuild/runners/{harbor.name}": harbor}

    tenancy.run("checkpoint")
    [log] = project.folder.glob("runs/.state/logs/checkpoint-*.log")
    assert "WARNING: the warm-up" not in log.read_text() and "1.000" in log.read_text(), log.read_text()
    assert registry.asked == []

    tenancy.run("report")
    tenancy.assert_sound(trials=1)
    [trial] = project.folder.glob("runs/*/trials/tiny-t00")
    assert json.loads((trial / "manifest.json").read_text())["warmup_task"] == "unscored"
    assert json.loads((trial / "completion.json").read_text())["image_digests"] == [f"{image}@{registry.digest}"]
    assert registry.digest in (trial / "restore.log").read_text()
    assert runta.created[-1]["egress_policy"]["allowed_hosts"] == ["127.0.0.1"]

    tenancy.words = [word for word in tenancy.words if not word.startswith("runtime.warmup")]
    tenancy.run("checkpoint", "runtime.prepull=true", "runtime.warmup=null", "runtime.keep_build_runtime=true")
    assert runta.shell(*runta.live(), f"docker image inspect {image}:1").returncode == 0
