"""The interpreters that a harness's install brings with it."""

import json
import os
import re
from pathlib import Path

from attrs import evolve

from fhbuild.errors import ConfigError
from fhbuild.records.convert import structure
from fhbuild.records.manifest import Harness, Manifest, Toolchain
from fhbuild.sandbox import Interpreter

PREFIX = "/opt/fh"
SHIELD = ".shield"
PORTABLE = "portable"
"""The folder, in a checkpoint that borrows the host's Python, of the same install with a Python of its own."""
ANY_PYTHON = "3"
# These two are in no id, so a new value would change the conditions of stored trials under their old keys.
DEFAULT_PYTHON = "3.12"
DEFAULT_NODE = "24"
_VERSION = re.compile(r"\d+(\.\d+){0,2}")
_USES_PYTHON = re.compile(r"(?<![\w./-])(pip|python)[\d.]*(?![\w/-])|FH_PYTHON")
_USES_NODE = re.compile(r"(?<![\w./-])(npm|npx|node|corepack)(?![\w./-])|FH_NODE")


def toolchain_of(harness: Harness) -> Toolchain:
    """As declared, and what the install uses beyond that."""
    declared, install = harness.toolchain, harness.install or ""
    return evolve(
        declared,
        python=declared.python or (ANY_PYTHON if _USES_PYTHON.search(install) else None),
        node=declared.node or (DEFAULT_NODE if _USES_NODE.search(install) else None),
    )


def uses_host_python(manifest: Manifest) -> bool:
    return manifest.runtime.uses_builtin_runner and toolchain_of(manifest.harness).python == ANY_PYTHON


def toolchain_variables(harness: Harness) -> dict[str, str]:
    toolchain = toolchain_of(harness)
    interpreters = {
        "FH_PYTHON": toolchain.python and "python/bin/python3",
        "FH_NODE": toolchain.node and "node/bin/node",
    }
    paths = {name: f"{PREFIX}/{path}" for name, path in interpreters.items() if path}
    return {"FH_PREFIX": PREFIX, "FH_SOURCE": f"{PREFIX}/src", **paths}


def host_interpreters(checkpoint: Path) -> list[Interpreter]:
    """The host's Python that the checkpoint was made with, if it has none of its own."""
    recorded = json.loads((checkpoint / "manifest.json").read_bytes()).get("host_python")
    return [structure(recorded, Interpreter)] if recorded else []


def prefix_of(checkpoint: Path, *, on_image: bool) -> Path:
    """The folder to mount at PREFIX. The host's Python does not run in an image."""
    return (checkpoint / PORTABLE if on_image and host_interpreters(checkpoint) else checkpoint) / "prefix"


def is_complete(checkpoint: Path, *, on_images: bool) -> bool:
    """Whether a checkpoint that exists can serve as it is; if not, `provision.complete` adds what it lacks."""
    prefixes = {checkpoint / "prefix", prefix_of(checkpoint, on_image=on_images)}
    return all((prefix / SHIELD / "sitecustomize.py").exists() for prefix in prefixes)


def within(prefix: Path, name: str) -> Path | None:
    """Where a path leads once the prefix is mounted. None: out of the prefix."""
    path = Path(os.path.realpath(prefix / name))
    if path.is_relative_to(PREFIX):
        path = Path(os.path.realpath(prefix / path.relative_to(PREFIX)))
    return path if path.is_relative_to(prefix) else None


def check(manifest: Manifest) -> None:
    harness, topology = manifest.harness, manifest.topology
    toolchain = toolchain_of(harness)
    commands = " ".join(filter(None, (harness.run, topology.start, topology.health_check)))
    for name, version, example in (("python", toolchain.python, "3.15"), ("node", toolchain.node, "26")):
        if version and not _VERSION.fullmatch(version):
            raise ConfigError(f'harness.toolchain.{name} is {version!r}; give a version such as "{example}"')
        if not version and f"FH_{name.upper()}" in commands:
            raise ConfigError(
                f'the harness uses $FH_{name.upper()} but has none; add toolchain: {{{name}: "{example}"}}'
            )
