"""Runs inside a runtime, from setup.sh: `provision` before the checkpoint, and `prepare` after each restore.

Each is safe to repeat. Its result goes to standard output, and all else to the log.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from attrs import evolve

from fhbuild.checkpoint import corpus, registries, runners
from fhbuild.errors import FhbuildError, SetupError
from fhbuild.records.manifest import Corpus, Manifest
from fhbuild.records.task import read_task
from fhbuild.runners.docker import images
from fhbuild.runtimes.runta import layout
from fhbuild.store.files import read_record, write_json
from fhbuild.worker.folder import WorkerFolder

INPUTS, CHECKPOINT, LOG = Path(layout.INPUTS), Path(layout.CHECKPOINT), Path(layout.LOG)
MANIFEST = Path(layout.WORK, "manifest.json")
RUNC_LINK, RUNTAS_RUNC, SYSTEM_RUNC = Path("/usr/local/sbin/runc"), Path("/opt/runta/runta-runc"), "/usr/bin/runc"
SYSTEM_BUNDLE, CONTAINER_BUNDLE = "/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/certs/runta-ca-bundle.crt"
PROXY_CERTIFICATE = "/usr/local/share/ca-certificates/runta-egress.crt"
APT_HOSTS = "apt-hosts.json"
WARM_UP_SECONDS = 1800


def provision() -> dict[str, list[str]]:
    """Returns each package client's hosts."""
    manifest = read_record(INPUTS / "manifest.json", Manifest)
    if not MANIFEST.exists():
        _build(manifest)
    return _registries(manifest)


def _build(manifest: Manifest) -> None:
    from fhbuild.checkpoint.provision import build

    settings = manifest.runtime
    _use_system_runc(manifest)
    build(manifest, CHECKPOINT, LOG, clone=INPUTS / "clone" if manifest.harness.repo else None)
    write_json(Path(layout.CA_OVERLAY), ca_overlay(has_proxy_certificate=os.path.exists(PROXY_CERTIFICATE)))
    if settings.prepull:
        images.pull_all(manifest, CHECKPOINT, LOG)
    facts = json.loads((CHECKPOINT / "manifest.json").read_bytes()) | {
        "system_runc_workaround": int(settings.system_runc),
        "runc_path": os.path.realpath(RUNC_LINK if RUNC_LINK.is_symlink() else shutil.which("runc") or SYSTEM_RUNC),
        "python_version": sys.version.split()[0],
        "warmup_task": settings.warmup and _warm_up(manifest, settings.warmup),
    }
    for path in (CHECKPOINT / "manifest.json", MANIFEST):
        write_json(path, facts)


def _use_system_runc(manifest: Manifest) -> None:
    """The init that Runta's runc injects is reported to hang Pier's verifier builds, and a restore to bring it back."""
    if manifest.runtime.system_runc and RUNC_LINK.is_symlink() and RUNC_LINK.readlink() == RUNTAS_RUNC:
        RUNC_LINK.unlink()
        RUNC_LINK.symlink_to(SYSTEM_RUNC)


def ca_overlay(*, has_proxy_certificate: bool) -> dict[str, object]:
    """Runta's proxy terminates TLS, so a container that does not trust it fails every download."""
    bundle_variables = ("CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO")
    volumes = [f"{SYSTEM_BUNDLE}:{CONTAINER_BUNDLE}:ro"]
    environment = dict.fromkeys((*bundle_variables, "NODE_EXTRA_CA_CERTS"), CONTAINER_BUNDLE) | {"UV_NATIVE_TLS": "1"}
    if has_proxy_certificate:  # Docker would mount a missing file as a folder.
        volumes.append(f"{PROXY_CERTIFICATE}:{PROXY_CERTIFICATE}:ro")
        environment["NODE_EXTRA_CA_CERTS"] = PROXY_CERTIFICATE
    return {"services": {"main": {"volumes": volumes, "environment": environment}}}


def _warm_up(manifest: Manifest, source: Corpus) -> str | None:
    """The name of the task that was started, if any. A failure costs only a slower first start."""
    ids = (*manifest.benchmark.task_ids, *(task.id for task in manifest.tasks))
    formal = {task_id.rpartition("/")[2] for task_id in ids}
    name = None
    with tempfile.TemporaryDirectory(dir=layout.WORK) as scratch:
        try:
            corpus.fetch(evolve(manifest, corpora=(source,), tasks=()), Path(scratch, "corpus"), LOG)
            # A sample of a dataset shares tasks with the dataset, and running one would warm its caches.
            tasks = [task for task in sorted(Path(scratch).glob("corpus/*/*")) if task.name not in formal]
            if not tasks:
                raise SetupError("it has no task but formal ones")
            name = tasks[0].name
            words = ["run", "-p", str(tasks[0]), "-a", "oracle", "--jobs-dir", f"{scratch}/jobs", "-y"]
            words = [*runners.command("harbor", manifest), *words, "--extra-docker-compose", str(layout.CA_OVERLAY)]
            # With SIGTERM, Harbor removes its containers.
            timed = ["timeout", "--kill-after=60", str(WARM_UP_SECONDS), *words]
            if subprocess.run(timed, stdout=sys.stderr, env=runners.environment(), check=False).returncode:
                raise SetupError("Harbor failed")
        except SetupError as error:
            print(f"WARNING: the warm-up did not finish: {error}", file=sys.stderr)
    return name


def _registries(manifest: Manifest) -> dict[str, list[str]]:
    """For every client, since variants with other egress settings share the checkpoint."""
    clients = ("apt", "npm", "pip") if manifest.runtime.uses_builtin_runner else ("npm", "pip")
    return {client: sorted(registries.hosts(client)) for client in clients}


def prepare() -> list[str]:
    """Returns the hosts of the images' apt. The try's folder is put in place last, once it needs no more network."""
    arrived = WorkerFolder(INPUTS / "try")
    spec = arrived.spec()
    target = Path(layout.TRIES, spec.record.name)
    _use_system_runc(spec.manifest)
    if target.exists():
        WorkerFolder(target).send(arrived.orders())
        return list(json.loads((target / APT_HOSTS).read_bytes()))
    if json.loads(MANIFEST.read_bytes())["warmup_task"] == spec.task.name:
        raise SetupError(
            f"{spec.task.id} was this checkpoint's warm-up, so it cannot be scored; set runtime.warmup=null"
        )
    corpus.require_tasks(spec.manifest, CHECKPOINT / "corpus")
    arrived.evidence.mkdir()
    hosts = []
    if spec.manifest.runner_of(spec.task) != "builtin":
        task = read_task(arrived.path / "task" if spec.task.path else CHECKPOINT / "corpus" / spec.task.id)
        hosts = images.fetch_images(spec.manifest, task, arrived.evidence / "restore.log")
    write_json(arrived.path / APT_HOSTS, hosts)
    target.parent.mkdir(exist_ok=True)
    arrived.path.rename(target)
    return hosts


if __name__ == "__main__":
    try:
        print(json.dumps({"provision": provision, "prepare": prepare}[sys.argv[1]]()))
    except FhbuildError as error:
        sys.exit(str(error))
