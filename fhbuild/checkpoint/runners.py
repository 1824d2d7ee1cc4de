"""The Python environments of Harbor, Pier and the translator. All of a user's checkpoints share them."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fhbuild.errors import SetupError
from fhbuild.records.manifest import RUNNER_VERSIONS, Manifest
from fhbuild.store.cache import user_cache
from fhbuild.store.files import log_tail, remove_tree, write_json
from fhbuild.store.locks import lock

_PACKAGES = {"harbor": "harbor", "pier": "datacurve-pier"}
_PYTHONS = ("3.14", "3.13", "3.12")
"""LiteLLM, which the runners need too, refuses 3.15. The first is fetched if the machine has none of these."""
_RECEIPT = "installed.json"
_VERSIONED_PYTHON = re.compile(r"python3\.\d+")
_IS_SUITABLE = "import ensurepip, sys; sys.exit('%d.%d' % sys.version_info[:2] not in sys.argv)"
_INHERITED = (
    *("PATH", "HOME", "LANG", "TMPDIR", "XDG_RUNTIME_DIR", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"),
    *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS", "DOCKER_TLS_VERIFY"),
    *("DOCKER_API_VERSION", "DOCKER_BUILDKIT", "DOCKER_DEFAULT_PLATFORM"),
)
QUIET = {
    "HARBOR_TELEMETRY": "0",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",  # Else it loads any .env file above its own folder, keys included.
    "COLUMNS": "200",
}


def version(runner: str, manifest: Manifest) -> str:
    chosen = manifest.runtime.harbor_version if runner == "harbor" else manifest.runtime.pier_version
    return chosen or RUNNER_VERSIONS[runner]


def needed(manifest: Manifest) -> list[str]:
    """By the checkpoint's key alone, since any subset of the tasks may come to use that checkpoint."""
    runtime, corpora = manifest.runtime, manifest.corpora
    names: set[str] = {"harbor"} if runtime.warmup or any(corpus.dataset for corpus in corpora) else set()
    names |= {runtime.runner_for(corpus) for corpus in (None, *corpora)}
    return sorted(names & _PACKAGES.keys())


def _home(runner: str, manifest: Manifest) -> Path:
    return user_cache() / "runners" / f"{runner}-{version(runner, manifest)}"


def python(runner: str, manifest: Manifest) -> Path:
    return _home(runner, manifest) / "venv/bin/python"


def command(runner: str, manifest: Manifest) -> list[str]:
    """The runner's own command, without our adapter."""
    return [str(python(runner, manifest)), "-I", "-c", f"from {runner}.cli.main import app; app(prog_name={runner!r})"]


def environment() -> dict[str, str]:
    """Runners pass host variables to containers and agents, so they get only those that reach Docker."""
    return {name: os.environ[name] for name in _INHERITED if name in os.environ} | QUIET


def is_installed(runner: str, manifest: Manifest) -> bool:
    return has_environment(_home(runner, manifest).name)


def has_environment(name: str) -> bool:
    """One is lost with its Python, and when an upgrade of the system points that `python3` at another version."""
    home = user_cache() / "runners" / name
    interpreter = (home / "venv/bin/python").resolve()
    is_another = _VERSIONED_PYTHON.fullmatch(interpreter.name) and not (home / "venv/lib" / interpreter.name).is_dir()
    return (home / _RECEIPT).exists() and interpreter.exists() and not is_another


def install(manifest: Manifest, log: Path) -> dict[str, Any]:
    """Installs what is missing, and gives each needed runner's version and packages."""
    receipts = {}
    for runner in needed(manifest):
        home = _home(runner, manifest)
        pinned_environment(
            home.name,
            f"{_PACKAGES[runner]}=={version(runner, manifest)}",
            Path(__file__).with_name(f"{home.name}.txt"),
            log,
            # From 3.13 on, Python refuses Runta's CA, which has no Authority Key Identifier.
            pythons=("3.12",) if manifest.runtime.kind == "runta" else _PYTHONS,
            warm_up=[*command(runner, manifest)[1:], "--version"],
            fix=f"check runtime.{runner}_version and pip's settings",
        )
        receipts[runner] = json.loads((home / _RECEIPT).read_bytes())
    return receipts


def pinned_environment(
    name: str,
    requirement: str,
    constraints: Path,
    log: Path,
    *,
    pythons: Sequence[str] = _PYTHONS,
    warm_up: Sequence[str] = ("-c", ""),
    fix: str = "check pip's settings",
) -> Path:
    """The Python of an environment in the user's cache, which is installed if it is missing.

    `constraints` need not exist. `warm_up` has arguments for that Python, whose run compiles what is really imported.
    """
    home = user_cache() / "runners" / name
    interpreter = home / "venv/bin/python"
    with lock(home.parent, name):
        if has_environment(name):
            return interpreter
        remove_tree(home)
        pip = [str(interpreter), "-I", "-m", "pip", "--disable-pip-version-check"]
        tested = ["-c", str(constraints)] if constraints.exists() else []
        steps = [
            [_interpreter(pythons, home, log), "-m", "venv", str(home / "venv")],
            [*pip, "install", "--no-input", "--no-compile", requirement, *tested],
            [str(interpreter), *warm_up],
        ]
        for step in steps:
            run_logged(step, log, f"{requirement} cannot be installed", fix)
        packages = subprocess.check_output([*pip, "freeze"], text=True).split()
        write_json(home / _RECEIPT, {"version": requirement.partition("==")[2], "packages": packages}, durable=True)
    return interpreter


def _interpreter(pythons: Sequence[str], home: Path, log: Path) -> str:
    for found in filter(None, (sys.executable, *(shutil.which(f"python{each}") for each in pythons))):
        if subprocess.run([found, "-c", _IS_SUITABLE, *pythons], capture_output=True, check=False).returncode == 0:
            return found
    from fhbuild.checkpoint import conda  # Slow to import, and seldom needed.

    conda.create([f"python={pythons[0]}", "pip"], home / "python", log)
    return str(home / "python/bin/python")


def run_logged(words: list[str], log: Path, problem: str, fix: str) -> None:
    """With the user's whole environment, which package clients and git need."""
    with log.open("ab") as output:
        result = subprocess.run(
            words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=os.environ | QUIET, check=False
        )
    if result.returncode:
        raise SetupError(f"{problem} ({log_tail(log)}); {fix}, and see {log}")
