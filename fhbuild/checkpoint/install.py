"""Running a harness's install where the result will be mounted, with the host's network and nothing of its home."""

import asyncio
import os
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from fhbuild.checkpoint import caches, commands, conda, shield
from fhbuild.checkpoint.settings import PackageSettings
from fhbuild.checkpoint.toolchain import (
    ANY_PYTHON,
    DEFAULT_PYTHON,
    PREFIX,
    toolchain_of,
    toolchain_variables,
    uses_host_python,
)
from fhbuild.errors import SetupError
from fhbuild.formatting import readable
from fhbuild.records.identity import digest
from fhbuild.records.manifest import Manifest
from fhbuild.sandbox import SYSTEM_PATH, HostRoot, Interpreter, Mount, Sandbox, ca_variables, lend, require_namespaces
from fhbuild.store.cache import user_cache
from fhbuild.store.files import remove_tree

INSTALL_SECONDS = 7200
LOG_BYTES = 64 << 20
_DOWNLOADS = "/var/cache/fh"
_BUILT_WHEELS = "pip/wheels"
"""Starts empty: pip knows a wheel that it built by its source's path, which stays the same when that is edited."""
_QUOTED_CHARACTERS = 600
_NAME_SERVICE = ("/etc/resolv.conf", "/etc/hosts")
_VARIABLES = {
    "PATH": f"{PREFIX}/bin:{PREFIX}/python/bin:{PREFIX}/node/bin:{SYSTEM_PATH}",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_INPUT": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    "UV_LINK_MODE": "copy",
    "XDG_CACHE_HOME": _DOWNLOADS,
    "npm_config_cache": f"{_DOWNLOADS}/npm",
    "npm_config_logs_max": "0",
    "npm_config_prefix": f"{PREFIX}/node",
    "npm_config_update_notifier": "false",
    "npm_config_userconfig": "/dev/shm/npmrc",  # In memory, since it may hold a token.
}


def install(manifest: Manifest, prefix: Path, log: Path, image: str | None) -> dict[str, list[str]]:
    """Returns the packages that came from conda-forge. Where no sandbox can be made, it runs in `image`."""
    (prefix / "bin").mkdir()
    packages = _fetch_toolchain(manifest, prefix, log)
    of_toolchain = commands.listed(prefix)
    if manifest.harness.install:
        _run(manifest, prefix, log, image)
    elif uses_host_python(manifest):
        (prefix / "python/bin").mkdir(parents=True)
        (prefix / "python/bin/python3").symlink_to(Interpreter.current().executable)
    commands.expose(prefix, of_toolchain)
    shield.install(prefix)
    return packages


def _fetch_toolchain(manifest: Manifest, prefix: Path, log: Path) -> dict[str, list[str]]:
    toolchain, specs = toolchain_of(manifest.harness), {}
    if toolchain.python and not uses_host_python(manifest):
        specs["python"] = [f"python={DEFAULT_PYTHON if toolchain.python == ANY_PYTHON else toolchain.python}", "pip"]
    if toolchain.node:
        specs["node"] = [f"nodejs={toolchain.node}"]
    return {name: conda.copy(wanted, prefix / name, f"{PREFIX}/{name}", log) for name, wanted in specs.items()}


def _script(manifest: Manifest) -> str:
    lines = ['printf %s "$FH_NPMRC" >"$npm_config_userconfig"', "unset FH_NPMRC"]
    if uses_host_python(manifest):
        lines.append(f"{shlex.quote(str(Interpreter.current().executable))} -m venv {PREFIX}/python || exit")
    return "\n".join([*lines, f"exec bash -e -o pipefail -c {shlex.quote(manifest.harness.install or '')}"])


