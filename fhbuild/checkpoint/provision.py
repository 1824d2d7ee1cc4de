"""Making a checkpoint's folder, on the machine where its trials will run."""

import shutil
import subprocess
from pathlib import Path

from attrs import evolve

from fhbuild import __version__
from fhbuild.checkpoint import corpus, git, mirrors, runners, shield
from fhbuild.checkpoint.install import install
from fhbuild.checkpoint.toolchain import DEFAULT_PYTHON, PORTABLE, prefix_of, uses_host_python
from fhbuild.records.identity import checkpoint_key
from fhbuild.records.manifest import Harness, Manifest, Verifier, generic_image
from fhbuild.records.tries import FORMAT_VERSION, now
from fhbuild.sandbox import Interpreter, release
from fhbuild.store.files import remove_tree, write_json
from fhbuild.store.source import copy_source


def build(manifest: Manifest, folder: Path, log: Path, *, clone: Path | None = None) -> None:
    """All or nothing. `clone` is the harness's repo, already at its commit. The caller holds the checkpoint's lock."""
    staging = folder.resolve().with_name(f"{folder.name}.part")
    release(staging / "scratch")
    remove_tree(staging)
    staging.mkdir(mode=0o700, parents=True)  # Keeps others from any set-uid file that the install makes.
    (staging / "prefix").mkdir()
    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch()
    try:
        write_json(staging / "manifest.json", _fill(manifest, staging, log, clone), durable=True)
        # Whatever the umask: a task's agent or verifier may run as any user.
        subprocess.run(["chmod", "-R", "a+rX", "--", *staging.glob("*/")], check=False, capture_output=True)
        remove_tree(folder)
        staging.rename(folder)
    finally:
        remove_tree(staging)


def complete(manifest: Manifest, folder: Path, log: Path, *, on_images: bool) -> None:
    """Adds what a checkpoint lacks, and leaves what it froze as it is. The caller holds the checkpoint's lock."""
    shield.install(folder.resolve() / "prefix")
    if not prefix_of(folder, on_image=on_images).exists():
        harness = evolve(manifest.harness, toolchain=evolve(manifest.harness.toolchain, python=DEFAULT_PYTHON))
        build(evolve(manifest, harness=harness, corpora=(), verifier=Verifier()), folder / PORTABLE, log)


def _fill(manifest: Manifest, folder: Path, log: Path, clone: Path | None) -> dict[str, object]:
    harness, runtime, source = manifest.harness, manifest.runtime, folder / "prefix/src"
    _fetch_source(harness, source, log, clone)
    commit, described = (
        git.git(log, "-C", source, *words) if harness.repo else None
        for words in (("rev-parse", "HEAD"), ("describe", "--tags", "--always"))
    )
    _remove_answers(source)
    corpus.fetch(manifest, folder / "corpus", log)
    mirrors.fetch(manifest.verifier.mirrors, folder / "mirrors", log)
    installed = runners.install(manifest, log)
    has_docker = not runtime.uses_builtin_runner
    toolchain = install(manifest, folder / "prefix", log, generic_image(manifest) if has_docker else None)
    remove_tree(source / ".git")  # Builds read their version from it; its history may hold the answers.
    pins = {f"{name}_pin": installed.get(name, {}).get("version") for name in ("harbor", "pier")}
    return {
        "format_version": FORMAT_VERSION,
        "harness": harness.name,
        "harness_version": harness.version,
        "harness_repo": harness.repo,
        "harness_commit": commit,
        "harness_describe": described,
        "harness_source_sha256": harness.source and harness.source.sha256,
        "checkpoint": checkpoint_key(manifest),
        "cpus": runtime.cpus,
        "memory_mib": runtime.memory_mib,
        "disk_size_gib": runtime.disk_size_gib,
        "deep_swe_commit": next((each.commit for each in manifest.corpora if each.runner == "pier"), None),
        **pins,
        "task_image_policy": "prepull" if runtime.prepull else "per-trial",
        "corpora": manifest.corpora,
        "runners": installed,
        "toolchain": toolchain,
        "host_python": Interpreter.current() if uses_host_python(manifest) else None,
        "fhbuild_version": __version__,
        "created_at": now(),
    }


def _remove_answers(source: Path) -> None:
    """A harness's repo or folder may also hold its author's tasks."""
    for task in [path.parent for path in source.rglob("task.toml")]:
        steps = [path.parent for path in task.glob("steps/*/instruction.md")]
        if steps or (task / "instruction.md").exists():
            for folder in (task, *steps):
                remove_tree(folder / "tests")
                remove_tree(folder / "solution")


def _fetch_source(harness: Harness, target: Path, log: Path, clone: Path | None) -> None:
    if clone:
        shutil.copytree(clone, target, symlinks=True)
    elif harness.repo and harness.commit:
        git.clone(harness.repo, harness.commit, target, log)
    elif harness.source:
        copy_source(harness.source, target)
    else:
        target.mkdir()