def _run(manifest: Manifest, prefix: Path, log: Path, image: str | None) -> None:
    harness, scratch = manifest.harness, prefix.with_name("scratch")
    settings = PackageSettings.of_host(harness)
    variables = _VARIABLES | settings.variables | settings.named | toolchain_variables(harness)
    variables["FH_NPMRC"] = settings.npmrc
    # One for each harness, so that no install can leave something for another's.
    downloads = user_cache() / "downloads" / digest([harness.name, harness.repo])[:16]
    caches.mark_used(downloads)
    downloads.mkdir(mode=0o700, parents=True, exist_ok=True)
    (downloads / _BUILT_WHEELS).mkdir(parents=True, exist_ok=True)
    job = _Job(_script(manifest), variables, prefix, downloads, settings.paths(), scratch / "output")
    status = job.in_container(image) if image and not _has_namespaces() else asyncio.run(job.in_sandbox())
    output = settings.redact(job.output.read_bytes())
    with log.open("ab") as file:
        file.write(output)
    remove_tree(scratch)
    if status != 0:
        ending = f"did not end in {INSTALL_SECONDS} s" if status is None else f"ended with status {status}"
        raise SetupError(
            f"the install of {harness.name} {ending} ({_end_of(output)}); correct harness.install, see {log}"
        )
    settings.require_none_frozen(prefix)


def _end_of(output: bytes) -> str:
    """The last lines, on one line. A client's very last is seldom the cause."""
    lines = readable(output[-4 * _QUOTED_CHARACTERS :].decode(errors="replace")).splitlines()
    end = " | ".join([" ".join(line.split()) for line in lines if line.strip()][-8:])
    return end[-_QUOTED_CHARACTERS:] or "no output"


def _has_namespaces() -> bool:
    with suppress(SetupError):
        require_namespaces()
        return True
    return False


def _as_this_user() -> list[str]:
    """Options for `docker run`. A rootless engine maps its root to this user; one with userns-remap maps none to it."""
    about = subprocess.run(["docker", "info", "--format={{.SecurityOptions}}"], capture_output=True, check=False).stdout
    return ["--user=0:0"] if b"name=rootless" in about else ["--userns=host", f"--user={os.getuid()}:{os.getgid()}"]


@frozen
class _Job:
    script: str
    variables: dict[str, str]
    prefix: Path
    downloads: Path
    lent: set[Path]
    output: Path

    async def in_sandbox(self) -> int | None:
        view = [Mount(self.prefix, PREFIX, is_writable=True), Mount(self.downloads, _DOWNLOADS, is_writable=True)]
        view += [Mount(None, f"{_DOWNLOADS}/{_BUILT_WHEELS}"), *lend([*self.lent, *map(Path, _NAME_SERVICE)])]
        sandbox = Sandbox(
            HostRoot(self.output.parent, private=[Path.cwd()]), [view], log_bytes=LOG_BYTES, has_network=True
        )
        async with sandbox:
            return await sandbox.rooms[0].run(
                self.script, self.variables, f"{PREFIX}/src", self.output, INSTALL_SECONDS
            )

    def in_container(self, image: str) -> int:
        """Variables go through standard input: they may hold logins, and the client's own must stay as they are."""
        lent = {*map(str, self.lent), *ca_variables().values()}
        words = ["docker", "run", "--rm", "--interactive", "--network=host", "--cap-drop=ALL", "--entrypoint=timeout"]
        words += [*_as_this_user(), f"--workdir={PREFIX}/src", f"--tmpfs={_DOWNLOADS}/{_BUILT_WHEELS}:mode=1777"]
        words += [f"--volume={self.prefix}:{PREFIX}", f"--volume={self.downloads}:{_DOWNLOADS}"]
        words += [*(f"--volume={path}:{path}:ro" for path in sorted(lent)), image, str(INSTALL_SECONDS), "bash"]
        variables = ca_variables() | self.variables | {"HOME": "/tmp"}
        exports = shlex.join(["export", *(f"{name}={value}" for name, value in variables.items())])
        script = f"{{ {exports}\n{self.script}\n}} </dev/null"
        self.output.parent.mkdir(mode=0o700)
        with self.output.open("wb") as output:
            return subprocess.run(words, input=script.encode(), stdout=output, stderr=output, check=False).returncode
